"""Running a plan on Ray Tune, whose searcher offers it each job as soon as the job can run.

There is one Tuner for the whole sweep. With one per stage, the workers would wait for the slowest
job of each stage, and then start again from cold. Only data-parallel jobs have Tuners of their own:
Ray Train reserves their workers behind Tune's back, and would wait for ever for resources that
Tune's idle workers hold.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.logger import JsonLoggerCallback
from ray.tune.search import Searcher

from sweeper.run.dispatch import Dispatcher, Work
from sweeper.run.ray_runtime import HEAD, scratch_folder, signal_handlers_kept
from sweeper.run.resources import Placement
from trainables import worker
from trainables.failures import cause_of_loss
from trainables.jobs import data_parallel
from trainables.training.progress import Update
from trainables.worker import RETRIES, Bundle


class PlanSearcher(Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self.running: dict[str, Bundle] = {}
        self.losses: dict[str, str] = {}  # by trial: what Ray has recorded of its last lost worker

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if (bundle := self.dispatcher.next()) is None:
            return None if self.running else Searcher.FINISHED
        self.running[trial_id] = bundle
        return {"bundle": replace(bundle, store="")}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "progress" in result:
            self.dispatcher.heard(self.running[trial_id], Update(*result["progress"]))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        lost = {"error": cause_of_loss(self.losses.pop(trial_id, ""), RETRIES + 1)}
        self.dispatcher.ended(self.running.pop(trial_id), result or lost)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher in order to restore it. A sweep resumes from the store."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save, for the same reason."""


class _Watcher(tune.Callback):
    """Tells the searcher what Tune tells only its callbacks."""

    def __init__(self, searcher: PlanSearcher, tick: Callable[[], None]) -> None:
        self.searcher, self.tick = searcher, tick

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        self.searcher.dispatcher.started(self.searcher.running[trial.trial_id])

    def on_trial_recover(self, trial: Any, **_: Any) -> None:
        self.searcher.dispatcher.lost(self.searcher.running[trial.trial_id])
        if trial.error_file:
            self.searcher.losses[trial.trial_id] = Path(trial.error_file).read_text("utf-8")

    def on_step_end(self, **_: Any) -> None:
        self.tick()

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run(work: Work, placement: Placement, workers: int, tick: Callable[[], None]) -> None:
    """Run jobs until none is left that can run. `tick` is called several times a second."""
    while sizes := [data_parallel(job) for job, _ in work.wanted()]:
        parallel = max(sizes) > 1
        room = min(workers, placement.room_for(placement.requests["finetune"]))
        at_once = max(1, room // max(sizes)) if parallel else workers
        searcher = PlanSearcher(Dispatcher(work, placement, at_once, parallel=parallel))
        with signal_handlers_kept():
            _tune(searcher, at_once, tick)
        if searcher.dispatcher.halted:
            return


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    bundle = config["bundle"]
    if data_parallel(bundle.jobs[0]) > 1:  # the trial only waits; the head is never pre-empted
        return tune.PlacementGroupFactory([{HEAD: 0.001}])
    return tune.PlacementGroupFactory(
        [{"CPU": bundle.threads, "GPU": bundle.gpus, "memory": bundle.memory}]
    )


def _tune(searcher: PlanSearcher, at_once: int, tick: Callable[[], None]) -> None:
    store = searcher.dispatcher.work.results.store
    trainable = tune.with_parameters(worker.trainable, store=store.uri)
    with tempfile.TemporaryDirectory(
        prefix="sweeper-", dir=scratch_folder(), ignore_cleanup_errors=True
    ) as scratch:
        tune.Tuner(
            tune.with_resources(trainable, _resources),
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
                # Tune reads the JSON log at its end.
                callbacks=[_Watcher(searcher, tick), JsonLoggerCallback()],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        ).fit()
