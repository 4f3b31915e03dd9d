"""Splits in the store: one Parquet file each, named by its content."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.records import Chat, Example, Message
from trainables.jobs import digest
from trainables.store.entries import MachineError, Store, StoreError

FILE = "examples.parquet"
SCHEMA = pa.schema({"turns": pa.list_(pa.string()), "label": pa.string(), "seen": pa.bool_()})
# A further column, only in a split that has a `Chat`, and null for its other examples.
MESSAGES = pa.field("messages", pa.list_(pa.list_(pa.string())))
ROWS_AT_ONCE = 10_000


def write(store: Store, examples: Sequence[Example], seen: Sequence[bool]) -> str:
    """Store a split and return its key. `seen` marks the examples that also occur in training."""
    content = hashlib.sha256()
    for example, repeated in zip(examples, seen, strict=True):
        said = _messages(example) or example.turns
        content.update(json.dumps([said, example.label, repeated]).encode())
    key = f"examples/{content.hexdigest()[:24]}"
    if not keep_if_whole(store, key):
        schema = SCHEMA.append(MESSAGES) if any(map(_messages, examples)) else SCHEMA
        with store.writing(key) as draft, pq.ParquetWriter(draft.folder / FILE, schema) as file:
            for start in range(0, len(examples), ROWS_AT_ONCE):
                part = slice(start, start + ROWS_AT_ONCE)
                turns = [example.turns for example in examples[part]]
                labels = [example.label for example in examples[part]]
                columns = [turns, labels, seen[part], list(map(_messages, examples[part]))]
                file.write_table(pa.table(columns[: len(schema)], schema=schema))
    return key


def _messages(example: Example) -> tuple[Message, ...] | None:
    return example.turns.messages if isinstance(example.turns, Chat) else None


def write_dialogs(store: Store, numbers: Sequence[int]) -> str:
    """Store the number of each example's dialog, and return the key.

    It is an entry of its own, so that a split and its jobs have the same keys with or without it.
    """
    key = f"dialogs/{digest(numbers)}"
    if not keep_if_whole(store, key):
        with store.writing(key) as draft:
            pq.write_table(pa.table({"dialog": numbers}), draft.folder / FILE)
    return key


def keep_if_whole(store: Store, key: str) -> bool:
    """Whether an entry is there and undamaged. A damaged one is removed, to be written anew."""
    try:
        if store.result(key) is None:
            return False
        store.folder(key)
    except MachineError:
        raise
    except StoreError:
        store.remove(key)
        return False
    return True


def column(store: Store, key: str, name: str) -> Iterator[Any]:
    """The `turns`, `label`, `seen` or `dialog` of each example, read a part at a time."""
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        for part in file.iter_batches(ROWS_AT_ONCE, columns=[name]):
            yield from part.column(name).to_pylist()


def dialogs(store: Store, key: str) -> Iterator[Sequence[str]]:
    """The turns of each example, with their speakers where those were stored."""
    turns = column(store, key, "turns")
    if MESSAGES.name not in pq.read_schema(store.folder(key) / FILE).names:
        return turns
    pairs = zip(turns, column(store, key, MESSAGES.name), strict=True)
    return (Chat.of(map(Message._make, said)) if said else plain for plain, said in pairs)
