"""Erasing a label from states by LEACE (Belrose et al. 2023): x - W⁺UUᵀW(x - mean).

W whitens the states, and U spans W times the means of the classes. Afterwards all classes have the
same mean, so no linear probe can tell them apart, and the states have changed as little as can be.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

RIDGE = 0.1  # times width over tokens; without it, a direction that is rare here would be blown up
LEAST_GAP = 1e-6  # between whitened means, for a direction to be erased


class Erasers(NamedTuple):
    """An eraser for each of several labellings of the same states."""

    mean: Tensor  # [width]
    reads: Tensor  # [labellings, width, classes]: WU
    writes: Tensor  # [labellings, classes, width]: (W⁺U)ᵀ

    def applied(self, states: Tensor, mask: Tensor, which: Tensor) -> Tensor:
        """States [rows, tokens, width], erased under the mask, each row by its own eraser."""
        with torch.autocast(states.device.type, enabled=False):
            change = (states.float() - self.mean) @ self.reads[which] @ self.writes[which]
        return torch.where(mask[..., None], (states - change).to(states.dtype), states)


def fit(tokens: Tensor, turns: Tensor, labellings: Tensor) -> Erasers:
    """`turns` has the turn of each of the `tokens`, and `labellings` [labellings, turns] classes.

    Every turn weighs the same, whatever its length.
    """
    sizes = turns.bincount()
    weights = (1 / (len(sizes) * sizes.double()))[turns, None]
    x = tokens.double()
    x = x - (mean := (weights * x).sum(0))
    spread = (weights * x.square()).sum(0).sqrt()
    x /= (spread := spread.clamp(min=1e-6 * float(spread.max()) + 1e-30))
    variances, basis = torch.linalg.eigh(x.T @ (weights * x))
    roots = (variances.clamp(min=0) + RIDGE * x.shape[1] / len(x)).sqrt()

    sums = x.new_zeros(len(sizes), x.shape[1]).index_add_(0, turns, weights * x)  # by turn
    classes = one_hot(labellings).double()
    u, gaps, _ = torch.linalg.svd((sums @ basis / roots).T @ classes, full_matrices=False)
    u = pad(u * (gaps > LEAST_GAP)[:, None], (0, classes.shape[2] - u.shape[2]))
    reads, writes = (basis / roots) @ u / spread[:, None], ((basis * roots) @ u).mT * spread
    return Erasers(mean.float(), reads.float(), writes.float())
