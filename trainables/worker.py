"""The one Tune trainable. It runs a bundle of jobs, which it can also do without Ray."""

import gc
import importlib
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from trainables.failures import cause_of
from trainables.jobs import Job, data_parallel, is_done, is_light
from trainables.permissions import EVERYBODY
from trainables.store.entries import MachineError, Store
from trainables.training import progress

RETRIES = 3  # of a job whose worker was lost
MINUTES_TO_GATHER = 120  # to wait for a data-parallel job's workers; one try a minute
SECONDS_BETWEEN_UPDATES = 3


@dataclass(frozen=True)
class Bundle:
    """Jobs of one stage that are cheaper together than apart, and their process's resources."""

    jobs: tuple[Job, ...]
    store: str  # its URI
    threads: int = 1
    gpus: float = 0
    memory: float = 0  # bytes
    allowed: int = EVERYBODY  # the permissions that its entries may have


def run(bundle: Bundle) -> None:
    """Run the jobs that have no result yet. Each stage is the module of its name."""
    import torch

    from trainables.store import checkpoints
    from trainables.training import gpu
    from trainables.training.device import is_main_process

    if bundle.gpus and (fault := gpu.fault()):
        raise MachineError(fault)
    torch.set_num_threads(bundle.threads)
    with closing(Store(bundle.store, bundle.allowed)) as store, gpu.usual_kernels():
        jobs = [job for job in bundle.jobs if not is_done(job, store.result(job.key))]
        if jobs:
            stage = importlib.import_module(f"trainables.stages.{jobs[0].stage}")
            started = time.monotonic()
            store.stamp = lambda: {
                "seconds": (time.monotonic() - started) * data_parallel(jobs[0]) / len(jobs),
                "host": socket.gethostname(),
            }
            with _older_objects_frozen():
                stage.run(jobs, store)
                if torch.cuda.is_initialized() or not is_light(jobs[0]):
                    gc.collect()  # accelerate puts each model in a reference cycle
        for job in bundle.jobs if is_main_process() else ():
            checkpoints.release(job, store)


@contextmanager
def _older_objects_frozen() -> Iterator[None]:
    """Keep the libraries' objects out of garbage collections, which would take half a second."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def attempt(bundle: Bundle) -> dict[str, Any]:
    """Run a bundle, and return a report of any error.

    An exception is reported and not raised: a retry would only repeat it, and Tune would discard a
    warm worker. Tune's retries are left to workers that are lost.
    """
    import torch

    report: dict[str, Any] = {"error": ""}
    try:
        check_sees(bundle.store, "format")  # this machine may have joined after the driver's check
        (run if data_parallel(bundle.jobs[0]) == 1 else _run_on_several)(bundle)
    except torch.AcceleratorError:  # CUDA stays broken for the life of the process
        raise
    except Exception as error:
        report = {"error": cause_of(error), "trace": traceback.format_exc()}
        report["halt"] = isinstance(error, MachineError)
    if report["error"]:
        gc.collect()  # only now has the traceback let go of the model
    torch.cuda.empty_cache()
    return report


def telling(bundle: Bundle, hear: progress.Hear) -> dict[str, Any]:
    """Attempt a bundle, and pass its progress to `hear` every few seconds."""
    due = time.monotonic() + SECONDS_BETWEEN_UPDATES

    def when_due(news: progress.Update) -> None:
        nonlocal due
        if time.monotonic() >= due:
            hear(news)
            due = time.monotonic() + SECONDS_BETWEEN_UPDATES

    with progress.listening(when_due):
        return attempt(bundle)


def trainable(config: dict[str, Any], store: str) -> dict[str, Any]:
    """The function that Tune runs. It reports progress as intermediate results of its trial.

    Tune saves each trial's `config`, so the store's URI, which may hold a password, comes apart.
    """
    from ray import tune

    bundle = replace(config["bundle"], store=store)
    return telling(bundle, lambda news: tune.report({"progress": tuple(news)}))


def check_sees(uri: str, key: str) -> None:
    if Store(uri).result(key) is None:
        raise MachineError(
            f"{socket.gethostname()} cannot see the store {uri}. "
            "Give --storage a folder that all machines share, or an s3:// URI."
        )


def _run_on_several(bundle: Bundle) -> None:
    from trainables.stages import data_parallel as several

    several.run(
        lambda: run(bundle),
        data_parallel(bundle.jobs[0]),
        {"CPU": bundle.threads, "GPU": bundle.gpus, "memory": bundle.memory},
        retries=RETRIES,
        minutes_to_gather=MINUTES_TO_GATHER,
    )
