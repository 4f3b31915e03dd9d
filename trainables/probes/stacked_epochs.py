"""An epoch of several MLP probes at once: the points of a search, or the replicates of a winner."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from trainables.models.budgets import FEATURE_BYTES_HELD, PROBE_WEIGHTS_AT_ONCE
from trainables.probes.stack import Stack
from trainables.training import pulse
from trainables.training.device import sent
from trainables.training.learner import Learner
from trainables.training.stacking import Restacking, randoms_of

STEPS_AT_ONCE = 16  # one call fetches the examples of this many steps, and one draws their dropout


class StackedEpochs:
    """Called as `Objective.epoch`. A probe's batches and dropout follow from its own seed alone."""

    def __init__(
        self,
        features: Tensor,
        targets: Tensor,
        class_weights: Tensor | None,
        batch_size: int,
        on: Accelerator,
    ) -> None:
        self.features, self.targets, self.class_weights = features, targets, class_weights
        self.size, self.device = min(batch_size, len(targets)), on.device
        self.dtype = torch.bfloat16 if on.mixed_precision == "bf16" else torch.float32
        if features.numel() * self.dtype.itemsize <= FEATURE_BYTES_HELD:
            self.features = features.to(self.device, self.dtype)
        self.stacked = Restacking(self._stacks)

    @torch.no_grad()
    def __call__(self, learners: Sequence[Learner], epoch: int) -> Tensor:
        """Each learner's summed loss."""
        losses = torch.cat([self._epoch(stack, epoch) for stack in self.stacked.of(learners)])
        likely = max(learner.likely_epochs for learner in learners)
        pulse.beat(epoch + 1, likely, f"epoch {epoch + 1}")
        return losses

    def _stacks(self, learners: Sequence[Learner]) -> list[Stack]:
        weights = sum(weight.numel() for weight in learners[0].weights.values())
        most = max(1, PROBE_WEIGHTS_AT_ONCE[self.device.type] // weights)
        starts = range(0, len(learners), most)
        return [Stack(learners[start : start + most], self.dtype) for start in starts]

    def _epoch(self, stack: Stack, epoch: int) -> Tensor:
        total = torch.zeros(len(stack.learners), device=self.device)
        for x, kept, wanted, weight in self._blocks(stack, epoch):
            masks = zip(*(mask.unbind() for mask in kept), strict=True) if kept else [()] * len(x)
            steps = zip(x.unbind(), masks, wanted.unbind(), weight.unbind(), strict=True)
            total -= (torch.stack([stack.step(*each) for each in steps]) * wanted).sum((0, 2, 3))
        return total * self._divisor

    @property
    def _divisor(self) -> float:
        """The mean batch size, so that an example weighs the same in the short last batch."""
        return len(self.targets) / -(-len(self.targets) // self.size)

    def _blocks(
        self, stack: Stack, epoch: int
    ) -> Iterator[tuple[Tensor, list[Tensor], Tensor, Tensor]]:
        """The arguments of `Stack.step`, for several steps along a first axis."""
        randoms = list(randoms_of(stack.learners, epoch))
        noises = [torch.Generator(self.device).manual_seed(int(r.integers(2**63))) for r in randoms]
        count = len(self.targets)
        # [steps, seeds, batch]. The last batch is filled up with -1, which gets no weight.
        padded = np.pad(
            [r.permutation(count) for r in randoms],
            ((0, 0), (0, -count % self.size)),
            constant_values=-1,
        )
        order = torch.from_numpy(padded.reshape(len(randoms), -1, self.size).swapaxes(0, 1).copy())
        dropouts = [learner.dropout for learner in stack.learners]
        dropout = torch.tensor(dropouts, device=self.device)[:, None, None]
        scale = (1 / (1 - dropout)).to(self.dtype)
        *widths, classes = (weight.shape[1] for weight in stack.weights)
        names = torch.arange(classes, device=self.device)[:, None]
        blocks = (
            sent(order, each.device).split(STEPS_AT_ONCE) for each in (self.features, self.targets)
        )
        for rows, examples in zip(*blocks, strict=True):
            x = self.features.index_select(0, rows.flatten() % count)  # 5 times as fast as [rows]
            x = sent(x.unflatten(0, rows.shape), self.device).to(self.dtype)
            targets = self.targets[examples][:, :, None]
            weight = (examples[:, :, None] >= 0) / self._divisor
            if self.class_weights is not None:
                weight *= self.class_weights[targets]
            kept = []
            for width in widths:
                shape = len(x), width, self.size
                draws = [torch.rand(shape, generator=each, device=self.device) for each in noises]
                kept.append((torch.stack(draws, 1) >= dropout) * scale)
            yield x, kept, (targets == names) * weight, weight
