"""Hashing a model's files, and verifying that they are still those of its key."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from trainables.models.checkpoint.checkpoint_files import CheckpointError, Part, files_that_matter

Version = tuple[int, ...]


def identity_of(files: Iterable[Path]) -> str:
    """A SHA-256 of the files' own hashes, in order. Their names and places play no part."""
    return hashlib.sha256(b"".join(_sha256(file, _version(file)) for file in files)).hexdigest()


def folder_identity(folder: Path, part: Part = "model") -> str:
    return identity_of(folder / name for name in files_that_matter(folder, part))


def is_snapshot(folder: Path, identity: str) -> bool:
    """Whether the identity is a commit, and this is its folder in the Hub's cache."""
    return folder.parts[-2:] == ("snapshots", identity)


@contextmanager
def verified(source: Path, identity: str, part: Part = "model") -> Iterator[None]:
    """Raise unless a checkpoint's folder, or an archive, has this identity from start to end."""
    changed = CheckpointError(
        f"{source} has changed since the check, so it no longer holds the model that this sweep's "
        "results are stored under. When nothing writes to it any more, run the sweep again."
    )
    before = _versions(source, part)
    try:
        if before and is_snapshot(source, identity):
            check_cached(before)
        elif not before or identity_of(before) != identity:
            raise changed
        yield
    except Exception as error:  # a file that is being rewritten can cause any error
        if error is not changed and _versions(source, part) != before:
            raise changed from error
        raise
    if _versions(source, part) != before:
        raise changed


def check_cached(files: Iterable[Path]) -> None:
    """Verify the large files of a snapshot, each of which links to a blob named by its SHA-256.

    Only the first link counts: the blob may be a link itself, to a file named by its Xet hash.
    """
    for file in filter(Path.is_symlink, files):
        name = file.readlink().name
        if len(name) != 64 or name == _sha256(file, _version(file)).hex():
            continue
        if name != git_id(file, "sha256"):  # a small file, where commits have 64 digits
            raise CheckpointError(
                f"The cached {file.name} is not what the Hub sent. "
                f"Delete {file.resolve()} and run the sweep again to download it."
            )


def git_id(file: Path, algorithm: str) -> str:
    """The hash by which git names a file's content."""
    start = hashlib.new(algorithm, b"blob %d\0" % file.stat().st_size, usedforsecurity=False)
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: start).hexdigest()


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
