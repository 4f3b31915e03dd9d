"""Several decoder probes in one pass, for a GPU, where operator calls cost more than arithmetic.

`torch.vmap` runs the first probe's code on the weights of all. The probes are built with the
placeholder dropout rate `SEARCHED`, and wherever the code applies that rate, each probe applies its
own. They share one draw of random numbers, so a search's point takes the same steps whichever
points are trained with it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode

from trainables.models.representations import source_masks
from trainables.probes.inputs import Labelled
from trainables.probes.msp.decoder import DecoderProbe
from trainables.probes.target import Target
from trainables.training.batches import at_random
from trainables.training.device import sent, without_denormals
from trainables.training.learner import Learner
from trainables.training.resume import Saver, steps_left
from trainables.training.stacking import StackedAdam, randoms_of

SEARCHED = 0.314159  # a placeholder for the searched dropout rate


class OwnDropout(TorchFunctionMode):
    """Applies `rate` in place of `SEARCHED`. Without `others`, every other dropout is off."""

    def __init__(self, rate: Tensor, scale: Tensor, *, others: bool = True) -> None:
        super().__init__()
        self.rate, self.scale, self.others = rate, scale, others

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not nn.functional.dropout:
            return function(*args, **(kwargs or {}))
        [x], p = args, kwargs["p"]
        if not (kwargs["training"] and p and (self.others or p == SEARCHED)):
            return x
        rate, scale = (self.rate, self.scale) if p == SEARCHED else (p, 1 / (1 - p))
        return x * (torch.rand(x.shape, device=x.device) >= rate) * scale


class DecoderStack:
    """A stack that is called like a single probe. Its logits have the probes as a first axis."""

    def __init__(self, learners: Sequence[Learner]) -> None:
        self.learners, self.adam, self.probe = learners, StackedAdam(learners), learners[0].module
        leaves = (master.detach().requires_grad_() for master in self.adam.masters)
        self.trained = dict(zip(learners[0].weights, leaves, strict=True))
        self.frozen = _frozen_that_differ([learner.module for learner in learners])
        rates = [learner.dropout for learner in learners]
        self.rates = torch.tensor(rates, device=self.adam.masters[0].device)
        self.scales = 1 / (1 - self.rates)

    def __call__(self, states: Tensor, masks: Tensor) -> Tensor:
        """The inputs are one batch for all, or have a first axis with a batch for each probe."""

        def one(weights: dict[str, Tensor], rate: Tensor, scale: Tensor, *inputs: Tensor) -> Tensor:
            with OwnDropout(rate, scale):
                return functional_call(self.probe, weights, inputs)

        axis = None if states.ndim == 3 else 0
        together = torch.vmap(one, (0, 0, 0, axis, axis), randomness="same")
        return together(self.trained | self.frozen, self.rates, self.scales, states, masks)

    def accumulate(self, loss: Tensor) -> None:
        with without_denormals():
            found = torch.autograd.grad(loss, [*self.trained.values()], allow_unused=True)
        used = [n for n, gradient in enumerate(found) if gradient is not None]
        torch._foreach_add_([self.adam.gradients[n] for n in used], [found[n] for n in used])


def _frozen_that_differ(probes: Sequence[nn.Module]) -> dict[str, Tensor]:
    """The frozen weights that differ between probes, stacked. The others are shared.

    An example is the random cross-attention of `prompt`'s replicates.
    """
    found = {}
    for (name, first), *others in zip(*(probe.named_parameters() for probe in probes), strict=True):
        rest = [weight for _, weight in others]
        if not first.requires_grad and not all(torch.equal(first, weight) for weight in rest):
            found[name] = torch.stack([first, *rest])
    return found


def can_be_stacked(probe: DecoderProbe, on: Accelerator) -> bool:
    """Whether the probe runs under `vmap`, with no randomness but the dropouts that we control.

    Code that branches on the values of its tensors does not run under `vmap`.
    """
    states = torch.randn(2, 2, 5, probe.state_width, device=on.device)
    borders, lengths = torch.tensor([[2, 0], [5, 3]], device=on.device)
    masks = source_masks(borders, lengths, 5).expand(2, -1, -1, -1)
    weights = {n: w.expand(2, *w.shape) for n, w in probe.named_parameters() if w.requires_grad}

    def one(weights: dict[str, Tensor], *inputs: Tensor) -> Tensor:
        with OwnDropout(torch.tensor(0.0), torch.tensor(1.0), others=False):
            return functional_call(probe, weights, inputs)

    def logits(*, training: bool) -> Tensor:
        probe.train(training)
        with on.autocast():
            return torch.vmap(one, randomness="same")(weights, states, masks)

    try:
        found = logits(training=True)
        torch.autograd.grad(found.sum(), [*weights.values()], allow_unused=True)
        return torch.equal(found, logits(training=False))
    except (RuntimeError, TypeError, ValueError):
        return False


class DecoderEpochs:
    """Trains a `DecoderStack`. Each probe gets the batches that it would get alone."""

    stack = DecoderStack

    def __init__(self, train: Labelled, target: Target, batch_size: int, on: Accelerator) -> None:
        self.inputs, self.targets, self.size, self.on = train.inputs, train.targets, batch_size, on
        self.target, self.weights = target, target.weights(train.targets)
        self.room = math.inf  # tokens in a pass, once memory has run out

    def epoch(self, stack: DecoderStack, epoch: int, saver: Saver | None) -> Tensor:
        """Each learner's summed loss."""
        learners, randoms = stack.learners, list(randoms_of(stack.learners, epoch))
        stack.probe.train()
        noises = [int(random.integers(2**63)) for random in randoms]  # each draws, as it does alone
        torch.manual_seed(noises[0])
        count = len(self.targets)
        steps = list(zip(*(at_random(count, self.size, each) for each in randoms), strict=True))
        total = torch.zeros(len(learners), device=self.on.device)
        for step in steps_left(learners, len(steps), total, self.on, saver):
            total += self._differentiate(stack, np.stack(steps[step]), count / len(steps))
            stack.adam.step()
        return total

    def probes(self, stack: DecoderStack) -> list[DecoderStack]:
        return [stack]

    def _differentiate(self, stack: DecoderStack, batches: np.ndarray, divisor: float) -> Tensor:
        """`batches` is [1 or probes, examples]."""
        lengths = self.inputs.spans[:, 2]
        batches = np.take_along_axis(batches, lengths[batches].argsort(kind="stable"), 1)
        longest = lengths[batches].max(0)
        while True:
            torch._foreach_zero_(stack.adam.gradients)
            losses = []
            try:
                for part in self._parts(longest, len(batches)):
                    losses.append(self._losses(stack, batches[:, part], divisor))
                return torch.stack(losses).sum(0)
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise
                self.room = len(part) * longest[part[-1]] / 2

    def _parts(self, longest: np.ndarray, copies: int) -> list[np.ndarray]:
        return [
            piece
            for part in self.inputs.parts_by(longest * copies)
            for piece in np.array_split(
                part, np.clip(math.ceil(len(part) * longest[part[-1]] / self.room), 1, len(part))
            )
        ]

    def _losses(self, stack: DecoderStack, examples: np.ndarray, divisor: float) -> Tensor:
        """Return each probe's loss, and add its gradients to the stack's."""
        with self.on.autocast():
            logits = stack(*self.inputs.batch(examples[0] if len(examples) == 1 else examples))
        rows = sent(torch.from_numpy(examples), self.on.device)
        losses = self.target.loss(logits, self.targets[rows], self.weights)
        stack.accumulate(losses.sum() / divisor)
        return losses.detach()
