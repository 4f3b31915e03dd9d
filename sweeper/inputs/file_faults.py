"""Checks of a checkpoint's files that need neither torch nor transformers."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from trainables.models.checkpoint.checkpoint_files import (
    ADAPTER_WEIGHTS,
    ENTRY_POINTS,
    TOKENIZERS,
    WEIGHTS,
    CheckpointError,
    Part,
    damaged,
    files_that_matter,
    matches,
    weight_files,
)

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# Beside its weights and its configuration, transformers reads these.
PARTS = (
    *TOKENIZERS,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "*.index.json",
)


def pointer_fault(folder: Path, names: Sequence[str]) -> str | None:
    pointers = [name for name in names if _head_of(folder / name) == LFS_POINTER]
    if not pointers:
        return None
    return (
        f"has Git LFS pointers in place of files: {', '.join(pointers)}\n"
        f"Run `git lfs pull` in {folder}"
    )


def faults_of(folders: Mapping[Part, Path], at_hand: Collection[str], name: str) -> Iterator[str]:
    """The faults in the files of the model that the space calls `name`.

    `at_hand` says which of `weights` and `tokenizer` are there to check.
    """
    found: list[str] = []
    for part, folder in folders.items():
        with_weights = "weights" in at_hand and part != "tokenizer"
        found += _faults_in(folder, part, with_weights=with_weights)
    yield from dict.fromkeys(found)
    folder = folders.get("tokenizer", folders["model"])
    if "tokenizer" in at_hand and not has_tokenizer(folder):
        # A trainer saves its checkpoints in subfolders, and often the tokenizer only above them.
        is_above = any(any(folder.parent.glob(pattern)) for pattern in TOKENIZERS)
        yield (
            f"has no tokenizer: no file in {folder} is named {' or '.join(TOKENIZERS)}\n"
            "Save the model's own tokenizer there with `save_pretrained`, or name it with "
            f"--set models.{name}.tokenizer={folder.parent if is_above else 'ID_OR_FOLDER'}"
        )


def _faults_in(folder: Path, part: Part, *, with_weights: bool) -> list[str]:
    files = files_that_matter(folder, part)
    try:
        shards, unreadable = weight_files(folder, part) if with_weights else [], False
    except CheckpointError:  # the index, which is reported below
        shards, unreadable = [], True
    read = [name for name in files if name in shards or matches(name, *PARTS)]
    small = [name for name in files if not matches(name, *WEIGHTS, *ADAPTER_WEIGHTS)]
    if fault := pointer_fault(folder, [name for name in files if name in (*read, *small)]):
        return [fault]
    faults = [fault for name in read for fault in _damage(folder / name)]
    if unreadable and not faults:
        faults.append(damaged("index of its shards", "it has no `weight_map`"))
    if with_weights and not shards and not unreadable:
        names, what = (ENTRY_POINTS, "whole model") if part == "model" else (ADAPTER_WEIGHTS, part)
        faults.append(
            f"has no weights: no file is named {' or '.join(names)}\n"
            f"Save the {what} there with `save_pretrained`."
        )
    if absent := [name for name in shards if name not in files]:
        faults.append(
            f"lacks shards that its index names: {', '.join(absent)}\n"
            f"Download or save the model again. A shard must be named {' or '.join(WEIGHTS)}"
        )
    return faults


def has_tokenizer(folder: Path) -> bool:
    return any(matches(name, *TOKENIZERS) for name in files_that_matter(folder, "tokenizer"))


def _head_of(file: Path) -> bytes:
    with file.open("rb") as content:
        return content.read(len(LFS_POINTER))


def _damage(file: Path) -> Iterator[str]:
    if not _head_of(file):
        yield damaged(file.name, "it is empty")
    elif file.suffix == ".json":
        try:
            json.loads(file.read_bytes())
        except ValueError as error:
            yield damaged(file.name, error)
