"""What a probe predicts. A target turns labels into tensors, and owns its loss and its metrics.

Logits are [..., examples, outputs], with an output for each of the target's `names`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, softplus

from trainables.data.labels import Kind, of_set, sizes_of, usual_positive
from trainables.probes.methods import METRICS, Metric
from trainables.probes.scoring import Predictions, score


@dataclass(frozen=True)
class Target(ABC):
    kind: ClassVar[Kind]

    names: Sequence[str]  # those of the training split, in the order of the logits
    metric: Metric = "accuracy"  # by which epochs and points are chosen
    balanced: bool = False  # whether every class weighs the same in the loss
    positive: str | None = None  # the class that is to be detected

    @abstractmethod
    def encode(self, labels: Sequence[str]) -> Tensor: ...

    @abstractmethod
    def predicted(self, logits: Tensor) -> list[str]:
        """Each example's label."""

    @abstractmethod
    def decided(self, logits: Tensor) -> Tensor:
        """The predictions, in the form that `encode` gives."""

    @abstractmethod
    def mean(self, logits: Tensor, axis: int = -1) -> Tensor:
        """The probabilities, or the number. Less `wanted`, it is the derivative of the loss."""

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """The loss of each example. `targets` may lack the first axes of the logits."""

    @abstractmethod
    def prior(self, targets: Tensor) -> Tensor:
        """The logits of a probe that has learnt these targets and reads nothing."""

    def weights(self, targets: Tensor) -> Tensor | None:
        """The class weights for these training targets. An example's mean weight stays 1."""
        return None

    def wanted(self, targets: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """The ideal `mean` of each example, and its weight in the loss, with outputs last."""
        return targets, torch.ones_like(targets)

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        return self.losses(logits, targets, weights).sum(-1)

    def validated(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> list[dict[str, float]]:
        """Each probe's mean loss and its metrics, under their names in a result."""
        losses, count = self.loss(logits, targets, weights).tolist(), self._with_a_loss(targets)
        each, targets = zip(losses, logits.cpu(), strict=True), targets.cpu()
        return [{"val_loss": loss / count} | self.metrics(own, targets) for loss, own in each]

    def metrics(self, logits: Tensor, targets: Tensor) -> dict[str, float]:
        """The metric on validation data, and any accuracy. One that is not defined counts as 0."""
        found = self.compared(logits, targets, with_scores=self.metric in ("auroc", "recall_at_1"))
        names = (name for name in METRICS[self.kind] if name in ("accuracy", self.metric))
        return {f"val_{name}": score(name, found) or 0.0 for name in names}

    def compared(self, logits: Tensor, targets: Tensor, *, with_scores: bool) -> Predictions:
        scores = self.mean(logits.double()).cpu().numpy() if with_scores else None
        positive = None if self.positive is None else self.names.index(self.positive)
        true, predicted = self._plain(targets), self._plain(self.decided(logits))
        return Predictions(true, predicted, scores, positive)

    def _plain(self, targets: Tensor) -> np.ndarray:
        return targets.cpu().numpy()

    def _with_a_loss(self, targets: Tensor) -> int:
        return len(targets)


@dataclass(frozen=True)
class Classes(Target):
    """One class for each example. A class that training never had adds no loss."""

    kind = "classes"

    def encode(self, labels: Sequence[str]) -> Tensor:
        """Each label's number. Those that training never had come after the last logit."""
        known = [*self.names, *sorted(set(labels) - set(self.names))]
        numbers = {label: number for number, label in enumerate(known)}
        return torch.tensor([numbers[label] for label in labels])

    def predicted(self, logits: Tensor) -> list[str]:
        return [self.names[number] for number in self.decided(logits).tolist()]

    def decided(self, logits: Tensor) -> Tensor:
        return logits.argmax(-1)

    def mean(self, logits: Tensor, axis: int = -1) -> Tensor:
        return logits.log_softmax(axis).exp()

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        unseen, shape = len(self.names), logits.shape[:-1]
        flat, each = logits.float().flatten(0, -2), targets.clamp(max=unseen).expand(shape)
        losses = cross_entropy(flat, each.flatten(), weights, reduction="none", ignore_index=unseen)
        return losses.view(shape)

    def prior(self, targets: Tensor) -> Tensor:
        counts = targets.bincount(minlength=len(self.names)).clamp(min=1)
        return (counts / counts.sum()).log()

    def weights(self, targets: Tensor) -> Tensor | None:
        if not self.balanced:
            return None
        counts = targets.bincount(minlength=len(self.names))
        return len(targets) / (counts.count_nonzero() * counts.clamp(min=1))

    def wanted(self, targets: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        weight = torch.ones_like(targets) if weights is None else weights[targets]
        return one_hot(targets, len(self.names)), weight[..., None]

    def _with_a_loss(self, targets: Tensor) -> int:
        return max(1, int((targets < len(self.names)).sum()))


@dataclass(frozen=True)
class Labels(Target):
    """Any number of labels for each example, each with a logistic output of its own."""

    kind = "labels"

    def encode(self, labels: Sequence[str]) -> Tensor:
        sets = (set(json.loads(label)) for label in labels)
        return torch.tensor([[name in own for name in self.names] for own in sets]).float()

    def predicted(self, logits: Tensor) -> list[str]:
        rows = self.decided(logits).tolist()
        return [of_set(n for n, has in zip(self.names, row, strict=True) if has) for row in rows]

    def decided(self, logits: Tensor) -> Tensor:
        return logits > 0

    def mean(self, logits: Tensor, axis: int = -1) -> Tensor:
        return logits.sigmoid()

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        _, weight = self.wanted(targets, weights)
        return (softplus(logits.float() * (1 - 2 * targets)) * weight).sum(-1)

    def prior(self, targets: Tensor) -> Tensor:
        absent, present = _sides(targets)
        return (present / absent).log()

    def weights(self, targets: Tensor) -> Tensor | None:
        return len(targets) / (2 * _sides(targets)) if self.balanced else None

    def wanted(self, targets: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        if weights is None:
            return super().wanted(targets, weights)
        return targets, torch.where(targets > 0, weights[1], weights[0])

    def _plain(self, targets: Tensor) -> np.ndarray:
        return targets.bool().cpu().numpy()


def _sides(targets: Tensor) -> Tensor:
    """[2, labels]: how many examples lack each label, and how many have it. Neither is 0."""
    return torch.stack([(1 - targets).sum(0), targets.sum(0)]).clamp(min=0.5)


@dataclass(frozen=True)
class Number(Target):
    """A number for each example. A probe learns it standardized, by least squares."""

    kind = "number"

    centre: float = 0
    spread: float = 1

    def encode(self, labels: Sequence[str]) -> Tensor:
        values = (np.array(labels, float) - self.centre) / self.spread
        return torch.from_numpy(values).float()[:, None]

    def predicted(self, logits: Tensor) -> list[str]:
        return list(map(str, (self.centre + self.spread * logits[:, 0].double()).tolist()))

    def decided(self, logits: Tensor) -> Tensor:
        return logits

    def mean(self, logits: Tensor, axis: int = -1) -> Tensor:
        return logits.clone()

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        return (logits.float() - targets).square().sum(-1) / 2

    def prior(self, targets: Tensor) -> Tensor:
        return targets.mean(0)

    def _plain(self, targets: Tensor) -> np.ndarray:
        return targets[:, 0].double().cpu().numpy()


TARGETS: dict[Kind, type[Target]] = {"classes": Classes, "number": Number, "labels": Labels}


def target_of(
    kind: Kind, labels: Sequence[str], metric: Metric, balanced: bool, positive: str | None
) -> Target:
    """The target that these training labels define."""
    names, positive = sorted(sizes_of(labels, kind)), positive or usual_positive(labels, kind)
    target = TARGETS[kind](names, metric, balanced, positive)
    if isinstance(target, Number):
        values = np.array(labels, float)
        return replace(target, centre=float(values.mean()), spread=float(values.std()))
    return target
