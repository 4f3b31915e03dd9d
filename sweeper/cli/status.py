"""`status`: how far each sweep has come, also while it is running."""

from pathlib import Path

from sweeper.api.plain import absolute
from sweeper.cli.app import RUNS, app
from sweeper.display import terminal


@app.command
def status(space: tuple[str, ...] = (), *, out: Path = RUNS) -> None:
    """Show progress, failures and disk use, also while a sweep runs."""
    from sweeper.display import plan_text
    from sweeper.results import folder

    out = absolute(out)
    screen, sweeps = terminal.console(), folder.opened(out, space)
    screen.print(f"{'A' if folder.is_busy(out) else 'No'} sweep is running in {out}.")
    for sweep in sweeps:
        outcome = sweep.outcome
        complete = sum(cell.state == "complete" for cell in outcome.cells)
        heading = f"\n{outcome.name}: {complete} of {len(outcome.cells)} cells complete"
        screen.print(heading, style="bold")
        for stage, (done, total) in outcome.progress.items():
            if total:
                screen.print(f"  {stage:<10} {done:,} of {total:,}")
        for line in plan_text.failures(outcome, sweep.folder / folder.LOG):
            screen.print(line, style="red")
    for store in folder.stores_of(sweeps):
        screen.print(f"\n{store.uri} holds {store.size() / 1e6:,.0f} MB.")
