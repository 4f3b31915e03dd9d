"""`report`: the tables and the report from the store, for whole or half-done sweeps."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sweeper.commands import terminal
from sweeper.output import folder
from sweeper.output.collect import collect
from sweeper.output.publish import Publisher
from sweeper.planning.plan import Plan
from sweeper.summary.report import write_report
from sweeper.summary.tables.csv_files import write_tables
from sweeper.summary.tables.terminal import render


def run(spaces: Sequence[str], out: Path, tracking_uri: str | None) -> None:
    """Several named spaces share one report. With none named, each gets its own."""
    plans = folder.saved_plans(out, spaces)
    for together in [plans] if spaces else [[plan] for plan in plans]:
        target = out / "+".join(plan.inputs.name for plan in together)
        target.mkdir(exist_ok=True)
        with terminal.chatter_to(target / folder.LOG) as screen:
            outcomes = [collect(plan) for plan in together]
            if len(together) > 1 or not _published(together[0], out, tracking_uri):
                write_tables(outcomes, target)
                write_report(outcomes, target)
            screen.print(render(outcomes), soft_wrap=False)
            screen.print(f"Report: {target / 'report.html'}")


def _published(plan: Plan, out: Path, tracking_uri: str | None) -> bool:
    """MLflow too is brought up to date, unless a running sweep is writing to it."""
    with suppress(folder.Busy), folder.exclusive(out):
        Publisher(plan, out, tracking_uri).final(redraw=True)
        return True
    return False
