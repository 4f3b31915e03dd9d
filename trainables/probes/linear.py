"""The method `linear`: a logistic regression with an L2 penalty, solved to convergence.

It chooses its own penalty, and has no seed. `bag-of-words` is the same on other features.

Class weights make a fit name a rare class more often than is best for macro-F1 or MCC. So it also
chooses its `lean`: the share of the classes' log frequencies that it adds back to its logits.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from statistics import median_low
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.penalties import EXACT, Choice, choose
from trainables.probes.problem import CrossValidated, Fitted, Problem, Trial
from trainables.probes.regression import Dense, Design, Regression

LEANS = (0, 0.25, 0.5, 0.75, 1)


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    both = torch.cat([train.inputs.features, validation.inputs.features])
    yield fit_to(Dense(both.to(problem.on.device)), problem, train.targets, validation.targets)


def cross_validate(
    problem: Problem, data: Labelled, draws: Sequence[np.ndarray]
) -> Iterator[CrossValidated]:
    design = Dense(data.inputs.features.to(problem.on.device))
    return cross_validate_on(design, problem, data.targets, draws)


def build(problem: Problem, trial: Trial, inputs: Vectors) -> nn.Linear:
    return nn.Linear(inputs.features.shape[1], len(problem.target.names))


def scores(problem: Problem, probe: nn.Linear, inputs: Vectors) -> Tensor:
    return torch.addmm(probe.bias.cpu(), inputs.features, probe.weight.cpu().T)


def fit_to(design: Design, problem: Problem, train: Tensor, validation: Tensor) -> Fitted:
    """The design has the training examples, and then those of validation."""
    regression = _regression(design, problem, torch.cat([train, validation]))
    rows = (torch.arange(len(regression.targets)) < len(train)).to(regression.targets.device)[None]
    if penalty := problem.settings.get("penalty"):  # it was chosen when it was first fitted
        return _solved(regression, rows, penalty, regression.zeros(1), {})
    [choice] = choose(regression, rows, torch.where(rows, -1, 0))
    figures = _figures(regression, problem, choice, rows[0]) | {"path": choice.path}
    return _solved(regression, rows, choice.penalty, choice.weights[None], figures)


def cross_validate_on(
    design: Design, problem: Problem, targets: Tensor, draws: Sequence[np.ndarray]
) -> Iterator[CrossValidated]:
    """Nested cross-validation, in which the inner folds of each fold are the other folds.

    A fit without two folds then serves both of them, so five folds need ten inner fits.
    """
    regression = _regression(design, problem, targets)
    folds = torch.from_numpy(np.stack(draws)).to(regression.targets.device)
    count, examples = int(folds.max()) + 1, torch.arange(folds.shape[1], device=folds.device)
    pairs = list(combinations(range(count), 2))
    without = torch.full((len(folds), count, count), -1, device=folds.device)  # their fit's number
    rows: list[Tensor] = []
    for draw, own in enumerate(folds):
        for one, other in pairs:
            without[draw, one, other] = without[draw, other, one] = len(rows)
            rows.append((own != one) & (own != other))
    judges = torch.cat([without[draw][:, own] for draw, own in enumerate(folds)])
    choices = choose(regression, torch.stack(rows), judges)

    penalties = torch.tensor([choice.penalty for choice in choices], device=folds.device)
    starts = torch.stack([choice.weights for choice in choices])
    weights = regression.solve(judges >= 0, penalties, starts, EXACT)
    for draw, own in enumerate(folds):
        part = slice(draw * count, (draw + 1) * count)
        others = judges[part] >= 0  # each fold's training examples
        by_fold = list(map(partial(_figures, regression, problem), choices[part], others))
        logits = regression.logits(weights[part], others)[own, :, examples].T
        leans = [f["lean"] * regression.log_counts(r) for f, r in zip(by_fold, others, strict=True)]
        penalty, lean = (median_low(f[name] for f in by_fold) for name in ("penalty", "lean"))
        path = next(choice.path for choice in choices[part] if choice.penalty == penalty)
        everything, start = torch.ones_like(own, dtype=torch.bool)[None], weights[part].mean(0)
        whole = _solved(regression, everything, penalty, start[None], {"path": path, "lean": lean})
        yield CrossValidated(
            regression.of_classes(logits) + torch.stack(leans)[own], by_fold, whole
        )


def _regression(design: Design, problem: Problem, targets: Tensor) -> Regression:
    target = problem.target
    return Regression(
        design, targets.to(design.variances.device), len(target.names), target.balanced
    )


def _figures(
    regression: Regression, problem: Problem, choice: Choice, train: Tensor
) -> dict[str, Any]:
    """The choice's validation figures, under the lean that is best there."""
    judged, target, counts = choice.judges >= 0, problem.target, regression.log_counts(train)
    true, logits = regression.targets[judged].cpu(), regression.of_classes(choice.logits)[judged]

    def figures(lean: float) -> dict[str, Any]:
        predicted = (logits + lean * counts).argmax(1).cpu()
        return target.metrics(true.numpy(), predicted.numpy(), "val") | {"lean": lean}

    leans = LEANS if target.balanced and target.metric != "accuracy" else (0,)
    best = max(map(figures, leans), key=lambda own: own[f"val_{target.metric}"])
    return {"val_loss": choice.loss, "penalty": choice.penalty, **best}


def _solved(
    regression: Regression, rows: Tensor, penalty: float, start: Tensor, figures: dict[str, Any]
) -> Fitted:
    [solved] = regression.solve(rows, start.new_tensor([penalty]), start, EXACT)
    weight, bias = regression.design.original(solved)
    if regression.classes == 2:  # the first class has the logit 0
        weight, bias = pad(weight, (0, 0, 1, 0)), pad(bias, (1, 0))
    bias = bias + figures.get("lean", 0) * regression.log_counts(rows[0])
    probe = nn.Linear(weight.shape[1], len(weight), device="meta")
    probe.load_state_dict(weights := {"weight": weight, "bias": bias}, assign=True)
    return Fitted(probe, figures | {"penalty": penalty}, weights)
