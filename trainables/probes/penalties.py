"""Choosing a regression's penalty by held-out loss, along a path from strong to weak.

Each choice walks the path until its own loss has passed its lowest point. So its winner lies inside
the path, and depends on no label that the choice does not see.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from trainables.probes.regression import Regression

ROUGH, EXACT = 2e-4, 3e-7  # the tolerance of the fits that choose, and of those that predict
WORSE = 1.02  # a loss this many times the lowest shows that the fits have begun to overfit
LEAST_GAIN = 1e-4  # in the loss, for a weaker penalty to win
WEAK = 1e-3  # of the features' mean variance; below it, a loss that stays level ends the path


@dataclass
class Choice:
    """A penalty, with what its fits said of the examples that judged it."""

    judges: Tensor  # for each example, the fit that held it out, or -1 if it has no say
    path: list[tuple[float, float]] = field(default_factory=list)  # each penalty with its loss
    penalty: float = math.nan
    loss: float = math.inf
    logits: Tensor = field(default_factory=torch.Tensor)  # [outputs, examples]
    weights: Tensor = field(default_factory=torch.Tensor)  # the fits' mean, to start others from


def choose(regression: Regression, rows: Tensor, judges: Tensor) -> list[Choice]:
    """`rows` [fits, examples] are those of each fit, and `judges` has a row for each choice."""
    choices = [Choice(own) for own in judges]
    weights, before = regression.zeros(len(rows)), regression.zeros(len(rows))
    examples = torch.arange(rows.shape[1], device=rows.device)
    usual, going = float(regression.design.variances[:-1].mean().nan_to_num()), choices
    for penalty in _path(float(regression.design.variances.max()), usual):
        fits = torch.cat([choice.judges for choice in going]).unique()
        fits = fits[fits >= 0]
        same = torch.full((len(fits),), penalty, device=rows.device)
        start = 2 * weights[fits] - before[fits]  # the weights go on as they came
        before[fits], weights[fits] = (
            weights[fits],
            regression.solve(rows[fits], same, start, ROUGH),
        )
        logits, still = regression.logits(weights[fits], rows[fits]), []
        for choice in going:
            own = logits[torch.searchsorted(fits, choice.judges), :, examples].T
            loss = regression.held_out_loss(own, choice.judges >= 0)
            choice.path.append((penalty, loss))
            if loss < choice.loss - LEAST_GAIN:
                choice.penalty, choice.loss, choice.logits = penalty, loss, own
                choice.weights = weights[choice.judges[choice.judges >= 0].unique()].mean(0)
                still.append(choice)
            elif loss <= WORSE * choice.loss and penalty > WEAK * usual > 0:
                still.append(choice)
        if not (going := still):
            break
    return choices


def _path(largest: float, usual: float) -> Iterator[float]:
    """From a penalty that leaves next to nothing of any feature, by tens and then by their root."""
    exponent = float(math.ceil(math.log10(10 * largest)))
    while exponent > -20:
        yield float(f"{10**exponent:.2g}")
        exponent -= 1 if 10**exponent > 5 * usual else 0.5
