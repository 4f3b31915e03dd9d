"""Where results live: a folder or an fsspec URI, with one entry per key.

An entry is its payload files and `result.json`, which is written last and lists their sizes and
checksums. An entry without that marker does not exist. The marker has a checksum of its own.
"""

import errno
import json
import os
import re
import shutil
import socket
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
import psutil
from filelock import FileLock

from trainables import hashes
from trainables.jobs import digest
from trainables.passwords import hidden
from trainables.permissions import EVERYBODY, restrict
from trainables.store.cache import LIMIT, Cache

FORMAT = 2
MARKER = "result.json"
LINK = "link"  # in a marker that only names another entry
SEAL = ("sealed", "checksum")  # two keys, so that damage to one cannot pass for an older marker

Result = dict[str, Any]
# What follows the kind in a key: a job's hash, perhaps after its stage, or the hash of an upload.
_NAME = re.compile(r"([a-z]+/)?[0-9a-f]{24}|[0-9a-f]{40,64}(-[a-z]+)?")


class StoreError(Exception):
    """The store cannot be used as it is. The message names the file and the remedy."""

    def __init__(self, *message: object) -> None:
        super().__init__(*(hidden(str(part)) for part in message))


class MachineError(StoreError):
    """A fault of the machine, such as a full disk, that would fail any other job there too."""


@dataclass
class Draft:
    """An entry being written: put its files in `folder` and its figures in `result`."""

    folder: Path
    result: Result = field(default_factory=dict)


class Store:
    """`allowed` has the permissions that the entries written through this object may have."""

    def __init__(self, uri: str, allowed: int = EVERYBODY) -> None:
        self.allowed = allowed
        self.fs, self.root = fsspec.core.url_to_fs(uri, use_listings_cache=False)
        self.is_local = "file" in self.fs.protocol
        self.uri = self.root if self.is_local else uri.rstrip("/")
        # Payloads are memory-mapped, so those of a remote store are copied to this machine.
        self.cache = None if self.is_local else Cache()
        self.stamp: Callable[[], Result] = dict  # what to add to each result as it is written

    def open(self) -> "Store":
        """Make the store ready to be written to, in today's format."""
        if self.format() != FORMAT:
            identity = self.identity() if self.format() else uuid.uuid4().hex
            self.put("format", {"version": FORMAT, "id": identity})
        return self

    def format(self) -> int | None:
        """The version of its format, or None for a new store. A later release's is refused."""
        found = (self.result("format") or {}).get("version")
        if found and found > FORMAT:
            raise StoreError(
                f"{self.uri} has format {found} and this release reads up to {FORMAT}. "
                "Upgrade sweeper, or choose another --out."
            )
        return found

    def identity(self) -> str | None:
        """An id to tell this store from a new one in its place. An early store has none."""
        return (self.result("format") or {}).get("id")

    def close(self) -> None:
        """Let the cache evict the folders that this store has handed out."""
        if self.cache:
            self.cache.release()

    def result(self, key: str) -> Result | None:
        """An entry's result. If `key` is a link, its field `link` has the key of the entry."""
        marker = self._marker(key)
        if marker and LINK in marker:
            return (found := self._marker(marker[LINK])) and found | {LINK: marker[LINK]}
        return marker

    def link(self, key: str, entry: str) -> None:
        """Let `key` name an entry that was stored under another key."""
        self.put(key, {LINK: entry})

    def _marker(self, key: str) -> Result | None:
        try:
            result = json.loads(content := self.fs.cat_file(f"{self.root}/{key}/{MARKER}"))
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise self._damaged(key, MARKER) from error
        if not isinstance(result, dict) or "files" not in result:
            raise self._damaged(key, MARKER)
        if result.keys() & SEAL:  # early markers have no checksum
            result = {name: value for name, value in result.items() if name not in SEAL}
            if content != _sealed(key, result):
                raise self._damaged(key, MARKER)
        return result

    def folder(self, key: str) -> Path:
        """The payload of an entry, on this machine."""
        result = self.result(key)
        if result is None:
            raise StoreError(f"{self.uri}/{key} is missing. Run the sweep again to recompute it.")
        folder = self._home(key := result.get(LINK, key))
        for name, expected in result["files"].items():
            if self.cache and _fingerprint(folder / name) != expected:
                self._fetch(self.cache, f"{key}/{name}", folder / name, expected)
            if _fingerprint(folder / name) != expected:
                raise self._damaged(key, name)
        return folder

    @contextmanager
    def writing(self, key: str) -> Iterator[Draft]:
        """Write an entry whole or not at all."""
        with self._naming_a_full_disk():
            home = self._home(key)
            home.mkdir(parents=True, exist_ok=True)
            prefix = f"{_drafts()}{os.getpid()}-"
            with tempfile.TemporaryDirectory(prefix=prefix, dir=home) as scratch:
                draft = Draft(Path(scratch))
                yield draft
                files = {file.name: _fingerprint(file) for file in sorted(draft.folder.iterdir())}
                marker = self.stamp() | draft.result | {"files": files}
                (draft.folder / MARKER).write_bytes(_sealed(key, marker))
                if files:  # an entry without any has figures, and nothing of the user's text
                    restrict(home, self.allowed)
                if self.cache:
                    self.cache.expect(sum(file["size"] for file in files.values() if file))
                for name in [*files, MARKER]:
                    if self.cache:
                        self.fs.put_file(str(draft.folder / name), f"{self.root}/{key}/{name}")
                    if not self.cache or name != MARKER:
                        (draft.folder / name).replace(home / name)
        for other in home.glob(f"{_drafts()}*"):  # left by a worker that was killed
            if not psutil.pid_exists(int(other.name.removeprefix(_drafts()).split("-")[0])):
                shutil.rmtree(other, ignore_errors=True)

    def put(self, key: str, result: Result) -> None:
        """Write an entry that has no payload."""
        with self.writing(key) as draft:
            draft.result = result

    def entries(self, kind: str) -> list[str]:
        """The keys of one kind, also of half-written entries. The user's own files are not listed,
        since the store may lie in a folder that had a `checkpoints/` before.
        """
        keys = set()
        for file in self.fs.find(f"{self.root}/{kind}"):
            name, _, last = file.partition(f"{self.root}/{kind}/")[2].rpartition("/")
            name, is_draft, _ = name.partition("/.draft-")
            if _NAME.fullmatch(name) and (is_draft or last == MARKER):
                with suppress(StoreError):  # a `result.json` that we did not write
                    if is_draft or self._marker(f"{kind}/{name}"):
                        keys.add(f"{kind}/{name}")
        return sorted(keys)

    def remove(self, key: str) -> None:
        """Remove an entry. Its marker goes first, so that no half entry is ever seen."""
        for file in sorted(self.fs.find(f"{self.root}/{key}"), key=lambda f: MARKER not in f):
            with suppress(FileNotFoundError):
                self.fs.rm_file(file)
        shutil.rmtree(self._home(key), ignore_errors=True)

    def remove_file(self, key: str, name: str) -> None:
        """Remove a file that the entry's marker no longer lists."""
        with suppress(FileNotFoundError):
            self.fs.rm_file(f"{self.root}/{key}/{name}")
        (self._home(key) / name).unlink(missing_ok=True)

    def size(self) -> int:
        """The size of the store in bytes."""
        return sum(file["size"] for file in self.fs.find(self.root, detail=True).values())

    def _home(self, key: str) -> Path:
        return self.cache.lease(digest([self.uri, key])) if self.cache else Path(self.root, key)

    def _fetch(self, cache: Cache, name: str, file: Path, expected: Result) -> None:
        """Download a file once, however many workers of this machine want it at the same moment."""
        with self._naming_a_full_disk(), FileLock(file.with_name(".lock")):
            if _fingerprint(file) != expected:
                cache.expect(expected["size"])
                with suppress(FileNotFoundError):  # which the caller reports as damage
                    self.fs.get_file(f"{self.root}/{name}", str(part := file.with_name(".part")))
                    part.replace(file)

    @contextmanager
    def _naming_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_full_disk(error):
                raise
            folder, remedy = self.uri, "Free some of it, as `clean` does"
            if self.cache:
                folder, remedy = str(self.cache.root), f"Delete that folder, lower {LIMIT} there"
            raise MachineError(
                f"The disk of {folder} on {socket.gethostname()} is full. {remedy}, and run again."
            ) from error

    def _damaged(self, key: str, name: str) -> StoreError:
        return StoreError(
            f"{self.uri}/{key}/{name} is damaged. "
            f"Delete {self.uri}/{key} and run the sweep again to recompute it."
        )


def is_full_disk(error: Exception) -> bool:
    """Whether the disk is full. It goes by the text, since safetensors and pyarrow wrap errors.

    NumPy says only how many values were "requested and" how many written.
    """
    signs = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), " requested and "
    return any(sign in str(error) for sign in signs)


def _sealed(key: str, result: Result) -> bytes:
    """The bytes of a marker, with its checksum.

    The checksum covers the key too, so another entry's marker does not pass.
    """
    checksum = zlib.crc32(json.dumps([key, result]).encode())
    return json.dumps({"sealed": True, **result, "checksum": checksum}).encode()


def _drafts() -> str:
    """How the names of this machine's drafts begin."""
    return f".draft-{digest(socket.gethostname())[:8]}-"


def _fingerprint(file: Path) -> Result | None:
    if not file.exists():
        return None
    return {"size": file.stat().st_size, "crc32": int.from_bytes(hashes.once(hashes.crc32, file))}
