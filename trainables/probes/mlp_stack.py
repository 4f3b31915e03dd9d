"""Many MLPs as one set of tensors, so that a step costs the same few calls however many they are.

The backward pass is written out. Autograd would triple the calls, and copy each gradient.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from trainables.models.budgets import FEATURE_BYTES_HELD, PROBE_WEIGHTS_AT_ONCE
from trainables.probes.inputs import Labelled
from trainables.probes.target import Target
from trainables.training import progress
from trainables.training.device import sent
from trainables.training.learner import Learner
from trainables.training.resume import Saver
from trainables.training.stacking import StackedAdam, randoms_of

STEPS_AT_ONCE = 16  # one call fetches the examples of this many steps, and one draws their dropout


class Stack:
    """The learners are `Mlp`s of one shape that have taken the same number of steps."""

    def __init__(self, learners: Sequence[Learner], target: Target, dtype: torch.dtype) -> None:
        self.learners, self.target, self.adam = learners, target, StackedAdam(learners)
        # In fp32: a layer's weights, then its biases, and so on.
        self.masters, self.gradients = self.adam.masters, self.adam.gradients
        # What the passes read and write. In fp32 these are the tensors above.
        self.copies = [master.to(dtype) for master in self.masters]
        self.sums = [gradient.to(dtype) for gradient in self.gradients]
        self.weights, self.biases = self.copies[::2], [b[..., None] for b in self.copies[1::2]]
        self.transposed = [weight.mT for weight in self.weights]

    def step(self, x: Tensor, kept: Sequence[Tensor], wanted: Tensor, weight: Tensor) -> Tensor:
        """One step of Adam on the target's loss. Returns the logits.

        `x` is [1 or probes, batch, features]: one batch for all, or one for each. All else has the
        batch last. `kept` is each hidden layer's dropout mask, already scaled. `weight` is that of
        each example in the loss, and `wanted` is the target's ideal output times that.
        """
        logits = self.differentiate(x, kept, wanted, weight)
        self.adam.step()
        if self.copies[0] is not self.masters[0]:
            torch._foreach_copy_(self.copies, self.masters)
        return logits

    def differentiate(
        self, x: Tensor, kept: Sequence[Tensor], wanted: Tensor, weight: Tensor
    ) -> Tensor:
        """As `step`, but it only fills `gradients`."""
        probes, batches = len(self.learners), len(x)
        # Probes that share a batch are one wide layer.
        wide = (batches, -1, x.shape[2])
        z = torch.bmm(self.weights[0].view(wide), x.mT).view(probes, -1, x.shape[1])
        z += self.biases[0]
        hidden = []
        for layer, mask in enumerate(kept, 1):
            hidden.append(z.relu_().mul_(mask))
            z = torch.baddbmm(self.biases[layer], self.weights[layer], z)
        logits = z.float()

        delta = self.target.mean(logits, 1).mul_(weight).sub_(wanted).to(x.dtype)
        for layer in range(len(kept), 0, -1):
            below = hidden[layer - 1]
            torch.bmm(delta, below.mT, out=self.sums[2 * layer])
            torch.sum(delta, 2, out=self.sums[2 * layer + 1])
            delta = (
                torch.bmm(self.transposed[layer], delta).mul_(kept[layer - 1]).mul_(below.sign())
            )
        torch.bmm(delta.view(batches, -1, x.shape[1]), x, out=self.sums[0].view(wide))
        torch.sum(delta, 2, out=self.sums[1])
        if self.sums[0] is not self.gradients[0]:
            torch._foreach_copy_(self.gradients, self.sums)
        return logits


class StackedEpochs:
    """Trains stacks of MLPs. A probe's batches and dropout follow from its own seed alone."""

    def __init__(self, train: Labelled, target: Target, batch_size: int, on: Accelerator) -> None:
        self.features, self.targets, self.target = train.inputs.features, train.targets, target
        self.class_weights = target.weights(train.targets)
        self.size, self.device = min(batch_size, len(train.targets)), on.device
        self.dtype = torch.bfloat16 if on.mixed_precision == "bf16" else torch.float32
        if self.features.numel() * self.dtype.itemsize <= FEATURE_BYTES_HELD:
            self.features = self.features.to(self.device, self.dtype)

    @torch.no_grad()
    def epoch(self, stacks: list[Stack], epoch: int, saver: Saver | None) -> Tensor:
        """Each learner's summed loss. An epoch is too short to be saved before its end."""
        losses = torch.cat([self._epoch(stack, epoch) for stack in stacks])
        likely = max(learner.likely_epochs for stack in stacks for learner in stack.learners)
        progress.report(epoch + 1, likely, f"epoch {epoch + 1}")
        return losses

    def stack(self, learners: Sequence[Learner]) -> list[Stack]:
        """The learners in stacks of the size that the device is fastest with."""
        weights = sum(weight.numel() for weight in learners[0].weights.values())
        most = max(1, PROBE_WEIGHTS_AT_ONCE[self.device.type] // weights)
        starts = range(0, len(learners), most)
        return [Stack(learners[start : start + most], self.target, self.dtype) for start in starts]

    def probes(self, stacks: list[Stack]) -> list[nn.Module]:
        return [learner.module for stack in stacks for learner in stack.learners]

    def _epoch(self, stack: Stack, epoch: int) -> Tensor:
        total = torch.zeros(len(stack.learners), device=self.device)
        for x, kept, examples in self._blocks(stack, epoch):
            targets, is_real = self.targets[examples], examples >= 0
            ideal, weight = (each.mT for each in self.target.wanted(targets, self.class_weights))
            weight = is_real[:, :, None] / self._divisor * weight
            masks = zip(*(mask.unbind() for mask in kept), strict=True) if kept else [()] * len(x)
            steps = zip(x.unbind(), masks, (ideal * weight).unbind(), weight.unbind(), strict=True)
            logits = torch.stack([stack.step(*each) for each in steps]).mT
            total += (self.target.losses(logits, targets, self.class_weights) * is_real).sum((0, 2))
        return total

    @property
    def _divisor(self) -> float:
        """The mean batch size, so that an example weighs the same in the short last batch."""
        return len(self.targets) / -(-len(self.targets) // self.size)

    def _blocks(self, stack: Stack, epoch: int) -> Iterator[tuple[Tensor, list[Tensor], Tensor]]:
        """The features, dropout masks and examples of several steps, along a first axis."""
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
        widths = [weight.shape[1] for weight in stack.weights[:-1]]
        blocks = (
            sent(order, each.device).split(STEPS_AT_ONCE) for each in (self.features, self.targets)
        )
        for rows, examples in zip(*blocks, strict=True):
            x = self.features.index_select(0, rows.flatten() % count)  # 5 times as fast as [rows]
            x = sent(x.unflatten(0, rows.shape), self.device).to(self.dtype)
            kept = []
            for width in widths:
                shape = len(x), width, self.size
                draws = [torch.rand(shape, generator=each, device=self.device) for each in noises]
                kept.append((torch.stack(draws, 1) >= dropout) * scale)
            yield x, kept, examples
