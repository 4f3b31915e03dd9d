"""Which files of a folder make up a checkpoint. It imports no torch: the check reads it first."""

import json
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

Part = Literal["model", "adapter", "tokenizer"]  # each may lie in a folder of its own

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.py")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
TOKENIZERS = ("tokenizer.json", "vocab.*", "*.model")
# The files that transformers looks for, in its order.
ENTRY_POINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# For each part, the kinds of weight file that it may have.
PATTERNS: dict[Part, tuple[str, ...]] = {
    "model": WEIGHTS,
    "adapter": ADAPTER_WEIGHTS,
    "tokenizer": (),
}


class CheckpointError(Exception):
    """A model's files cannot be used as they are. The message has the reason and the remedy."""


def matches(name: str, *patterns: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def files_that_matter(folder: Path, part: Part = "model") -> tuple[str, ...]:
    """The names of the files that a part's identity is a hash of, in that order."""
    names = sorted(file.name for file in folder.iterdir() if file.is_file())
    entry = (_entry_point(folder, part) or "").removesuffix(".index.json")
    weights = [kind for kind in PATTERNS[part] if matches(entry, kind)] or PATTERNS[part][:1]
    return tuple(name for name in names if matches(name, *SMALL_FILES, *weights))


def _entry_point(folder: Path, part: Part) -> str | None:
    names = ENTRY_POINTS if part == "model" else PATTERNS[part]
    return next((name for name in names if (folder / name).is_file()), None)


def weight_files(folder: Path, part: Part = "model") -> list[str]:
    """The names of the files that weights would be read from. A shard may be absent."""
    entry = _entry_point(folder, part)
    if entry is None or not entry.endswith(".json"):
        return [entry] if entry else []
    try:
        return sorted(
            map(str, set(json.loads((folder / entry).read_bytes())["weight_map"].values()))
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise CheckpointError(damaged(entry, error)) from error


def damaged(name: str, reason: Exception | str) -> str:
    return f"has a damaged {name}: {first_line(reason)}\nDownload or save that file again."


def first_line(error: Exception | str) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
