"""Finding and hashing a model's files, and verifying that they are still those of its key."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants
from huggingface_hub.file_download import repo_folder_name

from trainables import hashes
from trainables.models.checkpoint.files import CheckpointError, Part, files_that_matter


def folder_of(path: str, identity: str, *, on_hub: bool) -> Path:
    """A user's folder, or that of a commit in the Hub's cache. No request is made."""
    if not on_hub:
        return Path(path)
    repository = repo_folder_name(repo_id=path, repo_type="model")
    return Path(constants.HF_HUB_CACHE, repository, "snapshots", identity)


def files_of(source: Path, part: Part = "model") -> list[Path]:
    """The files of a checkpoint's folder, or the archive of word vectors that `source` is."""
    return [source] if source.is_file() else [source / n for n in files_that_matter(source, part)]


def identity_of(files: Iterable[Path]) -> str:
    return hashes.combined(hashes.once(hashes.sha256, file) for file in files)


def folder_identity(folder: Path, part: Part = "model") -> str:
    return identity_of(files_of(folder, part))


@contextmanager
def verified(source: Path, identity: str, part: Part = "model") -> Iterator[None]:
    """Raise unless a checkpoint's folder, or an archive, has this identity from start to end."""
    before = _versions(source, part)
    try:
        if before and source.parts[-2:] == ("snapshots", identity):  # a commit, in the Hub's cache
            _check_cached(before)
        elif not before or identity_of(before) != identity:
            raise _changed(source)
        yield
    except Exception as error:  # a file that is being rewritten can cause any error
        if _versions(source, part) != before:
            raise _changed(source) from error
        raise
    if _versions(source, part) != before:
        raise _changed(source)


def _changed(source: Path) -> CheckpointError:
    return CheckpointError(
        f"{source} has changed since the check, so it no longer holds the model that this sweep's "
        "results are stored under. When nothing writes to it any more, run the sweep again."
    )


def _check_cached(files: Iterable[Path]) -> None:
    """Verify the large files of a snapshot, each of which links to a blob named by its SHA-256.

    Only the first link counts: the blob may be a link itself, to a file named by its Xet hash.
    """
    for file in filter(Path.is_symlink, files):
        name = file.readlink().name
        if len(name) != 64 or name == hashes.once(hashes.sha256, file).hex():
            continue
        if name != hashes.git_id(file, "sha256"):  # a small file, where commits have 64 digits
            raise CheckpointError(
                f"The cached {file.name} is not what the Hub sent. "
                f"Delete {file.resolve()} and run the sweep again to download it."
            )


def _versions(source: Path, part: Part) -> dict[Path, hashes.Version]:
    """The version of each of the source's files, or nothing if any has vanished."""
    try:
        return {file: hashes.version(file) for file in files_of(source, part)}
    except OSError:
        return {}
