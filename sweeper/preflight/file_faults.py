"""What is wrong with a checkpoint's files as files, which needs neither torch nor transformers."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainables.models.checkpoint_files import (
    ENTRY_POINTS,
    TOKENIZERS,
    WEIGHTS,
    CheckpointError,
    damaged,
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


def faults_of(folder: Path, files: Sequence[str], *, with_weights: bool) -> list[str]:
    """`files` are the names of those that make up the checkpoint."""
    try:
        shards, unreadable = weight_files(folder) if with_weights else [], False
    except CheckpointError:  # the index, which is reported below
        shards, unreadable = [], True
    read = [name for name in files if name in shards or matches(name, *PARTS)]
    if fault := pointer_fault(folder, [n for n in files if n in read or not matches(n, *WEIGHTS)]):
        return [fault]
    faults = [fault for name in read for fault in _damage(folder / name)]
    if unreadable and not faults:
        faults.append(damaged("index of its shards", "it has no `weight_map`"))
    if with_weights and not shards and not unreadable:
        faults.append(
            f"has no weights: no file is named {' or '.join(ENTRY_POINTS)}\n"
            "Save the whole model there with `save_pretrained`."
        )
    if absent := [name for name in shards if name not in files]:
        faults.append(
            f"lacks shards that its index names: {', '.join(absent)}\n"
            f"Download or save the model again. A shard must be named {' or '.join(WEIGHTS)}"
        )
    if not has_tokenizer(files):
        faults.append(
            f"has no tokenizer: no file is named {' or '.join(TOKENIZERS)}\n"
            "Save the model's own tokenizer there with `save_pretrained`."
        )
    return faults


def has_tokenizer(files: Sequence[str]) -> bool:
    return any(matches(name, *TOKENIZERS) for name in files)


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
