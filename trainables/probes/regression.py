"""Regressions with an L2 penalty, many at once, by one batched L-BFGS.

The fits share their examples, and differ in their penalty and in the weight that they give each
example. One product with the features then serves all of them. A fit minimizes

    weighted mean loss + penalty / 2 * |weights|²,

so scikit-learn's C is 1 / (penalty * examples), and its ridge's alpha is the inverse of that. The
bias is not penalized. Weights are [fits, outputs, features + 1], and logits [fits, outputs,
examples]. `losses.py` has the loss of each target.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from trainables.models.budgets import BYTES_UNMAPPED
from trainables.probes.inputs import room_for
from trainables.training.device import gpu_memory

SHARE_OF_A_GPU = 0.15  # for one job's features; four such jobs share a GPU
HISTORY = 8  # steps that L-BFGS remembers
MOST_STEPS = 1000
CUTS = (0.5,) * 30 + (0, 0)  # of a step that raises the loss, which in the end is not taken
LOGITS_AT_ONCE = 2**25


class Design(Protocol):
    """The examples' features, and a last one that is always 1."""

    variances: Tensor

    def logits(self, weights: Tensor) -> Tensor: ...

    def gradient(self, errors: Tensor) -> Tensor: ...

    def original(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """One fit's weights and biases, for features as they were given."""


class Dense:
    """Features in their eigenbasis, where the curvature of the loss is nearly diagonal.

    They come in `parts`, and are turned a block at a time. Those that would fill a GPU stay in a
    mapped file, and only the products with them are computed by the CPU.
    """

    def __init__(self, *parts: Tensor, device: torch.device | None = None) -> None:
        count, width = sum(map(len, parts)), parts[0].shape[1]
        blocks = [b for part in parts for b in part.split(max(1, BYTES_UNMAPPED // (4 * width)))]
        self.mean = torch.stack([block.to(device).sum(0) for block in blocks]).sum(0) / count

        def centred() -> Iterator[Tensor]:
            return (block.to(device) - self.mean for block in blocks)

        if count >= width:
            covariance = reduce(torch.add, (block.T @ block for block in centred())) / count
            variances, self.basis = torch.linalg.eigh(covariance)
        else:  # the examples span fewer directions, and no fit leaves their span
            whole = torch.cat(list(centred()))
            variances, among = torch.linalg.eigh((whole @ whole.T / count).double())
            spanned = variances > 1e-7 * variances[-1]
            variances, among = variances[spanned].float(), among[:, spanned].float()
            self.basis = whole.T @ (among / (count * variances).sqrt())
        self.variances = pad(variances.clamp(min=0), (0, 1), value=1)
        shape = count, len(self.variances)
        fits = self.mean.is_cuda and 4 * math.prod(shape) <= SHARE_OF_A_GPU * gpu_memory()
        self.matrix = self.mean.new_empty(shape) if fits else room_for(*shape)
        for rows, block in zip(self.matrix.split(list(map(len, blocks))), centred(), strict=True):
            rows.copy_(pad(block @ self.basis, (0, 1), value=1))

    def logits(self, weights: Tensor) -> Tensor:
        return (weights.to(self.matrix.device) @ self.matrix.T).to(weights.device)

    def gradient(self, errors: Tensor) -> Tensor:
        return (errors.to(self.matrix.device) @ self.matrix).to(errors.device)

    def original(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        turned = weights[:, :-1] @ self.basis.T
        return turned, weights[:, -1] - turned @ self.mean


@dataclass(frozen=True)
class Regression(ABC):
    """`rows` [fits, examples] say which examples each fit has."""

    design: Design
    targets: Tensor
    names: int  # how many the target has
    balanced: bool

    @abstractmethod
    def shares(self, rows: Tensor) -> Tensor:
        """Each example's weight in each fit's loss. They sum to 1."""

    @abstractmethod
    def loss(self, logits: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Each fit's weighted loss, and its derivative by the logits."""

    @abstractmethod
    def bend(self, errors: Tensor) -> Tensor:
        """A guess at the curvature of the loss, from its derivative."""

    @property
    def outputs(self) -> int:
        return self.names

    def zeros(self, fits: int) -> Tensor:
        return self.design.variances.new_zeros(fits, self.outputs, len(self.design.variances))

    def logits(self, weights: Tensor, rows: Tensor) -> Tensor:
        """Of every example, by fits on these rows."""
        return self.design.logits(weights)

    def for_each_name(self, outputs: Tensor) -> Tensor:
        """One fit's logits or weights, with a row for each of the target's names."""
        return outputs

    def held_out_loss(self, logits: Tensor, rows: Tensor) -> float:
        """The loss of some rows [examples], from logits [outputs, examples]."""
        return float(self.loss(logits[None], self.shares(rows[None]))[0])

    def solve(self, rows: Tensor, penalties: Tensor, start: Tensor, tolerance: float) -> Tensor:
        """A fit on each of `rows`. A step that gains under `tolerance` of its loss ends it."""
        size = max(1, LOGITS_AT_ONCE // (start.shape[1] * max(rows.shape[1], 4 * start.shape[2])))
        parts = zip(*(each.split(size) for each in (rows, penalties, start)), strict=True)
        return torch.cat([self._solve(own, some, first, tolerance) for own, some, first in parts])

    def _solve(self, rows: Tensor, penalties: Tensor, start: Tensor, tolerance: float) -> Tensor:
        """A fit takes its own steps, and leaves the batch when it has converged."""
        solved, fits = start.clone(), torch.arange(len(start), device=start.device)
        weights, logits, shares = start, self.logits(start, rows), self.shares(rows)
        penalty = pad(penalties[:, None, None].expand(-1, 1, start.shape[2] - 1), (0, 1))
        loss, errors = self.loss(logits, shares)
        loss = loss + _dot(penalty * weights, weights) / 2
        gradient = self.design.gradient(errors) + penalty * weights
        scale = 1 / (self.bend(errors) * self.design.variances + penalty)
        history: list[tuple[Tensor, Tensor]] = []  # each step, and the change of the gradient

        for _ in range(MOST_STEPS):
            step = _direction(gradient, history, scale)
            slope = _dot(gradient, step)
            going = -slope > tolerance * loss + 1e-12
            if history:  # the loss is convex, so a step that found no bend has met only rounding
                going &= _dot(*history[-1]) > 0
            if not going.all():
                solved[fits] = weights
                if not going.any():
                    return solved
                state = (fits, weights, logits, shares, penalty, scale, loss, gradient, step, slope)
                fits, weights, logits, shares, penalty, scale, loss, gradient, step, slope = (
                    each[going] for each in state
                )
                history = [(moved[going], change[going]) for moved, change in history]

            shift = self.design.logits(step)
            for cut in CUTS:  # shorten each fit's step until its loss falls, rounding apart
                reached, errors = self.loss(logits + shift, shares)
                reached = reached + _dot(penalty * (weights + step), weights + step) / 2
                if (falls := reached <= loss + 1e-4 * slope + 1e-6 * loss).all():
                    break
                factor = torch.where(falls, 1, cut)
                step, shift = ((v * factor[:, None, None]).nan_to_num_() for v in (step, shift))
                slope = slope * factor
            weights, loss, before = weights + step, reached, gradient
            logits += shift
            gradient = self.design.gradient(errors) + penalty * weights
            history = [*history[1 - HISTORY :], (step, gradient - before)]
        solved[fits] = weights
        return solved


def _dot(one: Tensor, other: Tensor) -> Tensor:
    return torch.linalg.vecdot(one.flatten(1), other.flatten(1))


def _direction(gradient: Tensor, history: list[tuple[Tensor, Tensor]], scale: Tensor) -> Tensor:
    """The two loops of L-BFGS. `scale` is a first guess at the inverse curvature."""
    step, taken = -gradient, []
    for moved, change in reversed(history):
        bend = _dot(moved, change).clamp(min=1e-30)
        taken.append((moved, change, bend, share := _dot(moved, step) / bend))
        step.addcmul_(change, share[:, None, None], value=-1)
    step *= scale
    if taken:
        _, change, bend, _ = taken[0]
        step *= (bend / _dot(change, scale * change).clamp(min=1e-30))[:, None, None]
    for moved, change, bend, share in reversed(taken):
        step.addcmul_(moved, (share - _dot(change, step) / bend)[:, None, None])
    return step
