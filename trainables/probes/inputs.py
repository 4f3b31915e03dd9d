"""Examples in the forms that probes read: pooled vectors, or the states of their tokens."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainables.models.budgets import BYTES_UNMAPPED
from trainables.models.representations import source_masks
from trainables.training import batches
from trainables.training.device import sent

# One more pass through a decoder costs about as much as this much padding, in tokens times width.
# The figure for a GPU is an estimate.
PADDING_PER_PASS = {"cpu": 800_000, "cuda": 8_000_000}
VECTORS_AT_ONCE = 2048  # in scoring, where small batches would only add calls


@dataclass(frozen=True)
class Labelled:
    inputs: Any  # `Vectors`, `TokenStates` or a list of dialogs, as the method reads them
    targets: Tensor

    def only(self, examples: np.ndarray) -> "Labelled":
        if isinstance(self.inputs, list):
            return Labelled([self.inputs[n] for n in examples], self.targets[examples])
        return Labelled(self.inputs.only(examples), self.targets[examples])


@dataclass(frozen=True)
class Vectors:
    features: Tensor  # [examples, features]
    device: torch.device

    def parts(self, examples: np.ndarray) -> list[np.ndarray]:
        return [examples]

    def sorted(self, size: int) -> list[np.ndarray]:
        return batches.in_order(len(self.features), max(size, VECTORS_AT_ONCE))

    def only(self, examples: np.ndarray) -> "Vectors":
        return Vectors(self.features[examples], self.device)

    def logits(self, probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        features = sent(self.features.index_select(0, torch.from_numpy(examples)), self.device)
        return torch.stack([probe(features) for probe in probes])


@dataclass(frozen=True)
class TokenStates:
    chunks: Sequence[np.ndarray]  # each [tokens, width]: its examples' tokens, end to end
    spans: np.ndarray  # [examples, 4]: the first row, the border, the length and the chunk
    device: torch.device

    @property
    def width(self) -> int:
        return self.chunks[0].shape[1]

    def parts(self, examples: np.ndarray) -> list[np.ndarray]:
        return [examples[part] for part in self.parts_by(self.spans[examples, 2])]

    def parts_by(self, lengths: np.ndarray) -> list[np.ndarray]:
        """Split a batch of these lengths into parts with little padding, as positions in it."""
        worth = PADDING_PER_PASS[self.device.type] // self.width
        return batches.in_parts(np.arange(len(lengths)), lengths, worth)

    def sorted(self, size: int) -> list[np.ndarray]:
        return batches.by_length(self.spans[:, 2], size)

    def only(self, examples: np.ndarray) -> "TokenStates":
        return TokenStates(self.chunks, self.spans[examples], self.device)

    def batch(self, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        """The examples' states and `source_masks`. The examples may have several axes."""
        spans = self.spans[examples.ravel()]
        longest = spans[:, 2].max()
        padded = np.empty((len(spans), longest, self.width), self.chunks[0].dtype)
        for row, (first, _, length, chunk) in zip(padded, spans.tolist(), strict=True):
            row[:length] = self.chunks[chunk][first : first + length]
            row[length:] = row[length - 1]  # padding, which the masks hide
        _, borders, lengths, _ = torch.from_numpy(spans).T
        states, masks = (
            sent(each, self.device).unflatten(0, examples.shape)
            for each in (as_tensor(padded), source_masks(borders, lengths, longest))
        )
        return states, masks

    def logits(self, probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        """A probe may be a whole `DecoderStack`."""
        inputs = self.batch(examples)
        found = (probe(*inputs) for probe in probes)
        return torch.cat([logits.view(-1, *logits.shape[-2:]) for logits in found])


def all_logits(probes: Sequence[Any], inputs: Vectors | TokenStates, batch_size: int) -> Tensor:
    """[probes, examples, classes], in the order of the split."""
    batches = inputs.sorted(batch_size)
    logits = torch.cat([inputs.logits(probes, batch).float() for batch in batches], 1)
    return logits[:, np.argsort(np.concatenate(batches))]


def as_tensor(array: np.ndarray) -> Tensor:
    """NumPy has no bf16, so a file holds that as int16."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor


def as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def room_for(rows: int, width: int) -> Tensor:
    """An empty matrix in fp32. A large one lies in a temporary file, to spare memory."""
    if (size := 4 * rows * width) <= BYTES_UNMAPPED:
        return torch.empty(rows, width)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is an error now, and a crash later
            os.posix_fallocate(file.fileno(), 0, size)
        return torch.from_numpy(np.memmap(file, np.float32, shape=(rows, width)))
