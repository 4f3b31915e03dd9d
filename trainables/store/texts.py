"""A task's distinct dialogs, in chunks that follow from those dialogs alone.

An encoding is keyed by its chunk. The same dialogs therefore never reach a model again, whatever
their order, their labels and their splits.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from trainables.data.records import SPLITS, Dialog
from trainables.jobs import Data, Texts
from trainables.store import examples
from trainables.store.entries import Store

FILE = "places.npz"
# Workers share a small task, and a large one has chunks that fill a GPU's batches.
CHUNKS, FEWEST_CHARACTERS, MOST_CHARACTERS = 16, 40_000, 1_000_000


def index(store: Store, task: Data) -> Texts:
    """The task's chunks. The first call stores where each example lies in them."""
    key = Texts(task=task).key
    if not examples.keep_if_whole(store, key):
        splits = {split: list(examples.dialogs(store, getattr(task, split))) for split in SPLITS}
        chunks = list(_chunks(set(chain(*splits.values()))))
        places = {
            dialog: (number, row)
            for number, chunk in enumerate(chunks)
            for row, dialog in enumerate(chunk)
        }
        with store.writing(key) as draft:
            arrays = {split: [places[dialog] for dialog in part] for split, part in splits.items()}
            np.savez(draft.folder / FILE, allow_pickle=False, **arrays)
            draft.result["chunks"] = list(map(_hash, chunks))
    return Texts(task=task, chunks=(store.result(key) or {})["chunks"])


def places(store: Store, texts: Texts, split: str) -> np.ndarray:
    """[examples, 2]: the number of each example's chunk, and its row there."""
    with np.load(store.folder(texts.key) / FILE) as arrays:
        return arrays[split]


def dialogs_of(store: Store, texts: Texts, chunks: Collection[str]) -> dict[str, list[Dialog]]:
    """The dialogs of some chunks, each in the order of its rows."""
    rows: dict[str, dict[int, Dialog]] = {chunk: {} for chunk in chunks}
    for split in SPLITS:
        dialogs = examples.dialogs(store, getattr(texts.task, split))
        for dialog, (number, row) in zip(
            dialogs, places(store, texts, split).tolist(), strict=True
        ):
            if texts.chunks[number] in rows:
                rows[texts.chunks[number]][row] = dialog
    return {chunk: [own[row] for row in sorted(own)] for chunk, own in rows.items()}


def _chunks(dialogs: Collection[Dialog]) -> Iterator[list[Dialog]]:
    """Dialogs of like length lie together, for little padding, and each lies with its prefixes."""
    size = sum(map(_characters, dialogs)) / CHUNKS
    size = min(max(size, FEWEST_CHARACTERS), MOST_CHARACTERS)
    chunk, filled = list[Dialog](), 0
    for family in sorted(_with_prefixes(dialogs), key=lambda own: _characters(own[-1])):
        if filled >= size:
            yield chunk
            chunk, filled = [], 0
        chunk += family
        filled += sum(map(_characters, family))
    yield chunk


def _with_prefixes(dialogs: Iterable[Dialog]) -> list[list[Dialog]]:
    """Runs of dialogs in which each continues the one before. A causal model reads a run once."""
    runs: list[list[Dialog]] = []
    for dialog in sorted(dialogs):
        if runs and dialog[: len(runs[-1][-1])] == runs[-1][-1]:
            runs[-1].append(dialog)
        else:
            runs.append([dialog])
    return runs


def _characters(dialog: Dialog) -> int:
    return sum(len(message.content) for message in dialog)


def _hash(dialogs: Iterable[Dialog]) -> str:
    content = hashlib.sha256()
    for dialog in dialogs:
        content.update(json.dumps(dialog).encode())
    return content.hexdigest()[:24]
