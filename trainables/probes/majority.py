"""The baseline that answers every example with the commonest training label."""

from collections.abc import Iterator, Sequence, Sized

from torch import Tensor

from trainables.probes.inputs import Labelled
from trainables.probes.problem import Fitted, Problem, Trial


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    yield Fitted(train.targets.bincount().double())


def scores(problem: Problem, counts: Tensor, dialogs: Sized) -> Tensor:
    return counts.log().expand(len(dialogs), -1)
