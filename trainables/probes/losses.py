"""Each target's regression: logistic for classes and labels, and least squares for a number."""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from trainables.data.labels import Kind
from trainables.probes.regression import Regression

NEVER = -1e4  # the logit of a class that a fit has no example of


class OfClasses(Regression):
    """Two classes have one output, as in scikit-learn. No fit learns a number from `names` on."""

    @property
    def outputs(self) -> int:
        return 1 if self.names == 2 else self.names

    def shares(self, rows: Tensor) -> Tensor:
        weights = (rows & (self.targets < self.names)).float()
        if self.balanced:
            weights /= self._counts(weights)[:, self._known].clamp(min=1)
        return _normalized(weights)

    def logits(self, weights: Tensor, rows: Tensor) -> Tensor:
        logits = self.design.logits(weights)
        absent = self._counts(rows.float()) == 0
        if self.names == 2:
            absent = (absent[:, 1].float() - absent[:, 0].float())[:, None]
        return logits.add_(NEVER * absent[..., None]) if absent.any() else logits

    def loss(self, logits: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        if self.names == 2:
            return _logistic(logits, self._known, shares[:, None])
        true = self._known.expand(len(logits), 1, -1)
        logs = logits.log_softmax(1)
        loss = -(logs.gather(1, true)[:, 0] * shares).sum(1)
        errors = logs.exp_().mul_(shares[:, None])
        return loss, errors.scatter_add_(1, true, -shares[:, None])

    def bend(self, errors: Tensor) -> Tensor:
        return _bend(errors.abs().sum(2).mean(1, keepdim=True))

    def for_each_name(self, outputs: Tensor) -> Tensor:
        return pad(outputs, (0, 0, 1, 0)) if self.names == 2 else outputs

    def held_out_loss(self, logits: Tensor, rows: Tensor) -> float:
        """An example whose class its fit never saw is wrong under any penalty, and is left out."""
        logs = self.for_each_name(logits).log_softmax(0).gather(0, self._known[None])[0]
        return super().held_out_loss(logits, rows & (logs > NEVER / 2))

    @property
    def _known(self) -> Tensor:
        return self.targets.clamp(max=self.names - 1)

    def _counts(self, weights: Tensor) -> Tensor:
        """[fits, classes]: the summed weight of each class."""
        counts = weights.new_zeros(len(weights), self.names)
        return counts.index_add_(1, self._known, weights * (self.targets < self.names))


class OfLabels(Regression):
    """A regression for each label. They share the penalty, and their losses add up."""

    def shares(self, rows: Tensor) -> Tensor:
        if not self.balanced:
            return _normalized(rows[:, None].float())
        absent, present = self._counts(rows).clamp(min=1)
        return _normalized(rows[:, None] / torch.where(self.targets.T > 0, present, absent))

    def logits(self, weights: Tensor, rows: Tensor) -> Tensor:
        always, never = (self._counts(rows) == 0).float()
        return self.design.logits(weights).add_(NEVER * (never - always))

    def loss(self, logits: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        return _logistic(logits, self.targets.T, shares)

    def bend(self, errors: Tensor) -> Tensor:
        return _bend(errors.abs().sum(2))

    def held_out_loss(self, logits: Tensor, rows: Tensor) -> float:
        is_learnt = logits.abs() < -NEVER / 2
        return float(self.loss(logits[None], self.shares(rows[None]) * is_learnt)[0])

    def _counts(self, rows: Tensor) -> Tensor:
        """[2, fits, labels, 1]: how many of a fit's examples lack a label, and how many have it."""
        return (rows.float() @ torch.stack([1 - self.targets, self.targets]))[..., None]


class OfNumber(Regression):
    def shares(self, rows: Tensor) -> Tensor:
        return _normalized(rows[:, None].float())

    def loss(self, logits: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        residuals = logits - self.targets.T
        return (residuals.square() * shares).sum((1, 2)) / 2, residuals * shares

    def bend(self, errors: Tensor) -> Tensor:
        return errors.new_ones(len(errors), 1, 1)


REGRESSIONS: dict[Kind, type[Regression]] = {
    "classes": OfClasses,
    "labels": OfLabels,
    "number": OfNumber,
}


def _normalized(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-30)


def _logistic(logits: Tensor, has: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    sign = 1 - 2 * has
    wrong = logits * sign
    return (softplus(wrong) * shares).sum((1, 2)), wrong.sigmoid() * sign * shares


def _bend(error: Tensor) -> Tensor:
    """The mean error says how sharply the loss bends, since both vanish as a fit grows sure."""
    return error.clamp(min=1e-4)[..., None] / 2
