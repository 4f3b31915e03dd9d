"""Linear and MLP probes on pooled vectors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class Mlp(nn.Module):
    """Linear layers with ReLU and dropout between them; one layer alone is the linear probe."""

    def __init__(self, sizes: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.dropout = dropout


def together(probes: Sequence[Any], features: Tensor) -> Tensor:
    """The logits [probes, batch, classes] of `Mlp`s of one shape.

    They share one draw of random numbers, which each compares with its own dropout rate. Each would
    make the same draw alone, so a probe's result does not depend on the others.
    """
    # The first layers are large: copying them into one costs as much as the single product saves.
    first, *later = zip(*(probe.layers for probe in probes), strict=True)
    if torch.is_autocast_enabled(device := features.device.type):  # cast once, not for each probe
        features = features.to(torch.get_autocast_dtype(device))
    x = torch.stack([layer(features) for layer in first])
    dropout = torch.tensor([probe.dropout for probe in probes], device=x.device)[:, None, None]
    for layers in later:
        x = x.relu()
        weights = torch.stack([layer.weight for layer in layers])
        if probes[0].training:
            x = x * (torch.rand(x.shape[1:], device=x.device) >= dropout)
            weights = weights / (1 - dropout)  # cheaper than scaling the activations
        biases = torch.stack([layer.bias for layer in layers])
        x = torch.baddbmm(biases[:, None], x, weights.mT)
    return x


def width_for(weights: int, features: int, hidden_layers: int) -> int:
    """The hidden width w at which (hidden_layers - 1) w² + features w is about `weights`."""
    square = hidden_layers - 1
    return round(((features**2 + 4 * square * weights) ** 0.5 - features) / (2 * square))
