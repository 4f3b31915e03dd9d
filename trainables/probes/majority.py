"""The baseline that answers every example with the commonest training label."""

from collections.abc import Iterator, Sequence, Sized

import numpy as np
from torch import Tensor

from trainables.probes.inputs import Labelled
from trainables.probes.problem import CrossValidated, Fitted, Problem, Trial


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    yield Fitted(train.targets.bincount().double())


def cross_validate(
    problem: Problem, data: Labelled, draws: Sequence[np.ndarray]
) -> Iterator[CrossValidated]:
    """It counts all labels. The other folds' commonest would be the one that a fold lacks."""
    [whole] = fit(problem, (), data, data)
    logits = scores(problem, whole.probe, data.inputs)
    [figures] = problem.target.validated(logits[None], data.targets)
    return (CrossValidated(logits, [figures] * len(set(folds)), whole) for folds in draws)


def scores(problem: Problem, counts: Tensor, dialogs: Sized) -> Tensor:
    return counts.log().expand(len(dialogs), -1)
