"""Writing an outcome where users look for it: the space's folder, and MLflow."""

import logging
from pathlib import Path

from sweeper.output.collect import collect
from sweeper.output.folder import save_failures
from sweeper.output.mlflow_runs import runs_of
from sweeper.output.tracking import Tracker
from sweeper.planning.plan import Plan
from sweeper.summary.outcome import Outcome
from sweeper.summary.tables.csv_files import write_tables
from trainables.jobs import digest

ATTACHED = ("report.html", "results.csv", "summary.csv", "correlations.csv", "comparisons.csv")

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, plan: Plan, out: Path, tracking_uri: str | None) -> None:
        self.plan, self.out, self.tracking_uri = plan, out, tracking_uri
        self.folder = out / plan.inputs.name
        self.report = self.folder / "report.html"
        self.trouble = ""  # why MLflow is behind the store, if it is
        self._tracker: Tracker | None = None

    def interim(self) -> None:
        self._track(self._tables(), final=False)

    def final(self, *, redraw: bool = False) -> Outcome:
        """The report takes seconds to draw, so it is kept for as long as nothing has changed."""
        outcome, plan = self._tables(), self.plan
        state = digest([plan.inputs.model_dump(), [*plan.finished_jobs()], plan.results.failures])
        drawn = self.folder / ".reported"
        if redraw or not (self.report.exists() and drawn.exists() and drawn.read_text() == state):
            from sweeper.summary.report import write_report

            write_report([outcome], self.folder)
            drawn.write_text(state)
        self._track(outcome, final=True)
        return outcome

    def _tables(self) -> Outcome:
        outcome = collect(self.plan)
        write_tables([outcome], self.folder)
        save_failures(self.plan, self.out)
        return outcome

    def _track(self, outcome: Outcome, *, final: bool) -> None:
        """A tracking server that is down costs no result: the next call catches up."""
        try:
            self._tracker = self._tracker or Tracker(outcome.name, self.out, self.tracking_uri)
            self._tracker.sync(runs_of(outcome), final=final)
            if final:
                self._tracker.attach("summary", (self.folder / name for name in ATTACHED))
            self.trouble = ""
        except Exception as error:
            log.exception("MLflow could not be updated")
            self._tracker = None  # what it knows of the server may be wrong now
            self.trouble = (str(error) or repr(error)).splitlines()[0][:200]
