"""A task's distinct dialogs, in chunks that follow from those dialogs alone.

An encoding is keyed by its chunk. The same dialogs therefore never reach a model again, whatever
their order, their labels and their splits.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.records import SPLITS, Dialog, runs_of
from trainables.jobs import Data, Texts
from trainables.store import examples
from trainables.store.entries import Store

FILE = "places.npz"
DIALOGS = "dialogs.parquet"  # a row group for each chunk, so that a worker reads only its own
SCHEMA = pa.schema([examples.SCHEMA.field(name) for name in ("shared", "added")])
# Workers share a small task, and a large one has chunks that fill a GPU's batches.
CHUNKS, FEWEST_CHARACTERS, MOST_CHARACTERS = 16, 40_000, 1_000_000


def index(store: Store, task: Data) -> Texts:
    """The task's chunks. The first call stores them, and where each example lies in them."""
    key = Texts(task=task).key
    if not examples.keep_if_whole(store, key):
        entries = {getattr(task, split) for split in SPLITS}
        splits = {entry: list(examples.dialogs(store, entry)) for entry in entries}
        chunks = list(_chunks(runs_of(dict.fromkeys(chain(*splits.values())))))
        sizes = list(map(len, chunks))
        every = np.column_stack([np.repeat(range(len(sizes)), sizes), [*chain(*map(range, sizes))]])
        numbers = {dialog: number for number, dialog in enumerate(chain(*chunks))}
        found = {entry: every[[numbers[d] for d in part]] for entry, part in splits.items()}
        with store.writing(key) as draft, pq.ParquetWriter(draft.folder / DIALOGS, SCHEMA) as file:
            arrays = {split: found[getattr(task, split)] for split in SPLITS}
            np.savez(draft.folder / FILE, allow_pickle=False, **arrays)
            draft.result["chunks"] = [_write(chunk, file) for chunk in chunks]
    return Texts(task=task, chunks=(store.result(key) or {})["chunks"])


def places(store: Store, texts: Texts, split: str) -> np.ndarray:
    """[examples, 2]: the number of each example's chunk, and its row there."""
    with np.load(store.folder(texts.key) / FILE) as arrays:
        return arrays[split]


def dialogs_of(store: Store, texts: Texts, chunks: Sequence[str]) -> Iterator[list[Dialog]]:
    """The dialogs of each of these chunks, in the order of its rows."""
    with pq.ParquetFile(store.folder(texts.key) / DIALOGS) as file:
        for chunk in chunks:
            rows = file.read_row_group(texts.chunks.index(chunk), use_threads=False).to_pylist()
            yield list(examples.expanded(rows))


def _chunks(runs: Sequence[list[Dialog]]) -> Iterator[list[Dialog]]:
    """Runs of like length lie together, for little padding. A causal model reads a run once."""
    lengths = [sum(len(message.content) for message in run[-1]) for run in runs]
    size = min(max(sum(lengths) / CHUNKS, FEWEST_CHARACTERS), MOST_CHARACTERS)
    chunk, filled = list[Dialog](), 0
    for number in sorted(range(len(runs)), key=lengths.__getitem__):
        if filled >= size:
            yield chunk
            chunk, filled = [], 0
        chunk += runs[number]
        filled += lengths[number]
    yield chunk


def _write(dialogs: Sequence[Dialog], file: pq.ParquetWriter) -> str:
    """Add a chunk to the file, and return its hash."""
    rows = list(examples.continuations(dialogs))
    file.write_table(pa.Table.from_pylist(rows, SCHEMA), row_group_size=len(rows))
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:24]
