"""From a probe's logits to its answers: labels, calibrated probabilities and alarms.

Class weights take the classes' frequencies out of the logits. A probe's `lean` is the share of them
that is still there. Calibration removes that share, scales the rest, and adds them back in full.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from scipy.optimize import minimize_scalar
from torch import Tensor

from trainables.probes.scoring import Columns, threshold_of
from trainables.probes.target import Target

WORST_LOSS = 20  # of an example; one of a class that a fit never saw must not decide the scale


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

    def scaled(scale: float) -> Calibration:
        return Calibration(scale, ((1 - scale * lean) * prior.double()).tolist())

    if held is None or target.kind == "number":
        return scaled(1)
    logits, targets = held.logits.cpu(), held.targets.cpu()

    def loss(log_scale: float) -> float:
        """The last term keeps the scale near 1 where a few examples are all that is known."""
        losses = target.losses(scaled(math.exp(log_scale)).applied(logits), targets)
        return float(losses.clamp(max=WORST_LOSS).sum()) + log_scale**2 / 2

    found = scaled(math.exp(minimize_scalar(loss, bounds=(-4, 4), options={"xatol": 0.02}).x))
    seen = target.compared(found.applied(logits), targets, with_scores=True)
    if seen.scores is None or seen.positive is None or seen.has(seen.positive).all():
        return found
    negatives = seen.scores[~seen.has(seen.positive), seen.positive]
    return replace(found, threshold=threshold_of(negatives), negatives=len(negatives))
