"""Running jobs in this process, one at a time, with no Ray."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from sweeper.plan.job_results import JobResults, Process, Steps
from sweeper.run.dispatch import Dispatcher, Work
from sweeper.run.resources import Machine, Placement
from sweeper.space.schema import Resources
from trainables import worker
from trainables.failures import cause_of
from trainables.training.progress import Update


def run(work: Work, placement: Placement, tick: Callable[[], None] = lambda: None) -> None:
    """Run jobs until none is left that can run, in the bundles that Ray's workers would get."""
    import torch

    dispatcher = Dispatcher(work, placement, workers=1)

    def hear(bundle: worker.Bundle, progress: Update) -> None:
        dispatcher.heard(bundle, progress)
        tick()

    while bundle := dispatcher.next():
        dispatcher.started(bundle)
        with borrowed_torch(bundle.threads):
            try:
                report = worker.telling(bundle, partial(hear, bundle))
            except torch.AcceleratorError as error:  # no later job of this process could run
                report = {"error": cause_of(error).partition("\n")[0], "halt": True}
        dispatcher.ended(bundle, report)
        tick()


def finish(steps: Steps, results: JobResults, threads: int = 1) -> str:
    """Run steps that belong to no sweep. Returns why they could not be finished, if so."""
    process = Process(steps, results)
    work = Work(lambda: ((job, 0) for job in process.wanted()), results)
    run(work, Placement(Resources(), threads, [Machine(threads, 0, math.inf)]))
    process.wanted()
    return process.failure


@contextmanager
def borrowed_torch(threads: int | None = None) -> Iterator[None]:
    """Set torch up as a new worker has it, and restore the caller's settings afterwards."""
    import torch

    from trainables.training.device import accelerators_set_aside, outside_autocast
    from trainables.training.gpu import usual_kernels

    before = torch.get_num_threads(), torch.get_default_dtype()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    try:
        torch.set_num_threads(threads or before[0])
        torch.set_default_dtype(torch.float32)
        with (
            accelerators_set_aside(),
            usual_kernels(),
            torch.random.fork_rng(gpus),
            torch.inference_mode(False),
            torch.enable_grad(),
            outside_autocast("cuda" if gpus else "cpu"),
        ):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_default_dtype(before[1])
