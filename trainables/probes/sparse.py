"""Features that are mostly zeros, such as word counts, for a regression.

A dialog's history differs from the one before it in the words of one turn. So a row is kept as its
difference from the row before, and the cost of a long dialog grows only with its words.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


class Rows(NamedTuple):
    """A matrix whose row is `scales` times the sum of the `steps` from its run's first row on."""

    steps: Any
    firsts: np.ndarray  # for each row, the first of its run
    ends: np.ndarray  # and the one after its last
    scales: np.ndarray  # [rows, 1]
    squares: np.ndarray  # summed, for each feature

    @classmethod
    def normalized(cls, matrix: Any) -> Self:
        """The matrix with rows of length 1. A row of zeros stays so."""
        matrix = sparse.csr_array(matrix)
        squares, sizes = matrix.power(2), np.diff(matrix.indptr)
        scales = 1 / np.sqrt(squares.sum(1).clip(min=1e-12, dtype=np.float32))
        before = sparse.eye_array(len(sizes), k=-1, dtype=np.float32, format="csr")
        goes_on = np.diff((matrix - before @ matrix).indptr) < sizes
        goes_on &= sizes[goes_on].sum() > sizes.sum() / 2  # a few would not pay for the sums
        starts, runs = np.flatnonzero(~goes_on), np.cumsum(~goes_on) - 1
        steps = matrix - sparse.csr_array(before * goes_on[:, None]) @ matrix
        indices = steps.indices.astype(np.int32), steps.indptr.astype(np.int32)
        steps = sparse.csr_array((steps.data.copy(), *indices), steps.shape)
        ends = np.append(starts[1:], len(sizes))
        return cls(steps, starts[runs], ends[runs], scales[:, None], scales**2 @ squares)

    @property
    def has_runs(self) -> bool:
        return bool((self.ends - self.firsts > 1).any())

    def times(self, weights: np.ndarray) -> np.ndarray:
        if not self.has_runs:
            return self.scales * (self.steps @ weights)
        sums = _running(self.steps @ weights)
        return self.scales * (sums[1:] - sums[self.firsts]).astype(np.float32)

    def transposed_times(self, errors: np.ndarray) -> np.ndarray:
        if not self.has_runs:
            return self.steps.T @ (self.scales * errors)
        sums = _running(self.scales * errors)
        return self.steps.T @ (sums[self.ends] - sums[:-1]).astype(np.float32)


def _running(values: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(values) + 1, values.shape[1]))
    sums[1:] = values
    return torch.from_numpy(sums).cumsum_(0).numpy()


class Sparse:
    """A design of blocks of examples, each with its groups of features side by side."""

    def __init__(self, blocks: Sequence[Sequence[Rows]]) -> None:
        self.blocks, self.sizes = blocks, [len(block[0].scales) for block in blocks]
        squares = sum(np.concatenate([side.squares for side in block]) for block in blocks)
        self.variances = torch.from_numpy(np.append(squares / sum(self.sizes), 1)).float()

    def logits(self, weights: Tensor) -> Tensor:
        flat = weights.detach().flatten(0, 1).T.contiguous().numpy()
        sides = np.split(flat[:-1], len(self.blocks[0]))
        found = [sum(map(Rows.times, block, sides), flat[-1]) for block in self.blocks]
        return _shaped(np.concatenate(found), weights)

    def gradient(self, errors: Tensor) -> Tensor:
        flat = errors.flatten(0, 1).T.contiguous().numpy()
        parts = np.split(flat, np.cumsum(self.sizes)[:-1])
        sides = [
            sum(map(Rows.transposed_times, side, parts)) for side in zip(*self.blocks, strict=True)
        ]
        return _shaped(np.vstack([*sides, flat.sum(0, dtype=float).astype(np.float32)]), errors)

    def original(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        return weights[:, :-1], weights[:, -1]


def _shaped(columns: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(columns).T.contiguous().unflatten(0, like.shape[:2])
