"""`status`: how far each sweep has come, also while it is running."""

from collections.abc import Sequence
from pathlib import Path

from sweeper.display import plan_text, terminal
from sweeper.plan.forecast import Forecast
from sweeper.results import folder


def run(spaces: Sequence[str], out: Path) -> None:
    screen, plans = terminal.console(), folder.saved_plans(out, spaces)
    screen.print(f"{'A' if folder.is_busy(out) else 'No'} sweep is running in {out}.")
    for plan in plans:
        complete = sum(cell.process.done for cell in plan.cells)
        name = plan.inputs.name
        screen.print(f"\n{name}: {complete} of {len(plan.cells)} cells complete", style="bold")
        for stage, tally in Forecast(plan, gpu=False).tallies().items():
            if total := tally.done + tally.left:
                screen.print(f"  {stage:<10} {tally.done:,} of {total:,}")
        for line in plan_text.failures(plan, out / name / folder.LOG):
            screen.print(line, style="red")
    for store in folder.stores_of(plans):
        screen.print(f"\n{store.uri} holds {store.size() / 1e6:,.0f} MB.")
