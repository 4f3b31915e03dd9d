"""Starting Ray, or joining a cluster. A local Ray listens on loopback and contacts nobody."""

import faulthandler
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from ruamel.yaml import YAML

import trainables
from sweeper.errors import BadInput
from trainables import machine

HEAD = "node:__internal_head__"  # a resource that only the head has
BYTES_PER_WORKER = 3 * 2**30
SHARE_OF_MEMORY_FOR_JOBS = 0.9
OBJECT_STORE_BYTES = 100 * 2**20  # results travel through our store, so Ray's holds next to nothing

LONGEST_SCRATCH_PATH = 34  # Ray adds up to 73 characters, and a socket's path may have 107

RAY_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # Tune's newer output prints a table however quiet it is asked to be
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
    # Tune runs each job in a new thread, and glibc would keep the freed memory of each one apart.
    "MALLOC_ARENA_MAX": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a job that asked for no GPU sees none
    "TOKENIZERS_PARALLELISM": "false",
}


def launch_config() -> dict[str, Any]:
    """The configuration that `ray up` leaves in the head's home. Anywhere else it is empty."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    return YAML(typ="safe").load(file) if file.exists() else {}


def address_of(given: str | None) -> str | None:
    """The address of the cluster to join, or None to start a local Ray."""
    address = given or os.environ.get("RAY_ADDRESS") or ("auto" if launch_config() else "local")
    return None if address == "local" else address


def local_workers(threads: int) -> int:
    """As many workers as both the cores and the memory allow."""
    return max(1, min(machine.cores() // threads, machine.memory() // BYTES_PER_WORKER))


@contextmanager
def joined(address: str, *, worker_output: bool = True) -> Iterator[None]:
    """Connect to a cluster. A connection that the caller has made is reused, and left open."""
    import ray

    with mock.patch.dict(os.environ, RAY_SETTINGS), ExitStack() as stack:
        if not ray.is_initialized():
            try:
                settings = {"runtime_env": {"env_vars": WORKER_SETTINGS}}
                stack.enter_context(_connected(address, worker_output, **settings))
            except (ConnectionError, ValueError) as error:
                raise BadInput(
                    f"No Ray cluster answers at `{address}`: {error}\n"
                    "Start it with `ray up`, or stay on this machine with --address local."
                ) from error
        yield


@contextmanager
def local(cpus: int, memory: float | None = None, *, worker_output: bool = True) -> Iterator[None]:
    from ray._private import node, ray_constants

    refuse_a_running_ray()
    settings = RAY_SETTINGS | WORKER_SETTINGS | {"RAY_TMPDIR": scratch_folder()}
    with (
        # Without these two, one for Ray's children and one for this process, Ray binds the LAN
        # address whatever it is told.
        mock.patch.dict(os.environ, settings, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, Ray starts a process that asks the
        # metadata addresses which cloud it is on. No setting stops that, so it is not started.
        mock.patch.object(node.Node, "start_api_server"),
        ExitStack() as stack,
    ):
        # Workers import from the driver's current folder first, which might hold another checkout.
        with chdir(Path(trainables.__file__).parent.parent):
            started = _connected(
                "local",
                worker_output,
                num_cpus=cpus,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                _memory=memory and int(memory),
            )
            stack.enter_context(started)
        yield


def refuse_a_running_ray() -> None:
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        raise BadInput(
            "Ray is already running in this process, and a sweep cannot keep that one off the "
            'network.\nCall ray.shutdown() first, pass inline=True, or pass address="auto" to use '
            "it as it is."
        )


def scratch_folder() -> str:
    """Ray's temporary folder. It holds sockets, whose paths must be short and in ASCII."""
    folder = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return folder if folder.isascii() and len(folder) <= LONGEST_SCRATCH_PATH else "/tmp"


@contextmanager
def signal_handlers_kept() -> Iterator[None]:
    """Restore the signal handlers afterwards.

    Ray takes SIGTERM, and would then end without a word. Tune takes SIGUSR1 and keeps it.
    """
    before = {number: signal.getsignal(number) for number in signal.Signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextmanager
def _connected(address: str, worker_output: bool, **settings: Any) -> Iterator[None]:
    import ray

    traced = faulthandler.is_enabled()
    try:
        with signal_handlers_kept():
            ray.init(address, log_to_driver=worker_output, **settings)
        yield
    finally:
        ray.shutdown()
        if not traced:
            faulthandler.disable()
