"""From a probe's logits to its answers: labels, calibrated probabilities and alarms.

Class weights take the classes' frequencies out of the logits. A probe's `lean` is the share of them
that is still there. Calibration removes that share, and then weighs the rest and the frequencies by
two factors that fit held-out data best. For two classes, that is Platt's scaling.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from trainables.probes.scoring import FALSE_ALARMS, Columns, threshold_of
from trainables.probes.target import Target

WORST_LOSS = 100  # of an example; one of a class that a fit never saw must not decide the factors


class HeldOut(NamedTuple):
    """Training examples, with the logits of a probe that was not fitted to them."""

    logits: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Calibration:
    scale: float
    bias: Sequence[float]
    threshold: float | None = None  # on the probability of the positive class
    negatives: int = 0  # on how many it was chosen

    def to_ship(self) -> "Calibration":
        """Without a threshold that too few negatives set: it would give more false alarms."""
        is_sound = FALSE_ALARMS * (self.negatives + 1) >= 1
        return self if is_sound else replace(self, threshold=None)

    def applied(self, logits: Tensor) -> Tensor:
        exact = logits.double()
        return self.scale * exact + exact.new_tensor(self.bias)

    def answers(self, target: Target, logits: Tensor) -> Columns:
        """The label follows the logits, so under class weights it need not be the likeliest."""
        columns: dict[str, Any] = {"label": target.predicted(logits)}
        if target.kind != "number":
            probabilities = target.mean(self.applied(logits)).T.cpu().numpy()
            columns |= zip((f"p_{name}" for name in target.names), probabilities, strict=True)
        if self.threshold is not None:
            columns["alarm"] = columns[f"p_{target.positive}"] > self.threshold
        return columns


def calibrated(
    target: Target, train: Tensor, figures: Mapping[str, Any], held: HeldOut | None
) -> Calibration:
    """For a probe with these figures, which was fitted to the targets `train`."""
    prior, lean = target.prior(train).cpu(), figures.get("lean", 0 if target.balanced else 1)
    if held is None or target.kind == "number":
        return Calibration(1, ((1 - lean) * prior).tolist())
    logits, targets = held.logits.cpu(), held.targets.cpu()
    scale, share = _factors(target, logits - lean * prior, prior, targets)
    found = Calibration(scale, ((share - scale * lean) * prior.double()).tolist())
    seen = target.compared(found.applied(logits), targets, with_scores=True)
    if seen.scores is None or seen.positive is None or seen.has(seen.positive).all():
        return found
    negatives = seen.scores[~seen.has(seen.positive), seen.positive]
    return replace(found, threshold=threshold_of(negatives), negatives=len(negatives))


def _factors(target: Target, evidence: Tensor, prior: Tensor, targets: Tensor) -> list[float]:
    """Those of the evidence and of the prior. They stay near 1 where examples are few."""

    @torch.enable_grad()
    def loss(given: np.ndarray) -> tuple[float, np.ndarray]:
        logs = torch.tensor(given, dtype=torch.float32, requires_grad=True)
        losses = target.losses(logs[0].exp() * evidence + logs[1].exp() * prior, targets)
        total = (losses.clamp(max=WORST_LOSS).sum() + logs.square().sum() / 2) / len(targets)
        return total.item(), torch.autograd.grad(total, logs)[0].double().numpy()

    found = minimize(loss, np.zeros(2), jac=True, bounds=[(-4, 4)] * 2, tol=1e-4)
    return np.exp(found.x).tolist()
