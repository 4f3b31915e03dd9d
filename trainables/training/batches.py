"""Batches as arrays of indices, and padding."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

BATCHES_PER_POOL = 50


def _cut(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def in_order(count: int, size: int) -> list[np.ndarray]:
    return _cut(np.arange(count), size)


def at_random(count: int, size: int, random: np.random.Generator) -> list[np.ndarray]:
    return _cut(random.permutation(count), size)


def by_length(lengths: np.ndarray, size: int) -> list[np.ndarray]:
    """Batches of like length. `lengths` is [rows], or [rows, 2] for a source and a target."""
    if lengths.ndim == 1:
        return _cut(np.argsort(lengths, kind="stable"), size)
    # Sorting on one length leaves the other ragged, so cut bands of like sources, and cut each
    # band into batches of like targets.
    batches_per_band = max(1, round((len(lengths) / size) ** 0.5))
    bands = by_length(lengths[:, 0], size * batches_per_band)
    if not lengths[:, 0].any():
        bands = [np.arange(len(lengths))]
    return [band[batch] for band in bands for batch in by_length(lengths[band, 1], size)]


def within_budget(lengths: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Batches of like length, the longest first, of at most so many tokens with their padding."""
    left = np.argsort(-lengths, kind="stable")
    while len(left):
        size = max(1, tokens // max(1, lengths[left[0]]))
        yield left[:size]
        left = left[size:]


def like_lengths(lengths: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Random batches with little padding: draw pools, sort within each, and shuffle the batches."""
    pools = at_random(len(lengths), size * BATCHES_PER_POOL, random)
    batches = [pool[batch] for pool in pools for batch in by_length(lengths[pool], size)]
    return [batches[index] for index in random.permutation(len(batches))]


def padded(rows: Sequence[Sequence[int]], fill: int = 0) -> tuple[Tensor, Tensor]:
    """The rows padded on the right, and a mask of their real tokens. Pad ids are never trusted:
    GPT-2 has none, and other models share theirs with the end token.
    """
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(max(1, lengths.max())) < lengths[:, None]
    ids = np.full(mask.shape, fill, np.int64)
    ids[mask] = [id for row in rows for id in row]
    return torch.from_numpy(ids), torch.from_numpy(mask)
