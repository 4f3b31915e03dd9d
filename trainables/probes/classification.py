"""What every probe is trained for: cross-entropy on labels, judged on validation data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn.functional import cross_entropy

from trainables.probes.inputs import TokenStates, Vectors
from trainables.probes.methods import Metric
from trainables.probes.metrics import METRICS, Tally
from trainables.probes.msp.decoder_stack import DecoderEpochs
from trainables.probes.stacked_epochs import StackedEpochs
from trainables.training.batches import at_random
from trainables.training.device import sent
from trainables.training.learner import Epoch
from trainables.training.loop import Objective

UNSEEN = -100  # a label that training never had: it adds no loss, and no prediction can match it


class Inputs(Protocol):
    """The encoded examples of one split, and how a kind of probe reads them."""

    def parts(self, examples: np.ndarray) -> list[np.ndarray]:
        """The pieces in which a batch is cheapest to compute."""

    def sorted(self, size: int) -> list[np.ndarray]: ...

    def only(self, examples: np.ndarray) -> "Inputs": ...

    def logits(self, probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        """[probes, examples, classes]"""


@dataclass(frozen=True)
class Labelled:
    inputs: Inputs
    targets: Tensor
    truth: np.ndarray | None = None  # as `targets`, with a number for each unseen label too

    def only(self, examples: np.ndarray) -> "Labelled":
        """A subset of the examples. It drops `truth`, which training data does not need."""
        return Labelled(self.inputs.only(examples), self.targets[examples])


def class_indices(labels: Sequence[str], classes: Sequence[str]) -> Tensor:
    index = {label: number for number, label in enumerate(classes)}
    return torch.tensor([index.get(label, UNSEEN) for label in labels])


def all_logits(probes: Sequence[Any], inputs: Inputs, batch_size: int) -> Tensor:
    """[probes, examples, classes], in the order of the split."""
    batches = inputs.sorted(batch_size)
    logits = torch.cat([inputs.logits(probes, batch).float() for batch in batches], 1)
    return logits[:, np.argsort(np.concatenate(batches))]


def summed_loss(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Each probe's cross-entropy, summed over the examples. `weights` are the class weights."""
    flat, repeated = logits.float().flatten(0, 1), targets.repeat(len(logits))
    losses = cross_entropy(flat, repeated, weights, reduction="none", ignore_index=UNSEEN)
    return losses.view(len(logits), -1).sum(1)


def accuracy(predictions: Tensor, targets: Tensor) -> float:
    return 100 * int((predictions == targets).sum()) / len(targets)


def balanced_weights(targets: Tensor) -> Tensor:
    """Every class gets the same total weight, and the mean weight of an example stays 1."""
    counts = targets.bincount()
    return len(targets) / (len(counts) * counts)


def objective(
    train: Labelled,
    validation: Labelled,
    batch_size: int,
    metric: Metric = "accuracy",
    *,
    balanced: bool = False,
    stacked_on: Accelerator | None = None,
) -> Objective:
    """The objective that trains probes on `train` and judges them on `validation`.

    The validation loss has the same class weights as the training loss. With `stacked_on`, the
    probes train as one stack on that device, which works for our own MLPs and for decoder probes
    that `can_be_stacked`.
    """
    weights = balanced_weights(train.targets) if balanced else None
    truth = validation.targets.cpu().numpy() if validation.truth is None else validation.truth
    known = max(1, int((validation.targets != UNSEEN).sum()))

    def losses(probes: Sequence[Any], examples: np.ndarray) -> Tensor:
        targets = train.targets[sent(torch.from_numpy(examples), train.targets.device)]
        return summed_loss(train.inputs.logits(probes, examples), targets, weights)

    def figures(predicted: Tensor, loss: float) -> Epoch:
        epoch = {"val_loss": loss / known, "val_accuracy": accuracy(predicted, validation.targets)}
        if metric != "accuracy":
            tally = Tally.of(truth, predicted.cpu().numpy())
            epoch[f"val_{metric}"] = float(METRICS[metric](tally))
        return epoch

    def validate(probes: Sequence[Any]) -> list[Epoch]:
        if isinstance(epoch, DecoderEpochs):
            probes = [epoch.stacked.stack]
        logits = all_logits(probes, validation.inputs, batch_size)
        summed = summed_loss(logits, validation.targets, weights).tolist()
        return [figures(*both) for both in zip(logits.argmax(2), summed, strict=True)]

    epoch: StackedEpochs | DecoderEpochs | None = None
    if stacked_on and isinstance(train.inputs, Vectors):
        epoch = StackedEpochs(train.inputs.features, train.targets, weights, batch_size, stacked_on)
    elif stacked_on and isinstance(train.inputs, TokenStates):
        epoch = DecoderEpochs(train.inputs, train.targets, weights, batch_size, stacked_on)
    return Objective(
        # Batches are not grouped by length: it correlates with the label, and MSP would suffer.
        batches=lambda random: at_random(len(train.targets), batch_size, random),
        parts=train.inputs.parts,
        losses=losses,
        terms=len(train.targets),
        validate=validate,
        epoch=epoch,
    )
