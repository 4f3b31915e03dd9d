"""The hashes of files, by which inputs are named and downloads are verified."""

import hashlib
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from trainables import machine

LARGE = 2**28  # bytes; the hash of such a file is kept on disk, for other processes

Version = tuple[int, ...]


def sha256(file: Path) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def crc32(file: Path) -> bytes:
    checksum = 0
    with file.open("rb") as content:
        for block in iter(partial(content.read, 2**22), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum.to_bytes(4)


def version(file: Path) -> Version:
    """A file's inode, size and times. It includes ctime, which a program cannot set back."""
    state = file.stat()
    return state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns


def once(hash_of: Callable[[Path], bytes], file: Path) -> bytes:
    """A file's hash, computed once for each version of the file."""
    return _once(hash_of, file, version(file))


@lru_cache(maxsize=4096)
def _once(hash_of: Callable[[Path], bytes], file: Path, known: Version) -> bytes:
    if known[1] < LARGE:
        return hash_of(file)
    name = hashlib.sha256(repr((hash_of.__name__, file.resolve(), known)).encode()).hexdigest()
    kept = machine.cache("hashes") / name
    with suppress(OSError):  # a link's target is written whole or not at all
        return bytes.fromhex(kept.readlink().name)
    found = hash_of(file)
    with suppress(OSError):  # the cache may be read-only, or another process was faster
        if version(file) == known:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.symlink_to(found.hex())
    return found


def combined(hashes: Iterable[bytes]) -> str:
    """One hash for several files, in order. Their names and places play no part."""
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def git_id(file: Path, algorithm: str = "sha1") -> str:
    """The hash by which git names a file's content."""
    start = hashlib.new(algorithm, b"blob %d\0" % file.stat().st_size, usedforsecurity=False)
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: start).hexdigest()
