"""The method `zero-shot`: the frozen model's own answer to a question about the dialog.

Its features are the log-likelihoods of the labels' words. A model likes some words whatever it is
asked, so each loses its mean over the training texts. No label is read for that.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.problem import Fitted, Problem, Trial


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    probe = build(problem, trials[0], train.inputs)
    probe.load_state_dict(weights := {"liking": _relative(train.inputs).mean(0)})
    yield Fitted(probe, {"lean": 0}, weights)


def build(problem: Problem, trial: Trial, inputs: Vectors) -> nn.ParameterDict:
    return nn.ParameterDict({"liking": torch.zeros(len(problem.target.names))})


def scores(problem: Problem, probe: nn.ParameterDict, inputs: Vectors) -> Tensor:
    return _relative(inputs) - probe["liking"].cpu()


def _relative(inputs: Vectors) -> Tensor:
    return inputs.features.log_softmax(1)
