"""The method `attention`: a linear layer on tokens that a few learned queries have pooled.

It reads what MSP reads, the history, the current turn and both, but it has no decoder.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from trainables.probes import adam, scale
from trainables.probes.adam import scores as scores
from trainables.probes.inputs import Labelled, TokenStates
from trainables.probes.problem import Fitted, Problem, Trial

SOURCES = 3
SAMPLE = 500  # training examples, whose tokens give the moments


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    moments = _moments(train.inputs)
    for trial in trials:
        probe = build(problem, trial, train.inputs)
        probe.moments.copy_(moments)
        yield from adam.fit(problem, [trial], [probe], adam.objective(problem, train, validation))


def build(problem: Problem, trial: Trial, inputs: TokenStates) -> "AttentionProbe":
    torch.manual_seed(trial.seed)
    return AttentionProbe(inputs.width, problem.settings["queries"], len(problem.target.names))


class AttentionProbe(nn.Module):
    """The queries start near zero, so it begins as a linear probe of the sources' means."""

    moments: Tensor

    def __init__(self, width: int, queries: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.ones(2, width))
        self.queries = nn.Parameter(torch.randn(SOURCES, queries, width) / width)
        self.output = nn.Linear(SOURCES * queries * width, outputs)

    def forward(self, states: Tensor, masks: Tensor) -> Tensor:
        """Logits, from states [batch, tokens, width] and `source_masks`."""
        tokens = (states - self.moments[0]) / self.moments[1]
        matches = torch.einsum("btw,sqw->bsqt", tokens, self.queries).float()
        attention = matches.masked_fill(~masks[:, :, None], -1e9).softmax(-1)
        return self.output((attention.flatten(1, 2) @ tokens).flatten(1))


def _moments(inputs: TokenStates) -> Tensor:
    sample = np.random.default_rng(0).permutation(len(inputs.spans))[:SAMPLE]
    tokens = (inputs.batch(np.array([example]))[0][0].float().cpu() for example in sample)
    return scale.moments(torch.cat(list(tokens)))
