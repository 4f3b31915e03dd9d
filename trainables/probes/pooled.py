"""Linear and MLP probes on pooled vectors."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class Mlp(nn.Module):
    """Linear layers with ReLU and dropout between them; one layer alone is the linear probe."""

    def __init__(self, sizes: Sequence[int], dropout: float) -> None:
        super().__init__()
        layers = [nn.Linear(before, after) for before, after in pairwise(sizes)]
        self.weights = [layer.weight for layer in layers]
        self.biases = [layer.bias for layer in layers]
        self.layers = nn.ModuleList(layers)
        self.dropout = dropout

    def forward(self, features: Tensor) -> Tensor:
        return together([self], features)[0]


def together(probes: Sequence[Mlp], features: Tensor) -> Tensor:
    """The logits [probes, batch, classes] of probes of one shape, in one product per layer.

    They share one draw of noise, which each holds against its own dropout. That is the very draw
    that each would make alone, so a probe's result does not depend on its company.
    """
    x = features.expand(len(probes), -1, -1)
    dropout = torch.tensor([probe.dropout for probe in probes], device=x.device)[:, None, None]
    for depth in range(len(probes[0].weights)):
        if depth:
            x = x.relu()
            if probes[0].training:
                kept = torch.rand(x.shape[1:], device=x.device) >= dropout
                x = x * (kept / (1 - dropout))
        weights = torch.stack([probe.weights[depth] for probe in probes])
        biases = torch.stack([probe.biases[depth] for probe in probes])
        x = torch.baddbmm(biases[:, :, None], weights, x.mT).mT
    return x


def width_for(weights: int, features: int, hidden_layers: int) -> int:
    """The hidden width w at which (hidden_layers - 1) w² + features w is about `weights`."""
    square = hidden_layers - 1
    return round(((features**2 + 4 * square * weights) ** 0.5 - features) / (2 * square))
