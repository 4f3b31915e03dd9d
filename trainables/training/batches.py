"""Batches as arrays of indices, and padding."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from trainables.failures import is_out_of_memory

BATCHES_PER_POOL = 50

T = TypeVar("T")


def _cut(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def in_order(count: int, size: int) -> list[np.ndarray]:
    return _cut(np.arange(count), size)


def at_random(count: int, size: int, random: np.random.Generator) -> list[np.ndarray]:
    return _cut(random.permutation(count), size)


def of_every_class(targets: np.ndarray, size: int) -> np.ndarray:
    """A fixed sample of about `size` examples. Each class has its share of it, rounded up."""
    order = np.random.default_rng(0).permutation(len(targets))
    classes = (order[targets[order] == target] for target in np.unique(targets))
    return np.concatenate([each[: math.ceil(len(each) * size / len(targets))] for each in classes])


def by_length(lengths: np.ndarray, size: int) -> list[np.ndarray]:
    """Batches of similar length. `lengths` is [rows], or [rows, 2] for a source and a target."""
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
    """Batches of similar length, longest first, each of at most `tokens` with its padding."""
    left = np.argsort(-lengths, kind="stable")
    while len(left):
        size = max(1, tokens // max(1, lengths[left[0]]))
        yield left[:size]
        left = left[size:]


def like_lengths(lengths: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Random batches with little padding: draw pools, sort within each, and shuffle the batches."""
    batches = _cut(_sorted_in_pools(lengths, size, random), size)
    return [batches[index] for index in random.permutation(len(batches))]


def like_totals(lengths: np.ndarray, count: int, random: np.random.Generator) -> list[np.ndarray]:
    """As `like_lengths`, but up to `count` batches with about the same number of tokens each."""
    order = _sorted_in_pools(lengths, math.ceil(len(lengths) / count), random)
    middles = lengths[order].cumsum() - lengths[order] / 2
    numbers = middles * count // lengths.sum()
    batches = np.split(order, np.flatnonzero(np.diff(numbers)) + 1)
    return [batches[index] for index in random.permutation(len(batches))]


def _sorted_in_pools(lengths: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    pools = at_random(len(lengths), size * BATCHES_PER_POOL, random)
    return np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])


def in_parts(batch: np.ndarray, lengths: np.ndarray, worth: int) -> list[np.ndarray]:
    """Cut a batch by length, wherever a cut saves more than `worth` tokens of padding."""
    batch = batch[np.argsort(lengths[batch], kind="stable")]
    saved = np.arange(1, len(batch) + 1) * (lengths[batch[-1]] - lengths[batch])
    if saved.max() <= worth:
        return [batch]
    halves = np.split(batch, [saved.argmax() + 1])
    return [part for half in halves for part in in_parts(half, lengths, worth)]


def in_halves(work: Callable[[np.ndarray], T], batch: np.ndarray) -> list[T]:
    """Work on a batch, or on its halves and theirs for as long as memory runs out."""
    try:
        return [work(batch)]
    except (MemoryError, RuntimeError) as error:
        if len(batch) == 1 or not is_out_of_memory(error):
            raise
    # Only here has the traceback let go of the batch's tensors.
    return [result for half in np.array_split(batch, 2) for result in in_halves(work, half)]


def ahead(things: Iterable[T]) -> Iterator[T]:
    """The same things. Another thread makes the next while the caller works on one."""
    remaining = ([thing] for thing in things)
    with ThreadPoolExecutor(1) as thread:
        coming: Future[list[T]] = thread.submit(next, remaining, [])
        while made := coming.result():
            coming = thread.submit(next, remaining, [])
            yield made.pop()


def padded(rows: Sequence[Sequence[int] | np.ndarray], fill: int = 0) -> tuple[Tensor, Tensor]:
    """The rows padded on the right, and a mask of their real tokens. Pad ids are never trusted:
    GPT-2 has none, and other models share theirs with the end token.
    """
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(max(1, lengths.max())) < lengths[:, None]
    ids = np.full(mask.shape, fill, np.int64)
    for own, row in zip(ids, rows, strict=True):
        own[: len(row)] = row
    return torch.from_numpy(ids), torch.from_numpy(mask)
