"""The baseline that reads no text: it answers with the commonest training label, or the mean."""

from collections.abc import Iterator, Sequence, Sized

import numpy as np
from torch import Tensor

from trainables.probes.calibration import HeldOut
from trainables.probes.inputs import Labelled
from trainables.probes.problem import CrossValidated, Fitted, Problem, Trial


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    yield Fitted(problem.target.prior(train.targets), {"lean": 1})


def cross_validate(
    problem: Problem, data: Labelled, draws: Sequence[np.ndarray]
) -> Iterator[CrossValidated]:
    """It counts all labels. The other folds' commonest would be the one that a fold lacks."""
    [whole] = fit(problem, (), data, data)
    logits = scores(problem, whole.probe, data.inputs)
    [figures] = problem.target.validated(logits[None], data.targets)
    by_fold = [{**figures, **whole.figures}] * len(set(draws[0]))
    held_out = [HeldOut(logits, data.targets)] * len(by_fold)
    return (CrossValidated(logits, by_fold, held_out, whole) for _ in draws)


def scores(problem: Problem, prior: Tensor, dialogs: Sized) -> Tensor:
    return prior.expand(len(dialogs), -1)
