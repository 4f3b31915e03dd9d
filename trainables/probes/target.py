"""What a probe predicts. A target turns labels into tensors, and owns its loss and its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trainables.probes.methods import Metric
from trainables.probes.metrics import METRICS, Tally


@dataclass(frozen=True)
class Classes:
    """One class for each example."""

    names: Sequence[str]  # those of the training split, in the order of the logits
    metric: Metric = "accuracy"  # by which epochs and points are chosen
    balanced: bool = False  # whether every class weighs the same in the loss

    def encode(self, labels: Sequence[str]) -> Tensor:
        """Each label's number. Those that training never had come after the last logit."""
        known = [*self.names, *sorted(set(labels) - set(self.names))]
        numbers = {label: number for number, label in enumerate(known)}
        return torch.tensor([numbers[label] for label in labels])

    def predicted(self, logits: Tensor) -> list[str]:
        return [self.names[number] for number in logits.argmax(1).tolist()]

    def probabilities(self, logits: Tensor) -> np.ndarray:
        return logits.float().softmax(1).cpu().numpy()

    def weights(self, targets: Tensor) -> Tensor | None:
        """The class weights for these training targets. An example's mean weight stays 1."""
        if not self.balanced:
            return None
        counts = targets.bincount()
        return len(targets) / (len(counts) * counts)

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Each probe's summed cross-entropy, from logits [probes, examples, classes].

        A label that training never had adds no loss.
        """
        unseen = len(self.names)
        flat, repeated = logits.float().flatten(0, 1), targets.clamp(max=unseen).repeat(len(logits))
        losses = cross_entropy(flat, repeated, weights, reduction="none", ignore_index=unseen)
        return losses.view(len(logits), -1).sum(1)

    def validated(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> list[dict[str, float]]:
        """Each probe's mean loss, its accuracy and the metric, under their names in a result."""
        truth = targets.cpu().numpy()
        known = max(1, int((truth < len(self.names)).sum()))
        losses = self.loss(logits, targets, weights).tolist()
        return [
            {"val_loss": loss / known} | self.metrics(truth, predicted, "val")
            for loss, predicted in zip(losses, logits.argmax(2).cpu().numpy(), strict=True)
        ]

    def metrics(self, truth: np.ndarray, predicted: np.ndarray, split: str) -> dict[str, float]:
        tally = Tally.of(truth, predicted)
        return {
            f"{split}_{name}": float(METRICS[name](tally)) for name in ("accuracy", self.metric)
        }
