"""Writing a sweep's outcome where users look for it: its folder, and MLflow."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from sweeper.report.analysis import Analysis
from sweeper.report.tables.csv_files import write_tables
from sweeper.results import record
from sweeper.results.folder import DRAWN, Recorded, opened, quotes_text
from sweeper.tracking.destination import Destination
from sweeper.tracking.tracker import Tracker
from trainables.jobs import digest
from trainables.store.entries import StoreError


def writing_turn(folder: Path) -> FileLock:
    """The lock to hold from reading a record until its sweep's files are written.

    A sweep and a concurrent `report` then never replace newer files with older ones.
    """
    return FileLock(folder / ".lock", is_singleton=True)


class Publisher:
    """`current` gives the sweep as it is now. By default it reads the folder's record."""

    def __init__(
        self, folder: Path, destination: Destination, current: Callable[[], Recorded] | None = None
    ) -> None:
        self.folder, self.report = folder, folder / "report.html"
        self.current = current or (lambda: opened(folder.parent, [folder.name])[0])
        self.tracker = Tracker(folder, destination)

    def interim(self) -> None:
        """Update the tables and MLflow while the sweep runs.

        The update is skipped if a `report` is writing, or if an entry is damaged: that stops no
        job, and `final` reports it.
        """
        with suppress(Timeout, StoreError):
            with writing_turn(self.folder).acquire(timeout=0):
                write_tables(Analysis(outcome := self.current().outcome), self.folder)
            self.tracker.update(outcome)

    def final(
        self, *, redraw: bool = False, answered: Callable[[Analysis], None] = lambda _: None
    ) -> Analysis:
        """Write the files and then MLflow. `answered` is called between, as MLflow is slow."""
        answered(analysis := self.files(redraw=redraw))
        with self.tracker:
            self.tracker.finish(analysis)
        return analysis

    def files(self, *, redraw: bool = False, with_report: bool = True) -> Analysis:
        """Write the tables and the report.

        The report takes seconds to draw, so it is kept for as long as nothing has changed.
        """
        with writing_turn(self.folder):
            sweep, text = self.current(), quotes_text(self.folder)
            write_tables(analysis := Analysis(sweep.outcome), self.folder)
            finished = [len(cell.replicates) for cell in sweep.outcome.cells]
            finished += [len(use.figures) for use in sweep.outcome.uses]
            state = digest([record.dumped(replace(sweep.record, notes=())), finished, text])
            drawn = self.folder / DRAWN
            is_current = drawn.exists() and drawn.read_bytes() == state.encode()
            if with_report and (redraw or not (self.report.exists() and is_current)):
                from sweeper.report.report import write_report

                if not is_current:  # first, in case the drawing is interrupted
                    self.report.unlink(missing_ok=True)
                write_report(analysis, self.folder, text=text)
                drawn.write_text(state)
        return analysis

    def stopped(self) -> None:
        """Bring the files up to date after an interruption.

        The report is drawn only if one exists already, so that nobody waits for a report that they
        did not ask for.
        """
        with writing_turn(self.folder):
            self.files(with_report=self.report.exists())
