"""What every probe is trained for: cross-entropy on labels, judged by validation accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trainables.training.batches import at_random
from trainables.training.learner import Epoch
from trainables.training.loop import Objective

UNSEEN = -100  # a label that training never had: it adds no loss, and no prediction can match it


class Inputs(Protocol):
    """The encoded examples of one split, and how a kind of probe reads them."""

    def parts(self, examples: np.ndarray) -> list[np.ndarray]:
        """The pieces in which a batch is cheapest to compute."""

    def sorted(self, size: int) -> list[np.ndarray]: ...

    def logits(self, probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        """[probes, examples, classes]"""


@dataclass(frozen=True)
class Labelled:
    inputs: Inputs
    targets: Tensor


def class_indices(labels: Sequence[str], classes: Sequence[str]) -> Tensor:
    index = {label: number for number, label in enumerate(classes)}
    return torch.tensor([index.get(label, UNSEEN) for label in labels])


def all_logits(probes: Sequence[Any], inputs: Inputs, batch_size: int) -> Tensor:
    """[probes, examples, classes], in the order of the split."""
    batches = inputs.sorted(batch_size)
    logits = torch.cat([inputs.logits(probes, batch).float() for batch in batches], 1)
    return logits[:, np.argsort(np.concatenate(batches))]


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """[probes]"""
    flat = logits.float().flatten(0, 1)
    losses = cross_entropy(flat, targets.repeat(len(logits)), reduction="none", ignore_index=UNSEEN)
    return losses.view(len(logits), -1).sum(1)


def accuracy(predictions: Tensor, targets: Tensor) -> float:
    return 100 * int((predictions == targets).sum()) / len(targets)


def objective(train: Labelled, validation: Labelled, batch_size: int) -> Objective:
    def losses(probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        return summed_loss(train.inputs.logits(probes, examples), train.targets[examples])

    def validate(probes: Sequence[Any]) -> list[Epoch]:
        logits = all_logits(probes, validation.inputs, batch_size)
        known = max(1, int((validation.targets != UNSEEN).sum()))
        return [
            {"val_loss": loss / known, "val_accuracy": accuracy(own.argmax(1), validation.targets)}
            for own, loss in zip(
                logits, summed_loss(logits, validation.targets).tolist(), strict=True
            )
        ]

    return Objective(
        # Not of like length: length goes with the label, and MSP would lose accuracy.
        batches=lambda random: at_random(len(train.targets), batch_size, random),
        parts=train.inputs.parts,
        losses=losses,
        terms=len(train.targets),
        validate=validate,
    )
