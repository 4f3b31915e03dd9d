"""This machine's copies of a remote store's entries. Those used longest ago make room for new ones.

An entry that a living process has leased is never removed, so the limit gives way to running jobs.
"""

import os
import shutil
from pathlib import Path

import psutil
from filelock import FileLock
from platformdirs import user_cache_path

LIMIT = "SWEEPER_CACHE_GB"
DEFAULT_GB = 50
LEASE = ".used-by-"


class Cache:
    """One for all stores. An entry is a flat folder, and its time is that of its last lease."""

    def __init__(self) -> None:
        self.root = user_cache_path("dialog-sweeper") / "store"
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
        self.make_room(0)

    def make_room(self, needed: int) -> None:
        with self._lock():
            sizes = {entry: _size(entry) for entry in self.root.iterdir() if entry.is_dir()}
            excess = sum(sizes.values()) + needed - self.limit
            for entry in sorted(sizes, key=lambda entry: entry.stat().st_mtime_ns):
                if (excess > 0 or not sizes[entry]) and not _is_leased(entry):
                    shutil.rmtree(entry, ignore_errors=True)
                    excess -= sizes[entry]

    def _lock(self) -> FileLock:
        self.root.mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / ".lock")


def _size(entry: Path) -> int:
    total = 0
    for file in entry.iterdir():
        try:
            total += file.stat().st_size if file.is_file() else 0
        except FileNotFoundError:  # its owner has just renamed it
            continue
    return total


def _is_leased(entry: Path) -> bool:
    holders = (int(lease.name.removeprefix(LEASE)) for lease in entry.glob(f"{LEASE}*"))
    return any(map(psutil.pid_exists, holders))
