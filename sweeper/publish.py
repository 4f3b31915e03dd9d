"""Writing an outcome where users look for it: the space's folder, and MLflow."""

import logging
from pathlib import Path

from sweeper.outcome import Outcome
from sweeper.runs import runs_of
from sweeper.summary.files import write_tables
from sweeper.tracking import Tracker

ATTACHED = ("report.html", "results.csv", "summary.csv", "correlations.csv")

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, out: Path, name: str, tracking_uri: str | None) -> None:
        self.out, self.name, self.tracking_uri = out, name, tracking_uri
        self.folder = out / name
        self.trouble = ""  # why MLflow is behind the store, if it is
        self._tracker: Tracker | None = None

    def interim(self, outcome: Outcome) -> None:
        write_tables([outcome], self.folder)
        self._track(outcome, final=False)

    def final(self, outcome: Outcome) -> Path:
        """Returns the report's path."""
        from sweeper.summary.report import write_report

        write_tables([outcome], self.folder)
        report = write_report([outcome], self.folder)
        self._track(outcome, final=True)
        return report

    def _track(self, outcome: Outcome, *, final: bool) -> None:
        """A tracking server that is down costs no result: the next call catches up."""
        try:
            self._tracker = self._tracker or Tracker(self.name, self.out, self.tracking_uri)
            self._tracker.sync(runs_of(outcome), final=final)
            if final:
                self._tracker.attach("summary", (self.folder / name for name in ATTACHED))
            self.trouble = ""
        except Exception as error:
            log.exception("MLflow could not be updated")
            self._tracker = None  # what it knows of the server may be wrong now
            self.trouble = str(error).splitlines()[0][:200] if str(error) else repr(error)
