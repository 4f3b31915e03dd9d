"""Which files make up a checkpoint, and whether they are whole. It imports no torch."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

Part = Literal["model", "adapter", "tokenizer"]  # each may lie in a folder of its own

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.py")
ADAPTER_CONFIG = "adapter_config.json"
TOKENIZERS = ("tokenizer.json", "vocab.*", "*.model")
TOKENIZER_SETTINGS = ("merges.txt", "tokenizer_config.json", "*_tokens*.json", "chat_template.*")
# Each part's kinds of weight file, in transformers' order of preference. A `*` allows for shards.
WEIGHTS: dict[Part, tuple[str, ...]] = {
    "model": ("model*.safetensors", "pytorch_model*.bin"),
    "adapter": ("adapter_model.safetensors", "adapter_model.bin"),
    "tokenizer": (),
}
LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class CheckpointError(Exception):
    """A model's files cannot be used as they are.

    Each argument is a fault. It continues a sentence about the model, and has its remedy on a line
    of its own.
    """

    def __str__(self) -> str:
        return "\nIt also ".join(self.args)


def first_line(error: Exception | str) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def failing(
    fault: str, remedy: str = "", reason: Callable[[Exception], str] = first_line
) -> Iterator[None]:
    """Turn any error into a `CheckpointError`. On a faulty file a library may raise anything."""
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:
        raise CheckpointError(f"{fault}: {reason(error)}\n{remedy}".strip()) from error


def reading(name: str) -> AbstractContextManager[None]:
    return failing(f"has a damaged {name}", "Download or save that file again.")


def matches(name: str, *patterns: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def files_that_matter(folder: Path, part: Part = "model") -> tuple[str, ...]:
    """The names of the files that a part's identity is a hash of, in that order."""
    names = sorted(file.name for file in folder.iterdir() if file.is_file())
    entry = (_entry_point(folder, part) or "").removesuffix(".index.json")
    weights = [kind for kind in WEIGHTS[part] if matches(entry, kind)] or WEIGHTS[part][:1]
    return tuple(name for name in names if matches(name, *SMALL_FILES, *weights))


def weight_files(folder: Path, part: Part = "model") -> list[str]:
    """The names of the files that weights would be read from. A shard may be absent."""
    entry = _entry_point(folder, part)
    if entry is None or not entry.endswith(".json"):
        return [entry] if entry else []
    check_file(folder / entry)
    with reading(entry):
        shards = json.loads((folder / entry).read_bytes())["weight_map"].values()
        return sorted(map(str, set(shards)))


def has_weights(folder: Path, part: Part) -> bool:
    names = weight_files(folder, part)
    return not WEIGHTS[part] or (bool(names) and all((folder / name).is_file() for name in names))


def has_tokenizer(folder: Path) -> bool:
    return any(matches(name, *TOKENIZERS) for name in files_that_matter(folder, "tokenizer"))


def check_weight_files(folder: Path, part: Part) -> None:
    if not (names := weight_files(folder, part)) and WEIGHTS[part]:
        raise CheckpointError(
            f"has no weights: no file is named {' or '.join(_entry_points(part))}\n"
            f"Save the whole {part} there with `save_pretrained`."
        )
    if absent := sorted(set(names) - set(files_that_matter(folder, part))):
        raise CheckpointError(
            f"lacks shards that its index names: {', '.join(absent)}\n"
            f"Download or save the model again. A shard must be named {' or '.join(WEIGHTS[part])}"
        )
    for name in names:
        check_file(folder / name)


def check_tokenizer_files(folder: Path) -> None:
    for name in files_that_matter(folder, "tokenizer"):
        if matches(name, *TOKENIZERS, *TOKENIZER_SETTINGS):
            check_file(folder / name)


def check_file(file: Path) -> None:
    """Name the faults that the libraries would report obscurely, or not at all."""
    with file.open("rb") as content:
        head = content.read(len(LFS_POINTER))
    if head == LFS_POINTER:
        raise CheckpointError(
            f"has a Git LFS pointer in place of {file.name}\nRun `git lfs pull` in {file.parent}"
        )
    with reading(file.name):
        if not head:
            raise ValueError("it is empty")
        if file.suffix == ".json":
            json.loads(file.read_bytes())


def _entry_points(part: Part) -> Iterator[str]:
    """The files that transformers looks for: the weights in one file, or an index of shards."""
    for kind in WEIGHTS[part]:
        yield kind.replace("*", "")
        if "*" in kind:
            yield kind.replace("*", "") + ".index.json"


def _entry_point(folder: Path, part: Part) -> str | None:
    return next((name for name in _entry_points(part) if (folder / name).is_file()), None)
