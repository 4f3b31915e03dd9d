"""Starting Ray, or joining a cluster. A local Ray listens on loopback and contacts nobody."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
from ruamel.yaml import YAML

import trainables
from sweeper.errors import BadInput

HEAD = "node:__internal_head__"  # a resource that only the head has
BYTES_PER_WORKER = 3 * 2**30
SHARE_OF_MEMORY_FOR_JOBS = 0.9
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
WORKER_SETTINGS = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a job that asked for no GPU sees none
    "TOKENIZERS_PARALLELISM": "false",
}


def launch_config() -> dict[str, Any]:
    """`ray up` leaves its configuration in the head's home. Anywhere else it is empty."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    return YAML(typ="safe").load(file) if file.exists() else {}


def address_of(given: str | None) -> str | None:
    """None means a Ray of our own."""
    address = given or os.environ.get("RAY_ADDRESS") or ("auto" if launch_config() else "local")
    return None if address == "local" else address


def local_workers(threads: int) -> int:
    """As many as both the cores and the memory allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min((cores or 1) // threads, psutil.virtual_memory().total // BYTES_PER_WORKER))


@contextmanager
def joined(address: str) -> Iterator[None]:
    os.environ.update(RAY_SETTINGS)
    import ray

    try:
        try:
            _init(address, runtime_env={"env_vars": WORKER_SETTINGS})
        except (ConnectionError, ValueError) as error:
            raise BadInput(
                f"No Ray cluster answers at `{address}`: {error}\n"
                "Start it with `ray up`, or stay on this machine with --address local."
            ) from error
        yield
    finally:
        ray.shutdown()


@contextmanager
def local(cpus: int, memory: float | None = None) -> Iterator[None]:
    os.environ.update(RAY_SETTINGS | WORKER_SETTINGS)
    # Read when Ray is imported. Without it Ray binds the LAN address whatever it is told.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray
    from ray._private import node, ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported before the sweep could keep it off the network")
    # Even with the dashboard and usage statistics off, Ray starts a process that asks the metadata
    # addresses which cloud it is on. No setting stops that, so the process is not started.
    no_dashboard = mock.patch.object(node.Node, "start_api_server")
    try:
        # Workers import from the driver's current folder first, which might hold another checkout.
        with no_dashboard, chdir(Path(trainables.__file__).parent.parent):
            _init(
                "local",
                num_cpus=cpus,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                _memory=memory and int(memory),
            )
        yield
    finally:
        ray.shutdown()


def _init(address: str, **settings: Any) -> None:
    """Ray takes SIGTERM for itself, and then ends without a word. We treat it as Ctrl-C."""
    import ray

    ray.init(address, **settings)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
