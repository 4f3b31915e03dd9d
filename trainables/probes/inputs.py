"""Encoded examples, memory-mapped, in the two forms that probes read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainables.models.representations import source_masks
from trainables.probes.pooled import Mlp, together
from trainables.training import batches

# One more pass through a decoder costs about as much as so much padding, in tokens times width.
# The figure for a GPU is an estimate.
PADDING_PER_PASS = {"cpu": 800_000, "cuda": 8_000_000}


@dataclass(frozen=True)
class Vectors:
    features: Tensor  # [examples, features]
    device: torch.device

    def parts(self, examples: np.ndarray) -> list[np.ndarray]:
        return [examples]

    def sorted(self, size: int) -> list[np.ndarray]:
        return batches.in_order(len(self.features), size)

    def logits(self, probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        features = self.features.index_select(0, torch.from_numpy(examples)).to(self.device)
        if isinstance(probes[0], Mlp):
            return together(probes, features)
        return torch.stack([probe(features) for probe in probes])


@dataclass(frozen=True)
class TokenStates:
    states: Tensor  # [tokens, width]: every example's tokens, end to end
    spans: np.ndarray  # [examples, 3]: the first row in `states`, the border, the length
    device: torch.device

    def parts(self, examples: np.ndarray) -> list[np.ndarray]:
        worth = PADDING_PER_PASS[self.device.type] // self.states.shape[1]
        return batches.in_parts(examples, self.spans[:, 2], worth)

    def sorted(self, size: int) -> list[np.ndarray]:
        return batches.by_length(self.spans[:, 2], size)

    def logits(self, probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        first, borders, lengths = torch.from_numpy(self.spans[examples]).T
        longest = int(lengths.max())
        # Padding repeats an example's last token, and the masks hide it.
        rows = first[:, None] + torch.minimum(torch.arange(longest), lengths[:, None] - 1)
        states = self.states[rows].to(self.device)
        masks = source_masks(borders, lengths, longest).to(self.device)
        return torch.stack([probe(states, masks) for probe in probes])
