"""This machine's copies of a remote store's entries, with the least recently used evicted first.

An entry that a running process has leased is never removed, even if the cache is over its limit.
"""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock

from trainables import machine

LIMIT = "SWEEPER_CACHE_GB"
DEFAULT_GB = 50
LEASE = ".used-by-"


class Cache:
    """The cache that all stores share. An entry is a flat folder, dated by its last lease."""

    # Measuring the cache is slow, so a process does it only after adding 1% of the limit.
    _unmeasured = math.inf

    def __init__(self) -> None:
        self.root = machine.cache("store")
        self.limit = float(os.environ.get(LIMIT, DEFAULT_GB)) * 1e9
        self._leases: set[Path] = set()

    def lease(self, name: str) -> Path:
        """The folder of an entry, which may be empty. It stays until `release`."""
        lease = self.root / name / f"{LEASE}{os.getpid()}"
        with self._lock():
            lease.parent.mkdir(exist_ok=True)
            lease.touch()
        self._leases.add(lease)
        return lease.parent

    def release(self) -> None:
        while self._leases:
            self._leases.pop().unlink(missing_ok=True)

    def expect(self, size: int) -> None:
        """Make room for `size` more bytes."""
        Cache._unmeasured += size
        if Cache._unmeasured < self.limit / 100:
            return
        Cache._unmeasured = 0
        with self._lock():
            entries = sorted(_measured(self.root))
            excess = sum(own for _, own, _ in entries) + size - self.limit
            for _, own, entry in entries:
                if (excess > 0 or not own) and not _is_leased(entry):
                    shutil.rmtree(entry, ignore_errors=True)
                    excess -= own

    def _lock(self) -> FileLock:
        self.root.mkdir(parents=True, exist_ok=True)
        self.root.chmod(0o700)  # it holds copies of texts that may be private
        return FileLock(self.root / ".lock")


def _measured(root: Path) -> Iterator[tuple[int, int, Path]]:
    """The time, size and path of each entry, except those that are being moved or removed."""
    for entry in filter(Path.is_dir, root.iterdir()):
        with suppress(FileNotFoundError):
            size = sum(file.stat().st_size for file in entry.iterdir() if file.is_file())
            yield entry.stat().st_mtime_ns, size, entry


def _is_leased(entry: Path) -> bool:
    with suppress(FileNotFoundError):
        holders = (int(lease.name.removeprefix(LEASE)) for lease in entry.glob(f"{LEASE}*"))
        return any(map(psutil.pid_exists, holders))
    return False
