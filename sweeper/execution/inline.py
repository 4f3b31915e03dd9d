"""Running jobs in this process, one at a time, with no Ray."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sweeper.execution.bundles import bundled
from sweeper.planning.forecast import Forecast
from sweeper.planning.job_results import JobResults
from sweeper.planning.plan import Plan
from trainables import worker
from trainables.jobs import Job

log = logging.getLogger(__name__)


def run(plan: Plan, forecast: Forecast, tick: Callable[[], None]) -> None:
    """Until no job is left that can run. The bundles are those that Ray's workers would get."""
    while bundles := bundled((job, forecast.seconds(job, owner)) for job, owner in plan.wanted()):
        for jobs in bundles:
            report = run_bundle(jobs, plan.results, plan.inputs.space.threads)
            tick()
            if report.get("halt"):
                return


def run_bundle(jobs: Sequence[Job], results: JobResults, threads: int = 1) -> dict[str, Any]:
    with borrowed_torch(threads):
        report = worker.trainable(
            {"bundle": worker.Bundle(tuple(jobs), results.store.uri, threads)}
        )
    if report["error"]:
        log.error("%s failed: %s", jobs[0].key, report["trace"])
    results.ran(jobs, report["error"])
    return report


@contextmanager
def borrowed_torch(threads: int | None = None) -> Iterator[None]:
    """torch as a new worker has it, and afterwards as the caller had it."""
    import torch

    from trainables.training.device import accelerators_set_aside, outside_autocast

    before = torch.get_num_threads(), torch.get_default_dtype()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    try:
        torch.set_num_threads(threads or before[0])
        torch.set_default_dtype(torch.float32)
        with (
            accelerators_set_aside(),
            torch.random.fork_rng(gpus),
            torch.inference_mode(False),
            torch.enable_grad(),
            outside_autocast("cuda" if gpus else "cpu"),
        ):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_default_dtype(before[1])
