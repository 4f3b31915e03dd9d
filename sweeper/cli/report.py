"""`report`: the tables and the report from the store, for whole or half-done sweeps."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from sweeper.display import terminal
from sweeper.environment import quiet
from sweeper.report.analysis import Analysis
from sweeper.report.report import write_report
from sweeper.report.tables.csv_files import write_tables
from sweeper.report.tables.terminal import render
from sweeper.results import folder
from sweeper.results.collect import collect
from sweeper.run.publish import Publisher, writing_turn
from sweeper.tracking.destination import Destination


def run(
    spaces: Sequence[str], out: Path, tracking_uri: str | None, text: bool | None = None
) -> None:
    """Several named spaces share one report. With none named, each gets its own."""
    plans, screen = folder.saved_plans(out, spaces), terminal.console()
    destination = Destination.of(tracking_uri, text)
    for line in destination.announcement():
        screen.print(line)
    for together in [plans] if spaces else [[plan] for plan in plans]:
        target = out / "+".join(plan.inputs.name for plan in together)
        target.mkdir(exist_ok=True)
        folder.choose_text(target, text)
        with quiet(target / folder.LOG):
            if len(together) == 1:
                analysis = _published(target.name, out, destination, screen)
            else:
                analysis = Analysis(*map(collect, together))
                write_tables(analysis, target)
                parts = [target, *(out / outcome.name for outcome in analysis.outcomes)]
                write_report(analysis, target, text=all(map(folder.quotes_text, parts)))
            screen.print(render(analysis), soft_wrap=False)
        screen.print(f"Report: {target / 'report.html'}")


def _published(name: str, out: Path, destination: Destination, screen: Console) -> Analysis:
    """Write one sweep's files, and update MLflow too unless a running sweep is writing to it."""
    with suppress(folder.Busy), folder.exclusive(out):
        publisher = Publisher(folder.saved_plans(out, [name])[0], out, destination)
        analysis = publisher.final(redraw=True)
        for line in publisher.tracker.notes():
            screen.print(line)
        return analysis
    with writing_turn(out / name):
        return Publisher(folder.saved_plans(out, [name])[0], out, destination).files(redraw=True)
