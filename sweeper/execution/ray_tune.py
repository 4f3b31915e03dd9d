"""Running a plan on Ray Tune, whose searcher offers it each job as soon as the job can run.

There is one Tuner for the whole sweep. With one per stage, the workers would wait for the slowest
job of each stage, and then start again from cold. Only data-parallel jobs have Tuners of their own:
Ray Train reserves their workers behind Tune's back, and would wait for ever for those kept warm.
"""

import logging
import tempfile
from collections import deque
from collections.abc import Callable
from typing import Any

from ray import tune
from ray.tune.logger import JsonLoggerCallback
from ray.tune.search import Searcher

from sweeper.execution.bundles import bundled
from sweeper.execution.ray_runtime import HEAD, scratch_folder, signal_handlers_kept
from sweeper.execution.resources import Placement, kind_of
from sweeper.planning.forecast import Forecast
from sweeper.planning.plan import Plan
from trainables import worker
from trainables.jobs import Job, data_parallel
from trainables.worker import RETRIES, Bundle

log = logging.getLogger(__name__)


class PlanSearcher(Searcher):
    def __init__(
        self, plan: Plan, forecast: Forecast, placement: Placement, parallel: bool
    ) -> None:
        super().__init__()
        self.plan, self.forecast, self.placement = plan, forecast, placement
        self.parallel = parallel  # whether it offers the data-parallel jobs, or the others
        self.ready: deque[list[Job]] = deque()
        self.running: dict[str, list[Job]] = {}
        self.news = True  # since the plan was last asked
        self.halted = False  # by a broken machine, which would fail every job that is left

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self.news and not self.ready:
            self.news = False
            busy = {job.key for jobs in self.running.values() for job in jobs}
            self.ready += bundled(
                (job, self.forecast.seconds(job, owner))
                for job, owner in self.plan.wanted()
                if job.key not in busy and (data_parallel(job) > 1) == self.parallel
            )
        if self.halted or not self.ready:
            return None if self.running else Searcher.FINISHED
        jobs = self.running[trial_id] = self.ready.popleft()
        request = self.placement.requests[kind_of(jobs[0])]
        return {"bundle": Bundle(tuple(jobs), self.plan.results.store.uri, *request)}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        jobs = self.running.pop(trial_id)
        result = result or {"error": f"its worker was lost {RETRIES + 1} times; out of memory?"}
        if result["error"]:
            log.error("%s failed: %s", jobs[0].key, result.get("trace", result["error"]))
        self.plan.results.ran(jobs, result["error"])
        self.halted |= result.get("halt", False)
        self.news = True

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher in order to restore it. A sweep resumes from the store."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save, for the same reason."""


class _Ticker(tune.Callback):
    def __init__(self, tick: Callable[[], None]) -> None:
        self.tick = tick

    def on_step_end(self, **_: Any) -> None:
        self.tick()

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run(
    plan: Plan, forecast: Forecast, placement: Placement, workers: int, tick: Callable[[], None]
) -> None:
    """Until no job is left that can run. `tick` is called several times a second."""
    while sizes := [data_parallel(job) for job, _ in plan.wanted()]:
        searcher = PlanSearcher(plan, forecast, placement, parallel=max(sizes) > 1)
        room = min(workers, placement.room_for(placement.requests["finetune"]))
        with signal_handlers_kept():
            _tune(searcher, max(1, room // max(sizes)) if searcher.parallel else workers, tick)
        if searcher.halted:
            return


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    bundle = config["bundle"]
    if data_parallel(bundle.jobs[0]) > 1:  # it only waits, and the head is never pre-empted
        return tune.PlacementGroupFactory([{HEAD: 0.001}])
    return tune.PlacementGroupFactory(
        [{"CPU": bundle.threads, "GPU": bundle.gpus, "memory": bundle.memory}]
    )


def _tune(searcher: PlanSearcher, at_once: int, tick: Callable[[], None]) -> None:
    with tempfile.TemporaryDirectory(
        prefix="sweeper-", dir=scratch_folder(), ignore_cleanup_errors=True
    ) as scratch:
        tune.Tuner(
            tune.with_resources(worker.trainable, _resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Ticker(tick), JsonLoggerCallback()],  # Tune reads this log at its end
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        ).fit()
