"""Starting Ray, or joining a cluster. A local Ray listens on loopback and contacts nobody."""

import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

import trainables

BYTES_PER_WORKER = 3 * 2**30
OBJECT_STORE_BYTES = 100 * 2**20  # results travel through our store, so Ray's holds next to nothing

RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves the workers
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C is ours
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # a sweep resumes from the store, not from Tune's state
    "TUNE_WARN_THRESHOLD_S": "60",
}
WORKER_SETTINGS = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}


@dataclass(frozen=True)
class Cluster:
    workers: int
    gpus: bool


def address_of(given: str | None) -> str | None:
    """None means a Ray of our own. `ray up` leaves its configuration in the head's home."""
    on_head = (Path.home() / "ray_bootstrap_config.yaml").exists()
    return given or os.environ.get("RAY_ADDRESS") or ("auto" if on_head else None)


def local_workers(threads: int) -> int:
    """As many as both the cores and the memory allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min((cores or 1) // threads, psutil.virtual_memory().total // BYTES_PER_WORKER))


@contextmanager
def connect(address: str | None, workers: int | None, threads: int) -> Iterator[Cluster]:
    os.environ.update(RAY_SETTINGS | WORKER_SETTINGS)
    if address is None:
        # Read when Ray is imported. Without it Ray binds the LAN address whatever it is told.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    try:
        if address is None:
            workers = workers or local_workers(threads)
            _start_local(workers * threads)
        else:
            ray.init(address)
        resources = ray.cluster_resources()
        yield Cluster(
            workers or max(1, int(resources.get("CPU", 1)) // threads), "GPU" in resources
        )
    finally:
        ray.shutdown()


def _start_local(cpus: int) -> None:
    import ray
    from ray._private import node, ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported before the sweep could keep it off the network")
    # Even with the dashboard and usage statistics off, Ray starts a process that asks the metadata
    # addresses which cloud it is on. No setting stops that, so the process is not started.
    no_dashboard = mock.patch.object(node.Node, "start_api_server")
    # Workers import from the driver's current folder first, which might hold another checkout.
    with no_dashboard, chdir(Path(trainables.__file__).parent.parent):
        ray.init(
            "local", num_cpus=cpus, include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES
        )
