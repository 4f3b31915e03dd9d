"""Keeping MLflow in step with a sweep. It holds a copy, so no result depends on it."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from zipfile import ZIP_DEFLATED, ZipFile

from sweeper.output import database
from sweeper.output.destination import Destination
from sweeper.output.mlflow_runs import Run, runs_of, without_text
from sweeper.output.mlflow_writer import Writer
from sweeper.summary.outcome import Outcome
from trainables.jobs import digest
from trainables.passwords import hidden

FIGURES_ONLY = ("results.csv", "correlations.csv", "comparisons.csv")
ATTACHED = (*FIGURES_ONLY, "summary.csv", "classes.csv", "report.html")

log = logging.getLogger(__name__)


class Tracker:
    """Tracks the sweep whose files are in `folder`. Use it as a context manager."""

    def __init__(self, folder: Path, destination: Destination) -> None:
        self.folder, self.out, self.destination = folder, folder.parent, destination
        self.trouble = ""  # why MLflow is behind the store, if it is
        self._set_aside: Path | None = None
        self._writer: Writer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer = None

    def start(self) -> None:
        """Jobs are about to run."""

    def update(self, outcome: Outcome) -> None:
        """Write the runs of an unfinished sweep."""
        self._track(outcome, final=False)

    def finish(self, outcome: Outcome) -> None:
        """Write all runs, and attach the files that are in the folder."""
        self._track(outcome, final=True)

    def notes(self) -> Iterator[str]:
        """What the user should know of how it went."""
        if self._set_aside:
            yield f"MLflow's database was damaged and is rebuilt. The old one is {self._set_aside}"
        if self.trouble:
            yield f"MLflow is behind, and will catch up once it can be written to: {self.trouble}"

    def _track(self, outcome: Outcome, *, final: bool) -> None:
        try:
            runs, tracked = list(runs_of(outcome)), self.folder / ".tracked"
            if not self.destination.takes_text:
                runs = [without_text(run) for run in runs]
            is_ours = final and not self.destination.uri
            # MLflow takes seconds to import, so it is left alone while nothing has changed.
            if is_ours and tracked.exists() and tracked.read_bytes() == self._state(runs):
                return
            if not (self._writer or self.destination.uri):
                self._set_aside = database.make_ready(self.out) or self._set_aside
            self._writer = self._writer or Writer(outcome.name, self.out, self.destination.uri)
            self._writer.sync(runs, final=final)
            if final:
                self._attach(self._writer)
            if is_ours:
                tracked.write_bytes(self._state(runs))
            self.trouble = ""
        except Exception as error:
            log.exception("MLflow could not be updated")
            self._writer = None  # what it knows of the server may be wrong now
            self.trouble = hidden(str(error) or repr(error)).splitlines()[0][:200]

    def _attach(self, writer: Writer) -> None:
        """Attach the report and the tables to the summary run.

        MLflow shows a page without the files that it links to, so a server also gets all of them in
        one archive. `ui` serves the folder itself.
        """
        names = ATTACHED if self.destination.takes_text else FIGURES_ONLY
        writer.attach("summary", (self.folder / name for name in names))
        if self.destination.is_server and self.destination.takes_text:
            files = [*map(self.folder.joinpath, ATTACHED), *self.folder.glob("tables/*.*")]
            with TemporaryDirectory() as scratch:
                with ZipFile(archive := Path(scratch, "report.zip"), "w", ZIP_DEFLATED) as zipped:
                    for file in [*files, *self.folder.glob("figures/*.*")]:
                        zipped.write(file, file.relative_to(self.out))
                writer.attach("summary", [archive])

    def _state(self, runs: Sequence[Run]) -> bytes:
        """A digest of the runs, of MLflow's own files and of the attached files."""
        copies = (self.out / "artifacts" / self.folder.name).glob("*/artifacts/*")
        held = (file for file in (self.out / "mlflow.db", *sorted(copies)) if file.exists())
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in held]
        attached = (file for name in ATTACHED if (file := self.folder / name).exists())
        contents = [zlib.crc32(file.read_bytes()) for file in attached]
        return digest([[asdict(run) for run in runs], stamps, contents]).encode()
