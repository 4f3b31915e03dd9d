"""The one Tune trainable. It runs a bundle of jobs, which it can also do without Ray."""

import importlib
import socket
import time
import traceback
from dataclasses import dataclass
from typing import Any

from trainables.jobs import Job
from trainables.store import Store


@dataclass(frozen=True)
class Bundle:
    """Jobs of one stage that are cheaper together than apart."""

    jobs: tuple[Job, ...]
    store: str
    threads: int = 1


def run(bundle: Bundle) -> None:
    """Run the jobs that have no result yet. Each stage is the module of its name."""
    import torch

    from trainables import checkpoints

    torch.set_num_threads(bundle.threads)
    store = Store(bundle.store)
    jobs = [job for job in bundle.jobs if store.result(job.key) is None]
    if not jobs:
        return
    stage = importlib.import_module(f"trainables.{jobs[0].stage}")
    started = time.monotonic()
    store.stamp = lambda: {
        "seconds": (time.monotonic() - started) / len(jobs),
        "host": socket.gethostname(),
    }
    stage.run(jobs, store)
    for job in jobs:
        checkpoints.release(job, store)


def trainable(config: dict[str, Any]) -> dict[str, str]:
    """An exception is reported and not raised: a retry would only repeat it, and Tune would
    discard a warm worker. Tune's retries are left to workers that are lost.
    """
    try:
        run(config["bundle"])
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()}
    return {"error": ""}
