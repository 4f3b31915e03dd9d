"""Hashing a model's files, and verifying that they are still those of its key."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from trainables.models.checkpoint_files import CheckpointError, Part, files_that_matter

Version = tuple[int, ...]


def identity_of(files: Iterable[Path]) -> str:
    """A SHA-256 of the files' own hashes, in order. Their names and places play no part."""
    return hashlib.sha256(b"".join(_sha256(file, _version(file)) for file in files)).hexdigest()


def is_hash(identity: str) -> bool:
    """Whether an identity is a SHA-256, and not a Hub revision, which has 40 digits."""
    return re.fullmatch("[0-9a-f]{64}", identity) is not None


@contextmanager
def verified(source: Path, identity: str, part: Part = "model") -> Iterator[None]:
    """Raise unless a checkpoint's folder, or an archive, has this identity from start to end."""
    changed = CheckpointError(
        f"{source} has changed since the check, so it no longer holds the model that this sweep's "
        "results are stored under. When nothing writes to it any more, run the sweep again."
    )
    before = _versions(source, part)
    try:
        if not before or (is_hash(identity) and identity_of(before) != identity):
            raise changed
        if not is_hash(identity):
            check_cached(before)
        yield
    except Exception as error:  # a file that is being rewritten can cause any error
        if error is not changed and _versions(source, part) != before:
            raise changed from error
        raise
    if _versions(source, part) != before:
        raise changed


def check_cached(files: Iterable[Path]) -> None:
    """Verify files in the Hub's cache, where each large one is a blob named by its SHA-256."""
    for file in files:
        blob = file.resolve()
        if is_hash(blob.name) and _sha256(file, _version(file)).hex() != blob.name:
            raise CheckpointError(
                f"The cached {file.name} is not what the Hub sent. "
                f"Delete {blob} and run the sweep again to download it."
            )


def _versions(source: Path, part: Part) -> dict[Path, Version]:
    """The version of each of the source's files, or nothing if any has vanished."""
    try:
        if not source.is_dir():
            return {source: _version(source)}
        return {source / name: _version(source / name) for name in files_that_matter(source, part)}
    except OSError:
        return {}


def _version(file: Path) -> Version:
    """A file's inode, size and times. It includes ctime, which a program cannot set back."""
    state = file.stat()
    return state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns


@lru_cache(maxsize=4096)
def _sha256(file: Path, version: Version) -> bytes:
    """A file's hash, computed once per version and process, however many jobs load the file."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()
