"""`report`: the tables and the report from the store, for whole or half-done sweeps."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from sweeper.display import terminal
from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.report.analysis import Analysis
from sweeper.report.report import write_report
from sweeper.report.tables.csv_files import write_tables
from sweeper.report.tables.terminal import render
from sweeper.results import folder
from sweeper.run.publish import Publisher
from sweeper.tracking.destination import Destination
from trainables.permissions import allowed_in, restrict


def run(
    spaces: Sequence[str], out: Path, tracking_uri: str | None, text: bool | None = None
) -> None:
    """Several named spaces share one report. With none named, each gets its own."""
    sweeps, screen = folder.opened(out, spaces), terminal.console()
    destination = Destination.of(tracking_uri, text)
    for line in destination.announcement():
        screen.print(line)
    for together in [sweeps] if spaces else [[sweep] for sweep in sweeps]:
        target = out / "+".join(sweep.folder.name for sweep in together)
        if len(together) > 1:
            _make_room(target, [sweep.folder for sweep in together])
        folder.choose_text(target, text)
        with quiet(target / folder.LOG):
            if len(together) == 1:
                analysis = _published(Publisher(target, destination), screen)
            else:
                analysis = Analysis(*(sweep.outcome for sweep in together))
                write_tables(analysis, target)
                parts = [target, *(out / outcome.name for outcome in analysis.outcomes)]
                write_report(analysis, target, text=all(map(folder.quotes_text, parts)))
            screen.print(render(analysis), soft_wrap=False)
        screen.print(f"Report: {target / 'report.html'}")


def _make_room(target: Path, parts: Sequence[Path]) -> None:
    """Make the folder of a shared report, no more readable than the folder of any of its parts."""
    if target.exists() and any(target.iterdir()) and not (target / folder.LOG).exists():
        raise BadInput(f"{target} holds files that no report wrote. Move them, or the folder.")
    target.mkdir(exist_ok=True)
    for part in parts:
        restrict(target, allowed_in(part))


def _published(publisher: Publisher, screen: Console) -> Analysis:
    """Write one sweep's files, and update MLflow too unless a running sweep is writing to it."""
    with suppress(folder.Busy), folder.exclusive(publisher.folder.parent):
        analysis = publisher.final(redraw=True)
        for line in publisher.tracker.notes():
            screen.print(line)
        return analysis
    return publisher.files(redraw=True)
