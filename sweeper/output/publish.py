"""Writing an outcome where users look for it: the space's folder, and MLflow."""

import logging
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from filelock import FileLock, Timeout

from sweeper.output import database
from sweeper.output.collect import collect
from sweeper.output.folder import quotes_text, save_failures
from sweeper.output.mlflow_runs import Run, runs_of
from sweeper.output.tracking import Tracker, is_server
from sweeper.planning.plan import Plan
from sweeper.summary.outcome import Outcome
from sweeper.summary.tables.csv_files import TABLES, write_tables
from trainables.jobs import digest
from trainables.passwords import hidden
from trainables.store import StoreError

ATTACHED = ("report.html", *TABLES)

log = logging.getLogger(__name__)


def writing_turn(folder: Path) -> FileLock:
    """The lock to hold from reading the store until a space's files are written.

    A sweep and a concurrent `report` then never replace newer files with older ones.
    """
    return FileLock(folder / ".lock", is_singleton=True)


class Publisher:
    def __init__(self, plan: Plan, out: Path, tracking_uri: str | None) -> None:
        self.plan, self.out, self.tracking_uri = plan, out, tracking_uri
        self.folder = out / plan.inputs.name
        self.report = self.folder / "report.html"
        self.trouble = ""  # why MLflow is behind the store, if it is
        self.set_aside: Path | None = None  # a damaged MLflow database
        self._tracker: Tracker | None = None

    def interim(self) -> None:
        """Update the tables and MLflow while the sweep runs.

        The update is skipped if a `report` is writing, or if an entry is damaged: that stops no
        job, and `final` reports it.
        """
        with suppress(Timeout, StoreError):
            with writing_turn(self.folder).acquire(timeout=0):
                outcome = self._tables()
            self.track(outcome, final=False)

    def final(self, *, redraw: bool = False) -> Outcome:
        outcome = self.files(redraw=redraw)
        self.track(outcome)
        return outcome

    def files(self, *, redraw: bool = False) -> Outcome:
        """Write the tables and the report.

        The report takes seconds to draw, so it is kept for as long as nothing has changed.
        """
        with writing_turn(self.folder):
            outcome, plan = self._tables(), self.plan
            text, failures = quotes_text(self.folder), plan.results.failures
            state = digest([plan.inputs.model_dump(), [*plan.finished_jobs()], failures, text])
            drawn = self.folder / ".reported"
            is_current = drawn.exists() and drawn.read_bytes() == state.encode()
            if redraw or not (self.report.exists() and is_current):
                from sweeper.summary.report import write_report

                if not is_current:  # first, in case the drawing is interrupted
                    self.report.unlink(missing_ok=True)
                write_report([outcome if text else outcome.without_text()], self.folder)
                drawn.write_text(state)
        return outcome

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

    def _tables(self) -> Outcome:
        outcome = collect(self.plan)
        write_tables([outcome], self.folder)
        save_failures(self.plan, self.out)
        return outcome

    def track(self, outcome: Outcome, *, final: bool = True) -> None:
        """Update MLflow.

        If the tracking server is down, no result is lost: the next call catches up.
        """
        try:
            runs, tracked = list(runs_of(outcome)), self.folder / ".tracked"
            is_ours = final and not self.tracking_uri
            # MLflow takes seconds to import, so it is left alone while nothing has changed.
            if is_ours and tracked.exists() and tracked.read_bytes() == self._state(runs):
                return
            if not (self._tracker or self.tracking_uri):
                self.set_aside = database.make_ready(self.out) or self.set_aside
            self._tracker = self._tracker or Tracker(outcome.name, self.out, self.tracking_uri)
            self._tracker.sync(runs, final=final)
            if final:
                self._attach(self._tracker)
            if is_ours:
                tracked.write_bytes(self._state(runs))
            self.trouble = ""
        except Exception as error:
            log.exception("MLflow could not be updated")
            self._tracker = None  # what it knows of the server may be wrong now
            self.trouble = hidden(str(error) or repr(error)).splitlines()[0][:200]

    def _attach(self, tracker: Tracker) -> None:
        """Attach the report and the tables to the summary run.

        MLflow shows a page without the files that it links to, so a server also gets all of them in
        one archive. `ui` serves the folder itself.
        """
        tracker.attach("summary", (self.folder / name for name in ATTACHED))
        if self.tracking_uri and is_server(self.tracking_uri):
            files = [*map(self.folder.joinpath, ATTACHED), *self.folder.glob("tables/*.*")]
            with TemporaryDirectory() as scratch:
                with ZipFile(archive := Path(scratch, "report.zip"), "w", ZIP_DEFLATED) as zipped:
                    for file in [*files, *self.folder.glob("figures/*.*")]:
                        zipped.write(file, file.relative_to(self.out))
                tracker.attach("summary", [archive])

    def _state(self, runs: Sequence[Run]) -> bytes:
        """A digest of the runs, of MLflow's own files and of the attached files."""
        copies = (self.out / "artifacts" / self.folder.name).glob("*/artifacts/*")
        held = (file for file in (self.out / "mlflow.db", *sorted(copies)) if file.exists())
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in held]
        attached = (file for name in ATTACHED if (file := self.folder / name).exists())
        contents = [zlib.crc32(file.read_bytes()) for file in attached]
        return digest([[asdict(run) for run in runs], stamps, contents]).encode()
