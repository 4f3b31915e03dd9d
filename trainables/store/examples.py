"""Splits in the store: one Parquet file each, named by its content.

A row lists only the messages that it adds to those it shares with the row before, so a dialog whose
every turn is an example is stored once.
"""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from os.path import commonprefix
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.records import Dialog, Example, Message, alternates, dialog_of, turns_of
from trainables.jobs import digest
from trainables.store.entries import MachineError, Store, StoreError

FILE = "examples.parquet"
SCHEMA = pa.schema(
    {
        "shared": pa.int32(),
        "added": pa.list_(pa.list_(pa.string())),
        "label": pa.string(),
        "seen": pa.bool_(),
    }
)
ROWS_AT_ONCE = 10_000


def write(store: Store, examples: Sequence[Example], seen: Sequence[bool]) -> str:
    """Store a split and return its key. `seen` marks the examples that also occur in training."""
    content = hashlib.sha256()
    for example, repeated in zip(examples, seen, strict=True):
        content.update(json.dumps([_shortest(example.dialog), example.label, repeated]).encode())
    key = f"examples/{content.hexdigest()[:24]}"
    if not keep_if_whole(store, key):
        rows = _rows(examples, seen)
        with store.writing(key) as draft, pq.ParquetWriter(draft.folder / FILE, SCHEMA) as file:
            while part := list(islice(rows, ROWS_AT_ONCE)):
                file.write_table(pa.Table.from_pylist(part, SCHEMA))
    return key


def _shortest(dialog: Dialog) -> Sequence[Sequence[str]]:
    """A dialog without what goes without saying. Keys rest on this form, so it must not change."""
    if alternates(dialog):
        return turns_of(dialog)
    return [message if message.extra else message[:2] for message in dialog]


def _rows(examples: Sequence[Example], seen: Sequence[bool]) -> Iterator[dict[str, Any]]:
    rows = continuations(example.dialog for example in examples)
    for row, example, repeated in zip(rows, examples, seen, strict=True):
        yield row | {"label": example.label, "seen": repeated}


def continuations(dialogs: Iterable[Dialog]) -> Iterator[dict[str, Any]]:
    """Each dialog as the number of messages that it shares with the one before, and the others."""
    before: Any = ()
    for dialog in dialogs:
        goes_on = dialog[: len(before)] == before
        shared = len(before if goes_on else commonprefix([before, dialog]))  # noqa: RUF071
        yield {"shared": shared, "added": dialog[shared:]}
        before = dialog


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


def dialogs(store: Store, key: str) -> Iterator[Dialog]:
    """Each example's dialog, read a part at a time."""
    return expanded(_read(store, key))


def expanded(rows: Iterable[dict[str, Any]]) -> Iterator[Dialog]:
    dialog: Dialog = ()
    for row in rows:
        if "added" in row:
            added = (Message(sys.intern(role), *rest) for role, *rest in row["added"])
            dialog = dialog[: row["shared"]] + tuple(added)
        elif row.get("messages"):  # format 1 has whole dialogs, in one of two columns
            dialog = tuple(Message(*message) for message in row["messages"])
        else:
            dialog = dialog_of(row["turns"])
        yield dialog


def read(store: Store, key: str, numbers: str | None = None) -> list[Example]:
    """A whole split. With the entry of its dialogs' `numbers`, those are the examples' groups."""
    groups = map(str, dialog_numbers(store, numbers)) if numbers else repeat("")
    return list(map(Example, dialogs(store, key), labels(store, key), groups))


def labels(store: Store, key: str) -> list[str]:
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        parts = file.iter_batches(ROWS_AT_ONCE, columns=["label"])
        return [sys.intern(label) for part in parts for label in part.column(0).to_pylist()]


def seen(store: Store, key: str) -> list[bool]:
    return _column(store, key, "seen")


def dialog_numbers(store: Store, key: str) -> list[int]:
    """The numbers that `write_dialogs` stored under `key`."""
    return _column(store, key, "dialog")


def _read(store: Store, key: str) -> Iterator[dict[str, Any]]:
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        for part in file.iter_batches(ROWS_AT_ONCE):
            yield from part.to_pylist()


def _column(store: Store, key: str, name: str) -> list[Any]:
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        return file.read([name]).column(name).to_pylist()
