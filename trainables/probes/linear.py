"""The method `linear`: a regression with an L2 penalty, solved to convergence.

It chooses its own penalty, and has no seed. `bag-of-words` is the same on other features.

Class weights make a fit name a rare class more often than is best for F1 or MCC. So it also chooses
its `lean`: the share of the classes' log frequencies that it adds back to its logits.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import median_low
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainables.probes.calibration import HeldOut
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.losses import REGRESSIONS
from trainables.probes.penalties import EXACT, Choice, choose
from trainables.probes.problem import CrossValidated, Fitted, Problem, Trial
from trainables.probes.regression import Dense, Design, Regression

LEANS = (0, 0.25, 0.5, 0.75, 1)

Figures = dict[str, Any]


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    design = Dense(train.inputs.features, validation.inputs.features, device=problem.on.device)
    yield fit_to(design, problem, train.targets, validation.targets)


def cross_validate(
    problem: Problem, data: Labelled, draws: Sequence[np.ndarray]
) -> Iterator[CrossValidated]:
    design = Dense(data.inputs.features, device=problem.on.device)
    return cross_validate_on(design, problem, data.targets, draws)


def build(problem: Problem, trial: Trial, inputs: Vectors) -> nn.Linear:
    return nn.Linear(inputs.features.shape[1], len(problem.target.names))


def scores(problem: Problem, probe: nn.Linear, inputs: Vectors) -> Tensor:
    return torch.addmm(probe.bias.cpu(), inputs.features, probe.weight.cpu().T)


def fit_to(design: Design, problem: Problem, train: Tensor, validation: Tensor) -> Fitted:
    """The design has the training examples, and then those of validation."""
    regression = _regression(design, problem, torch.cat([train, validation]))
    rows = (torch.arange(len(regression.targets)) < len(train)).to(regression.targets.device)[None]
    if "penalty" in problem.settings:  # it was chosen when it was first fitted
        chosen = {name: problem.settings[name] for name in ("penalty", "lean")}
        return _solved(regression, problem, rows, regression.zeros(1), chosen)
    [choice] = choose(regression, rows, torch.where(rows, -1, 0))
    figures = _figures(regression, problem, choice, rows[0]) | {"path": choice.path}
    return _solved(regression, problem, rows, choice.weights[None], figures)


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
        chosen, others = choices[part], judges[part] >= 0  # each fold's training examples
        by_fold, leans, held_out = [], [], []
        for choice, train in zip(chosen, others, strict=True):
            by_fold.append(_figures(regression, problem, choice, train))
            leans.append(by_fold[-1]["lean"] * _lacking(regression, problem, train))
            held_out.append(_held_out(regression, choice, leans[-1]))
        logits = regression.logits(weights[part], others)[own, :, examples].T
        logits = regression.for_each_name(logits).T + torch.stack(leans)[own]

        usual = {name: median_low(f[name] for f in by_fold) for name in ("penalty", "lean")}
        usual["path"] = next(choice.path for choice in chosen if choice.penalty == usual["penalty"])
        everything, start = torch.ones_like(own, dtype=torch.bool)[None], weights[part].mean(0)
        whole = _solved(regression, problem, everything, start[None], usual)
        yield CrossValidated(logits, by_fold, held_out, whole)


def _regression(design: Design, problem: Problem, targets: Tensor) -> Regression:
    target, targets = problem.target, targets.to(design.variances.device)
    return REGRESSIONS[target.kind](design, targets, len(target.names), target.balanced)


def _held_out(regression: Regression, choice: Choice, lean: Tensor) -> HeldOut:
    judged, logits = choice.judges >= 0, regression.for_each_name(choice.logits).T
    return HeldOut(logits[judged] + lean, regression.targets[judged])


def _lacking(regression: Regression, problem: Problem, train: Tensor) -> Tensor:
    """The log frequencies, which a fit's logits lack if it has class weights."""
    return problem.target.balanced * problem.target.prior(regression.targets[train])


def _figures(regression: Regression, problem: Problem, choice: Choice, train: Tensor) -> Figures:
    """The choice's validation figures, under the lean that is best there."""
    target, lacking = problem.target, _lacking(regression, problem, train)
    is_tuned = target.metric in ("macro_f1", "micro_f1", "mcc")
    leans = (1,) if not target.balanced else LEANS if is_tuned else (0,)
    tried = (
        target.metrics(*_held_out(regression, choice, lean * lacking)) | {"lean": lean}
        for lean in leans
    )
    best = max(tried, key=lambda own: own[f"val_{target.metric}"])
    return {"val_loss": choice.loss, "penalty": choice.penalty, **best}


def _solved(
    regression: Regression, problem: Problem, rows: Tensor, start: Tensor, figures: Figures
) -> Fitted:
    [solved] = regression.solve(rows, start.new_tensor([figures["penalty"]]), start, EXACT)
    weight, bias = regression.design.original(regression.for_each_name(solved))
    bias = bias + figures["lean"] * _lacking(regression, problem, rows[0])
    probe = nn.Linear(weight.shape[1], len(weight), device="meta")
    probe.load_state_dict(weights := {"weight": weight, "bias": bias}, assign=True)
    return Fitted(probe, figures, weights)
