"""The methods `linear-adam`, `mlp` and `mlp-deep`, on pooled vectors (Saleh et al. 2020)."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from trainables.probes import adam
from trainables.probes.adam import scores as scores
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.mlp_stack import StackedEpochs
from trainables.probes.msp.method import weights_of_msp
from trainables.probes.problem import Fitted, Problem, Trial


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    probes = [build(problem, trial, train.inputs) for trial in trials]
    goal = adam.objective(problem, train, validation, StackedEpochs)
    return adam.fit(problem, trials, probes, goal)


def build(problem: Problem, trial: Trial, inputs: Vectors) -> "Mlp":
    features, depth = inputs.features.shape[1], problem.settings["hidden_layers"]
    width = problem.settings.get("width", 0)
    if depth and not width:
        width = width_for(weights_of_msp(problem, trial), features, depth)
    torch.manual_seed(trial.seed)
    return Mlp([features, *[width] * depth, len(problem.target.names)], trial.dropout)


class Mlp(nn.Module):
    """Linear layers with ReLU and dropout between them; one layer alone is the linear probe."""

    def __init__(self, sizes: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        for layer in list(self.layers)[:-1]:
            x = nn.functional.dropout(layer(x).relu(), self.dropout, self.training)
        return self.layers[-1](x)


def width_for(weights: int, features: int, hidden_layers: int) -> int:
    """The hidden width w at which (hidden_layers - 1) w² + features w is about `weights`."""
    square = hidden_layers - 1
    return round(((features**2 + 4 * square * weights) ** 0.5 - features) / (2 * square))
