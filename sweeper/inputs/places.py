"""Finding the files of a model, an adapter or a tokenizer, in a folder or on the Hub.

A `CheckpointError` from here continues a sentence about what was looked for.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import huggingface_hub as hub
from huggingface_hub.errors import (
    GatedRepoError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from pydantic import BaseModel, Field

from sweeper.inputs import file_faults
from sweeper.inputs.pins import Pins
from trainables.models.checkpoint.checkpoint_files import (
    ADAPTER_CONFIG,
    PATTERNS,
    SMALL_FILES,
    CheckpointError,
    Part,
    files_that_matter,
    first_line,
    matches,
    weight_files,
)
from trainables.models.checkpoint.identity import folder_identity

SECONDS_TO_ANSWER = 5
SIGNS = ("config.json", ADAPTER_CONFIG, "tokenizer_config.json")  # any repository has one of these


class Files(BaseModel):
    path: str
    identity: str  # the Hub revision, or a hash of the folder's files
    on_hub: bool
    files: tuple[str, ...] = ()  # from the Hub, once they are downloaded
    pin: str = Field("", exclude=True)  # the name under which a Hub revision is to be kept


AnyFiles = TypeVar("AnyFiles", bound=Files)


class Place(NamedTuple):
    path: str
    folder: Path  # for the Hub, the one in its cache, which may have no weights yet
    pin: str = ""  # empty for a user's folder

    def files(self, part: Part, pins: Pins) -> Files:
        if not self.pin:
            with _failing("has no readable config.json and weights"):
                identity = folder_identity(self.folder, part)
            return Files(path=self.path, identity=identity, on_hub=False)
        name = _pin_name(self.pin, part)
        found = Files(path=self.path, identity=self.folder.name, on_hub=True, pin=name)
        if not PATTERNS[part]:  # it has no weights to wait for
            found.files = files_that_matter(self.folder, part)
        elif (pinned := pins.get(name, Files)) and pinned.identity == found.identity:
            found.files = pinned.files
        return found

    def settings(self, name: str) -> dict[str, Any]:
        """The content of config.json, or of an adapter's."""
        with _failing(f"has no readable {name}"):
            if pointer := file_faults.pointer_fault(self.folder, [name]):
                raise CheckpointError(pointer)
            found = json.loads((self.folder / name).read_bytes())
            if not isinstance(found, dict) or not isinstance(found.get("model_type", ""), str):
                raise ValueError("it is not the configuration of a model")
        return found


def locate(path: str, revision: str | None, pins: Pins) -> Place:
    """Find a folder or a Hub id.

    An absolute path is a folder; for a Hub id, everything but the weights is downloaded.
    """
    if Path(path).is_absolute():
        return Place(path, Path(path))
    pin = f"{path}@{revision or 'main'}"
    for part in PATTERNS:
        pinned = pins.get(_pin_name(pin, part), Files)
        if pinned and (small := [name for name in pinned.files if matches(name, *SMALL_FILES)]):
            with _failing("could not be downloaded"):  # they decide the keys of its results
                cached = [_cached(pinned, name) for name in small]
            return Place(path, cached[0].parent, pin)
    with _failing("is not a folder, and the Hub said"):
        try:
            return Place(path, _snapshot(path, commit_of(path, revision), *SMALL_FILES), pin)
        except Exception:  # with no answer from the Hub, a copy in its cache will do
            if kept := _kept(path, revision):
                return Place(path, kept, pin)
            raise


def fetched(source: AnyFiles, part: Part) -> AnyFiles:
    """`source` with the names of its files, after downloading them to the Hub's cache."""
    if not source.on_hub or source.files:
        return source
    with _failing("could not be downloaded"):
        folder = _kept(source.path, source.identity)
        for weights in PATTERNS[part]:
            if not (folder and has_weights(folder, part)):
                folder = _snapshot(source.path, source.identity, *SMALL_FILES, weights)
        assert folder
        return source.model_copy(update={"files": files_that_matter(folder, part)})


def files_of(checkpoint: Files, part: Part = "model") -> list[Path]:
    """The local paths of a fetched part's files. No request is made while the cache has them."""
    if not checkpoint.on_hub:
        folder = Path(checkpoint.path)
        return [folder / name for name in files_that_matter(folder, part)]
    with _failing("could not be downloaded"):
        return [_cached(checkpoint, name) for name in checkpoint.files]


def folder_of(source: Files) -> Path:
    """The local folder of a located part. For a Hub id it is in the cache; no request is made."""
    return (source.on_hub and _kept(source.path, source.identity)) or Path(source.path)


def _kept(path: str, revision: str | None) -> Path | None:
    """The revision's folder in the Hub's cache, if it has one."""
    cached = (hub.try_to_load_from_cache(path, name, revision=revision) for name in SIGNS)
    return next((Path(file).parent for file in cached if isinstance(file, str)), None)


def has_weights(folder: Path, part: Part) -> bool:
    with suppress(CheckpointError):  # a damaged index, which the check goes on to report
        names = weight_files(folder, part)
        is_whole = bool(names) and all((folder / name).is_file() for name in names)
        return is_whole or not PATTERNS[part]
    return True


def commit_of(path: str, revision: str | None, kind: str = "model") -> str:
    """The commit that a revision names on the Hub. The cache keeps it, for when the Hub is gone."""
    # `resolve_revision` would wait for a silent Hub without a limit.
    hub.repo_info(path, repo_type=kind, revision=revision, timeout=SECONDS_TO_ANSWER)
    return hub.resolve_revision(path, repo_type=kind, revision=revision).resolved


def _snapshot(path: str, revision: str | None, *patterns: str) -> Path:
    return Path(
        hub.snapshot_download(
            path,
            revision=revision,
            allow_patterns=list(patterns),
            ignore_patterns=["*/*"],
        )
    )


def _cached(source: Files, name: str) -> Path:
    return Path(hub.hf_hub_download(source.path, name, revision=source.identity))


def _pin_name(pin: str, part: Part) -> str:
    return pin if part == "model" else f"{pin} ({part})"


@contextmanager
def _failing(fault: str) -> Iterator[None]:
    """Turn any error into a `CheckpointError`: the Hub client's own, httpx's or the system's."""
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:
        raise CheckpointError(f"{fault}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    """A readable reason, since the first line of a Hub error has only a status and a request id."""
    match error:
        case GatedRepoError():
            return (
                "it is gated. Accept its licence on its page at huggingface.co, and log in with "
                "`hf auth login` or by setting HF_TOKEN"
            )
        case RepositoryNotFoundError():
            return (
                "it does not exist. Check the spelling, or if it is private, log in with "
                "`hf auth login`"
            )
        case RevisionNotFoundError():
            return "it has no such `revision`"
    return first_line(error)
