"""The hashes of files, by which inputs are named and downloads are verified."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def sha256(file: Path) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def combined(hashes: Iterable[bytes]) -> str:
    """One hash for several files, in order. Their names and places play no part."""
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def git_id(file: Path, algorithm: str = "sha1") -> str:
    """The hash by which git names a file's content."""
    start = hashlib.new(algorithm, b"blob %d\0" % file.stat().st_size, usedforsecurity=False)
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: start).hexdigest()
