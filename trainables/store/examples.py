"""Splits in the store: one Parquet file each, named by its content.

A row lists only the messages that it adds to those it shares with the row before, so a dialog whose
every turn is an example is stored once.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from os.path import commonprefix
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.records import Dialog, Example, Message, dialog_of, turns_of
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
    if dialog == dialog_of(turns := turns_of(dialog)):
        return turns
    return [message if message.extra else message[:2] for message in dialog]


def _rows(examples: Sequence[Example], seen: Sequence[bool]) -> Iterator[dict[str, Any]]:
    before: Any = ()
    for example, repeated in zip(examples, seen, strict=True):
        shared = len(commonprefix([before, example.dialog]))  # noqa: RUF071 (they are no paths)
        added, before = example.dialog[shared:], example.dialog
        yield {"shared": shared, "added": added, "label": example.label, "seen": repeated}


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
    dialog: Dialog = ()
    for row in _read(store, key):
        if "added" in row:
            dialog = (*dialog[: row["shared"]], *map(Message._make, row["added"]))
        elif row.get("messages"):  # earlier releases stored whole dialogs, in one of two columns
            dialog = tuple(Message(*message) for message in row["messages"])
        else:
            dialog = dialog_of(row["turns"])
        yield dialog


def read(store: Store, key: str, numbers: str | None = None) -> list[Example]:
    """A whole split. With the entry of its dialogs' `numbers`, those are the examples' groups."""
    groups = map(str, dialog_numbers(store, numbers)) if numbers else repeat("")
    return list(map(Example, dialogs(store, key), labels(store, key), groups))


def labels(store: Store, key: str) -> list[str]:
    return _column(store, key, "label")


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
