"""The file of an exported probe: its tensors, and a header that says how to use them.

Every later release must open format 1, so no field here may change its name or its meaning.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from sweeper.errors import BadInput
from trainables.data.files.dialogs import Context
from trainables.data.labels import Kind
from trainables.jobs import Dtype, Precision
from trainables.models.checkpoint.files import Part

FORMAT = 1
KEY = "sweeper_probe"  # of the header, in the file's metadata
MOMENTS, WEIGHTS = "moments", "probe."  # the name of one tensor, and the start of the others'


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ModelFields(_Fields):
    """The first are the keys of a model in a space."""

    path: str
    revision: str | None
    base: str | None
    tokenizer: str | None
    dtype: Dtype
    trust_remote_code: bool
    separator: str | None
    format: Literal["auto", "plain", "chat"]
    positions: int | None

    hashes: dict[Part, str]  # of each part's files
    layout: dict[str, str | None]  # what its family puts around the turns


class FeatureFields(_Fields):
    representation: str
    perturbation: str
    per_token: bool
    history: bool
    precision: Precision
    format_1: bool
    question: dict[str, Any] | None  # its `text` and its `answers`


class ReadingFields(_Fields):
    columns: dict[str, str]
    encoding: str
    context: Context | None
    has_history: bool
    has_roles: bool
    roles: dict[str, str]  # by the hash of a speaker's name


class Header(_Fields):
    format: int = FORMAT
    model: ModelFields
    features: FeatureFields
    reading: ReadingFields
    method: str
    settings: dict[str, Any]
    seed: int
    batch_size: int
    target: Kind
    classes: list[str]
    positive: str | None
    standardized_by: dict[Literal["centre", "spread"], float]  # for a number
    scale: float  # probabilities come from `scale * logits + bias`
    bias: list[float]
    threshold: float | None


def dumped(header: Header, tensors: Mapping[str, Tensor]) -> bytes:
    text = header.model_dump_json()
    return save(dict(tensors), {KEY: text, "checksum": _checksum(text, tensors)})


def is_export(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def read(path: Path) -> tuple[Header, dict[str, Tensor]]:
    again = "Copy or export it again."
    if not path.is_file():
        raise BadInput(f"{path} does not exist.")
    try:
        with safe_open(path, "pt") as file:
            if KEY not in (metadata := file.metadata() or {}):
                raise BadInput(f"{path} is no probe: `export` did not write it.")
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        if (version := json.loads(metadata[KEY])["format"]) > FORMAT:
            raise BadInput(
                f"{path} has format {version} and this release reads up to {FORMAT}. "
                "Upgrade sweeper."
            )
        if metadata.get("checksum") != _checksum(metadata[KEY], tensors):
            raise BadInput(f"{path} is damaged: it differs from its checksum. {again}")
        return Header.model_validate_json(metadata[KEY]), tensors
    except BadInput:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise BadInput(f"{path} is cut, damaged or no safetensors file. {again}") from error


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    content = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        content.update(name.encode() + tensors[name].double().numpy().tobytes())
    return content.hexdigest()
