"""A long encoding in shares, which several workers compute and one then joins.

A share is a set of whole batches, so its features are those that one worker alone would compute.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainables.jobs import Encode, digest
from trainables.store import features
from trainables.store.entries import Result, Store

STAGE = "shares"


class Share(NamedTuple):
    number: int
    of: int

    def key(self, job: Encode) -> str:
        """The key of this share's entry, whose result holds the counts of each split in it."""
        return f"{STAGE}/{digest([job.key, *self])}"


def save_examples(folder: Path, split: str, examples: np.ndarray) -> None:
    np.save(folder / f"{split}-examples.npy", examples)


def join(job: Encode, count: int, split: str, folder: Path, store: Store) -> Result | None:
    """Write the split into `folder` and return its counts, if all of the shares are stored."""
    keys = [Share(number, count).key(job) for number in range(count)]
    found = [(store.result(key) or {}).get(split) for key in keys]
    if not found or not all(found):
        return None
    parts = [part for part in map(store.folder, keys) if (part / f"{split}.npy").exists()]
    _concatenate(parts, split, folder, pooled=job.pooled)
    return found[0]


def _concatenate(parts: Sequence[Path], split: str, folder: Path, *, pooled: bool) -> None:
    examples = [np.load(part / f"{split}-examples.npy") for part in parts]
    rows = [features.vectors(part, split) for part in parts]
    whole = features.create(folder, split, sum(map(len, rows)), rows[0].shape[1], rows[0].dtype)
    spans, start = np.empty((sum(map(len, examples)), 3), np.int64), 0
    for part, own, values in zip(parts, examples, rows, strict=True):
        if pooled:
            whole[own] = values
        else:
            whole[start : start + len(values)] = values
            spans[own] = np.load(part / f"{split}-spans.npy")
            spans[own, 0] += start
            start += len(values)
    if not pooled:
        features.save_spans(folder, split, spans)
