"""The cores, memory and disk that this process may use, in a container or a batch job too."""

import math
import os
import resource
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from platformdirs import user_cache_path

_CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """The cores that the process is bound to, or fewer if its share of their time is less."""
    bound = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min([bound or 1, *_cpu_quotas()])))


def memory() -> int:
    """The bytes that the machine, the process's control groups and `ulimit` allow."""
    return int(min(psutil.virtual_memory().total, _group_memory(), _ulimit()))


def free_memory() -> int:
    """The bytes that the process may take beyond what it has."""
    has, available = psutil.Process().memory_info(), psutil.virtual_memory().available
    return int(min(available, _group_memory() - has.rss, _ulimit() - has.vms))


def limit_growth(size: int) -> None:
    """From now on, let this process fail to allocate more than `size` further bytes."""
    limit = int(min(psutil.Process().memory_info().vms + size, _ulimit()))
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # some libraries abort on such a failure


def cache(name: str) -> Path:
    """A folder of ours in the user's cache. Unlike /tmp, that is never held in memory."""
    return user_cache_path("dialog-sweeper") / name


def scratch_folder() -> str:
    """A new private folder for offloaded weights. Those of killed processes are removed."""
    (parent := cache("offloaded")).mkdir(parents=True, exist_ok=True)
    host = f"{socket.gethostname()}@"  # machines may share the cache
    for other in parent.glob(f"{host}[0-9]*-*"):
        if not psutil.pid_exists(int(other.name.removeprefix(host).partition("-")[0])):
            shutil.rmtree(other, ignore_errors=True)
    return tempfile.mkdtemp(prefix=f"{host}{os.getpid()}-", dir=parent)


def free_scratch() -> int:
    """The free bytes of the disk that `scratch_folder` is on."""
    return shutil.disk_usage(next(filter(Path.exists, cache("offloaded").parents))).free


def _ulimit() -> float:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return math.inf if limit == resource.RLIM_INFINITY else limit


def _group_memory() -> float:
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = (n for group in _groups("memory") for n in _numbers(group, *names))
    return min(limits, default=math.inf)


def _cpu_quotas() -> Iterator[float]:
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                yield quota / period


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's control group and of those above it, which limit it too.

    Version 1 has a tree for each controller, and version 2 has one tree without a name.
    """
    with suppress(FileNotFoundError):  # only Linux has them
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                tree, own = _CGROUPS / (controllers and controller), Path(path.lstrip("/"))
                yield from (tree / group for group in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """The limits in those of the files that exist. `max` and -1 stand for no limit."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
