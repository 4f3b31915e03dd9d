"""`report`: the tables and the report from the store, for whole or half-done sweeps."""

from pathlib import Path

from sweeper.api.plain import absolute
from sweeper.cli.app import RUNS, Text, app
from sweeper.display import terminal
from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.tracking.destination import Destination
from trainables.permissions import allowed_in, restrict


@app.command
def report(
    space: tuple[str, ...] = (),
    *,
    out: Path = RUNS,
    tracking_uri: str | None = None,
    text: Text = None,
) -> None:
    """Write the tables and the report. Several spaces share one, and one correlation.

    Parameters
    ----------
    text
        Whether the report quotes examples, as it does at first. The folder remembers the choice.
    """
    from sweeper.report.analysis import Analysis
    from sweeper.report.report import write_report
    from sweeper.report.tables.csv_files import write_tables
    from sweeper.report.tables.terminal import render
    from sweeper.results import folder
    from sweeper.run.publish import Publisher

    out, destination = absolute(out), Destination.of(tracking_uri, text)
    sweeps, screen = folder.opened(out, space), terminal.console()
    for line in destination.announcement():
        screen.print(line)
    for together in [sweeps] if space else [[sweep] for sweep in sweeps]:
        parts = [sweep.folder for sweep in together]
        target = out / "+".join(part.name for part in parts)
        if len(together) > 1:
            _make_room(target, parts, is_ours=(target / folder.LOG).exists())
        folder.choose_text(target, text)
        with quiet(target / folder.LOG):
            if len(together) > 1:
                analysis = Analysis(*(sweep.outcome for sweep in together))
                write_tables(analysis, target)
                write_report(analysis, target, text=all(map(folder.quotes_text, [target, *parts])))
            else:
                publisher = Publisher(target, destination)
                try:
                    with folder.exclusive(out):
                        analysis = publisher.final(redraw=True)
                except folder.Busy:  # a running sweep is writing to MLflow
                    analysis = publisher.files(redraw=True)
                for line in publisher.tracker.notes():
                    screen.print(line)
            screen.print(render(analysis), soft_wrap=False)
        screen.print(f"Report: {target / 'report.html'}")


def _make_room(target: Path, parts: list[Path], *, is_ours: bool) -> None:
    """Make the folder of a shared report, no more readable than the folder of any of its parts."""
    if target.exists() and any(target.iterdir()) and not is_ours:
        raise BadInput(f"{target} holds files that no report wrote. Move them, or the folder.")
    target.mkdir(exist_ok=True)
    for part in parts:
        restrict(target, allowed_in(part))
