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
from trainables.training.device import sent

# One more pass through a decoder costs about as much as this much padding, in tokens times width.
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

    def only(self, examples: np.ndarray) -> "Vectors":
        return Vectors(self.features[examples], self.device)

    def logits(self, probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        features = sent(self.features.index_select(0, torch.from_numpy(examples)), self.device)
        if isinstance(probes[0], Mlp):
            return together(probes, features)
        return torch.stack([probe(features) for probe in probes])


@dataclass(frozen=True)
class TokenStates:
    states: Tensor  # [tokens, width]: every example's tokens, end to end
    spans: np.ndarray  # [examples, 3]: the first row in `states`, the border, the length
    device: torch.device

    def parts(self, examples: np.ndarray) -> list[np.ndarray]:
        return [examples[part] for part in self.parts_by(self.spans[examples, 2])]

    def parts_by(self, lengths: np.ndarray) -> list[np.ndarray]:
        """Split a batch of these lengths into parts with little padding, as positions in it."""
        worth = PADDING_PER_PASS[self.device.type] // self.states.shape[1]
        return batches.in_parts(np.arange(len(lengths)), lengths, worth)

    def sorted(self, size: int) -> list[np.ndarray]:
        return batches.by_length(self.spans[:, 2], size)

    def only(self, examples: np.ndarray) -> "TokenStates":
        return TokenStates(self.states, self.spans[examples], self.device)

    def batch(self, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        """The examples' states and `source_masks`. The examples may have several axes."""
        first, borders, lengths = torch.from_numpy(self.spans[examples.ravel()]).T
        longest = self.spans[examples, 2].max()
        # Padding repeats an example's last token, and the masks hide it.
        rows = first[:, None] + torch.minimum(torch.arange(longest), lengths[:, None] - 1)
        states, masks = (
            sent(each, self.device).unflatten(0, examples.shape)
            for each in (self.states[rows], source_masks(borders, lengths, longest))
        )
        return states, masks

    def logits(self, probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        """A probe may be a whole `DecoderStack`."""
        inputs = self.batch(examples)
        found = (probe(*inputs) for probe in probes)
        return torch.cat([logits.view(-1, *logits.shape[-2:]) for logits in found])
