"""What a model's entry names: a checkpoint, and the adapter and tokenizer that go with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from sweeper.inputs import file_faults
from sweeper.inputs.pins import Pins
from sweeper.inputs.places import Files, Place, locate
from sweeper.space.schema import ModelSpec
from trainables.models.checkpoint.checkpoint_files import (
    ADAPTER_CONFIG,
    CheckpointError,
    Part,
    weight_files,
)

Folders = dict[Part, Path]


class Counts(BaseModel):
    """The sizes of a network that decide how much memory its jobs take."""

    weights: int
    blocks: tuple[int, ...]  # the weights of each block that a decoder probe may copy
    width: int
    widest: int  # the most outputs that a linear layer has, apart from the output layer
    words: int
    linear_sides: int  # the inputs and outputs of those layers; LoRA has `rank` weights for each


class Checkpoint(Files):
    """A model's files and configuration. For an adapter, `path` and `identity` are its base's."""

    config: dict[str, Any]
    corrections: tuple[str, ...] = ()  # see `trainables.jobs.Pretrained`
    adapter: Files | None = None
    tokenizer: Files | None = None  # in place of its own
    counts: Counts | None = None
    writes: bool = Field(False, exclude=True)  # whether this sweep uses its output layer
    lacks: str = Field("", exclude=True)  # the parts that a dry run found missing

    @property
    def parts(self) -> dict[Part, Files]:
        found: dict[Part, Files | None] = {
            "model": self,
            "adapter": self.adapter,
            "tokenizer": self.tokenizer,
        }
        return {part: files for part, files in found.items() if files}

    @property
    def identities(self) -> dict[Part, str]:
        return {part: files.identity for part, files in self.parts.items()}


def find(model: ModelSpec, pins: Pins) -> tuple[Checkpoint, Folders]:
    """The model's checkpoint, and the folder of each of its parts.

    The message of a `CheckpointError` continues a sentence about the model.
    """
    named = locate(str(model.path), model.revision, pins)
    places: dict[Part, Place] = {"model": named}
    if _holds(named, ADAPTER_CONFIG):
        places = {"model": _base_of(named, model, pins), "adapter": named}
        has_its_own = file_faults.has_tokenizer(named.folder)
        if has_its_own and places["model"] != named:
            places["tokenizer"] = named
    elif model.base:
        raise CheckpointError(f"has a `base`, but is not an adapter: it has no {ADAPTER_CONFIG}")
    if model.tokenizer:
        with _concerning(f"has a `tokenizer`, {model.tokenizer}, that", "Correct that key."):
            places["tokenizer"] = locate(model.tokenizer, None, pins)
            if not places["tokenizer"].folder.is_dir():
                raise CheckpointError("is not a folder")
    files = {part: place.files(part, pins) for part, place in places.items()}
    config = places["model"].settings("config.json")
    found = Checkpoint.model_validate({**dict(files.pop("model")), **files, "config": config})
    return found, {part: place.folder for part, place in places.items()}


def _base_of(adapter: Place, model: ModelSpec, pins: Pins) -> Place:
    """An adapter's base: the key `base`, else a model in its folder, else the one it names."""
    settings = adapter.settings(ADAPTER_CONFIG)
    remedy = f"Name its base model with --set models.{model.name}.base=ID_OR_FOLDER"
    path, revision = model.base, None
    if not path and not adapter.pin and weight_files(adapter.folder):
        return adapter
    if not path:
        path, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if not path or not isinstance(path, str):
        raise CheckpointError(f"is an adapter that names no base model\n{remedy}")
    with _concerning(f"is an adapter whose base model, {path},", remedy):
        base = locate(str(Path(path).resolve()) if Path(path).is_dir() else path, revision, pins)
        base.settings("config.json")
        if base != adapter and _holds(base, ADAPTER_CONFIG):
            raise CheckpointError("has an adapter of its own")
    return base


def _holds(place: Place, name: str) -> bool:
    try:
        return (place.folder / name).is_file()
    except OSError as error:
        raise CheckpointError(f"has no readable config.json and weights: {error}") from error


@contextmanager
def _concerning(subject: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (CheckpointError, OSError) as error:
        raise CheckpointError(f"{subject} {error}\n{remedy}") from error
