"""Writing an outcome where users look for it: the space's folder, and MLflow."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sweeper.plan.plan import Plan
from sweeper.report.analysis import Analysis
from sweeper.report.tables.csv_files import write_tables
from sweeper.results.collect import collect
from sweeper.results.folder import quotes_text, save_failures
from sweeper.tracking.destination import Destination
from sweeper.tracking.tracker import Tracker
from trainables.jobs import digest
from trainables.store.entries import StoreError


def writing_turn(folder: Path) -> FileLock:
    """The lock to hold from reading the store until a space's files are written.

    A sweep and a concurrent `report` then never replace newer files with older ones.
    """
    return FileLock(folder / ".lock", is_singleton=True)


class Publisher:
    def __init__(self, plan: Plan, out: Path, destination: Destination) -> None:
        self.plan, self.out = plan, out
        self.folder = out / plan.inputs.name
        self.report = self.folder / "report.html"
        self.tracker = Tracker(self.folder, destination)

    def interim(self) -> None:
        """Update the tables and MLflow while the sweep runs.

        The update is skipped if a `report` is writing, or if an entry is damaged: that stops no
        job, and `final` reports it.
        """
        with suppress(Timeout, StoreError):
            with writing_turn(self.folder).acquire(timeout=0):
                analysis = self._tables()
            self.tracker.update(analysis.outcomes[0])

    def final(self, *, redraw: bool = False) -> Analysis:
        analysis = self.files(redraw=redraw)
        with self.tracker:
            self.tracker.finish(analysis.outcomes[0])
        return analysis

    def files(self, *, redraw: bool = False) -> Analysis:
        """Write the tables and the report.

        The report takes seconds to draw, so it is kept for as long as nothing has changed.
        """
        with writing_turn(self.folder):
            analysis, plan = self._tables(), self.plan
            text, failures = quotes_text(self.folder), plan.results.failures
            state = digest([plan.inputs.model_dump(), [*plan.finished_jobs()], failures, text])
            drawn = self.folder / ".reported"
            is_current = drawn.exists() and drawn.read_bytes() == state.encode()
            if redraw or not (self.report.exists() and is_current):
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
        self.plan.results.refresh()
        with writing_turn(self.folder):
            if self.report.exists():
                self.files()
            else:
                self._tables()

    def _tables(self) -> Analysis:
        analysis = Analysis(collect(self.plan))
        write_tables(analysis, self.folder)
        save_failures(self.plan, self.out)
        return analysis
