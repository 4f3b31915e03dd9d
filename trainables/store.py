"""Where results live: a folder or an fsspec URI, with one entry per key.

An entry is its payload files and `result.json`, which is written last and lists their sizes.
An entry without that marker does not exist.
"""

import json
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
import psutil
from filelock import FileLock
from platformdirs import user_cache_path

from trainables.jobs import digest

FORMAT = 1
MARKER = "result.json"

Result = dict[str, Any]


class StoreError(Exception):
    """The store cannot be used as it is. The message names the file and the remedy."""


@dataclass
class Draft:
    """An entry being written: put its files in `folder` and its figures in `result`."""

    folder: Path
    result: Result = field(default_factory=dict)


class Store:
    def __init__(self, uri: str) -> None:
        self.fs, self.root = fsspec.core.url_to_fs(uri)
        self.is_local = "file" in self.fs.protocol
        self.uri = self.root if self.is_local else uri
        # Payloads are memory-mapped, so those of a remote store are copied to this machine.
        cache = user_cache_path("dialog-sweeper") / "stores" / digest(uri)
        self.local = Path(self.root) if self.is_local else cache
        self.stamp: Callable[[], Result] = dict  # what to add to each result as it is written

    def open(self) -> "Store":
        """Make the store if it is new, and refuse one that a later release wrote."""
        found = self.result("format")
        if found is None:
            self.put("format", {"version": FORMAT})
        elif found["version"] > FORMAT:
            raise StoreError(
                f"{self.uri} has format {found['version']} and this release reads up to {FORMAT}. "
                "Upgrade sweeper, or choose another --out."
            )
        return self

    def result(self, key: str) -> Result | None:
        try:
            return json.loads(self.fs.cat_file(f"{self.root}/{key}/{MARKER}"))
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise self._damaged(key, MARKER) from error

    def folder(self, key: str) -> Path:
        """The payload of an entry, on this machine."""
        result = self.result(key)
        if result is None:
            raise StoreError(f"{self.uri}/{key} is missing. Run the sweep again to recompute it.")
        folder = self.local / key
        for name, size in result["files"].items():
            file = folder / name
            if not self.is_local:
                self._fetch(f"{self.root}/{key}/{name}", file, size)
            if not _has_size(file, size):
                raise self._damaged(key, name)
        return folder

    @contextmanager
    def writing(self, key: str) -> Iterator[Draft]:
        """Write an entry whole or not at all."""
        home = self.local / key
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{_drafts()}{os.getpid()}-", dir=home) as scratch:
            draft = Draft(Path(scratch))
            yield draft
            sizes = {file.name: file.stat().st_size for file in sorted(draft.folder.iterdir())}
            marker = draft.result | self.stamp() | {"files": sizes}
            (draft.folder / MARKER).write_text(json.dumps(marker))
            for name in [*sizes, MARKER]:
                if not self.is_local:
                    self.fs.put_file(str(draft.folder / name), f"{self.root}/{key}/{name}")
                (draft.folder / name).replace(home / name)
        for other in home.glob(f"{_drafts()}*"):  # left by a worker that was killed
            if not psutil.pid_exists(int(other.name.removeprefix(_drafts()).split("-")[0])):
                shutil.rmtree(other, ignore_errors=True)

    def put(self, key: str, result: Result) -> None:
        """Write an entry that has no payload."""
        with self.writing(key) as draft:
            draft.result = result

    def remove(self, key: str) -> None:
        """Everything under a key. Markers go first, so that no half entry is ever seen."""
        for file in sorted(self.fs.find(f"{self.root}/{key}"), key=lambda f: MARKER not in f):
            self.fs.rm_file(file)
        shutil.rmtree(self.local / key, ignore_errors=True)

    def size(self) -> int:
        """In bytes."""
        return sum(file["size"] for file in self.fs.find(self.root, detail=True).values())

    def _fetch(self, remote: str, file: Path, size: int) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file.parent}.lock"):
            if not _has_size(file, size):
                self.fs.get_file(remote, str(file))

    def _damaged(self, key: str, name: str) -> StoreError:
        return StoreError(
            f"{self.uri}/{key}/{name} is damaged. "
            f"Delete {self.uri}/{key} and run the sweep again to recompute it."
        )


def _drafts() -> str:
    """How the names of this machine's drafts begin."""
    return f".draft-{digest(socket.gethostname())[:8]}-"


def _has_size(file: Path, size: int) -> bool:
    return file.exists() and file.stat().st_size == size
