"""Keeping MLflow in step with a sweep. It holds a copy, so no result and no job waits for it."""

import logging
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from importlib.metadata import version
from pathlib import Path
from typing import Self

from sweeper.report.analysis import Analysis
from sweeper.report.tables.csv_files import TABLES
from sweeper.results.outcome import Outcome
from sweeper.tracking import background
from sweeper.tracking.best import best_runs
from sweeper.tracking.destination import Destination
from sweeper.tracking.runs import Run, runs_of
from trainables.jobs import digest

ATTACHED = ("report.html", *TABLES)
WITHOUT_TEXT = ("results.csv", "correlations.csv", "comparisons.csv")

log = logging.getLogger(__name__)


class Tracker:
    """Tracks the sweep whose files are in `folder`. Leaving its context stops the writing."""

    def __init__(self, folder: Path, destination: Destination) -> None:
        self.folder, self.destination = folder, destination
        self.trouble = ""  # why MLflow is behind the store, if it is
        self._notes: list[str] = []
        self._writing: Future[list[str]] | None = None
        self._connection = uuid.uuid4().hex

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writing and not self._writing.done():
            background.stop()

    def start(self) -> None:
        """Import MLflow and connect to it while the first jobs run."""
        self._send([])

    def update(self, outcome: Outcome) -> None:
        """Begin to write an unfinished sweep, unless the last update is still being written."""
        if not self._writing or self._writing.done():
            self._send(self._allowed(runs_of(outcome)))

    def finish(self, analysis: Analysis) -> None:
        """Write all runs, attach the folder's files, and wait until that is done."""
        [outcome] = analysis.outcomes
        runs = self._allowed([*runs_of(outcome), *best_runs(analysis)])
        tracked = self.folder / ".tracked"
        names = ATTACHED if self.destination.takes_text else WITHOUT_TEXT
        files = [self.folder / name for name in names]
        is_local = not self.destination.uri
        # MLflow takes seconds to import, so it is left alone while nothing has changed.
        if is_local and tracked.exists() and tracked.read_bytes() == self._state(runs, files):
            return
        self._send(runs, files)
        self._wait()
        if is_local and not self.trouble:
            tracked.write_bytes(self._state(runs, files))

    def notes(self) -> Iterator[str]:
        """What the user should know of how it went."""
        yield from dict.fromkeys(self._notes)
        if self.trouble:
            yield f"MLflow is behind, and will catch up once it can be written to: {self.trouble}"

    def _allowed(self, runs: Iterable[Run]) -> list[Run]:
        return [run if self.destination.takes_text else run.without_text() for run in runs]

    def _send(self, runs: Sequence[Run], files: Sequence[Path] = ()) -> None:
        self._wait()
        place = self._connection, self.folder, self.destination
        self._writing = background.write(*place, runs, files)

    def _wait(self) -> None:
        if self._writing is None:
            return
        try:
            self._notes += self._writing.result()
            self.trouble = ""
        except Exception as error:
            log.error("MLflow could not be updated: %s", error)
            self._connection = uuid.uuid4().hex  # what the old one knows may be wrong now
            self.trouble = str(error).partition("\n")[0][:200]
        self._writing = None

    def _state(self, runs: Sequence[Run], files: Sequence[Path]) -> bytes:
        """A digest of the runs, of MLflow's own files and of the attached files."""
        out = self.folder.parent
        copies = (out / "artifacts" / self.folder.name).glob("*/artifacts/*")
        held = sorted([*out.glob("mlflow*.db"), *copies])
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in held]
        contents = [zlib.crc32(file.read_bytes()) for file in files if file.exists()]
        return digest([[vars(run) for run in runs], stamps, contents, version("mlflow")]).encode()
