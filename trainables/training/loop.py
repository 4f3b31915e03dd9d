"""The one training loop. It trains several modules at once where they can share their batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from trainables.training import pulse
from trainables.training.device import prepare, without_denormals
from trainables.training.learner import Epoch, Learner
from trainables.training.midway import steps_left


@dataclass(frozen=True)
class Objective:
    """What to train on. Its functions take the modules that are still training."""

    batches: Callable[[np.random.Generator], list[np.ndarray]]  # one epoch of example indices
    losses: Callable[[Sequence[Any], np.ndarray], Tensor]  # [modules], summed over the batch
    terms: int  # how many losses an epoch sums: examples, or tokens
    validate: Callable[[Sequence[Any]], list[Epoch]]
    parts: Callable[[np.ndarray], list[np.ndarray]] = lambda batch: [batch]  # one pass for each
    warmup: int | None = None  # steps; after them the rate decays with the inverse square root
    clip: float | None = None
    after_step: Callable[[float], None] = lambda epochs_done: None
    # A faster way to run an epoch. It takes the epoch's number, and returns summed losses.
    epoch: Callable[[Sequence[Learner], int], Tensor] | None = None


def schedule(step: int, warmup: int | None) -> float:
    return 1.0 if warmup is None else min(step / warmup, (warmup / step) ** 0.5)


def train(
    learners: Sequence[Learner],
    objective: Objective,
    seed: int,
    on: Accelerator,
    until: int | None = None,
) -> Iterator[int]:
    """Train until every learner has finished or `until` an epoch, yielding each epoch's number.

    An epoch's randomness depends only on the seed and its number, so a run that carries on from
    a checkpoint, or that has other learners beside it, takes the same steps.
    """
    for learner in learners:
        prepare(learner.module, on)
    run_epoch = objective.epoch or partial(
        _epoch, objective, seed, on, learners, _adam(learners, on)
    )
    while waiting := [learner for learner in learners if not learner.finished]:
        epoch, steps = min(learner.position for learner in waiting)
        if epoch == until:
            return
        live = [learner for learner in waiting if learner.position == (epoch, steps)]
        total = run_epoch(live, epoch)
        with torch.no_grad(), on.autocast(), pulse.muted():
            scores = objective.validate([learner.module.eval() for learner in live])
        for learner, loss, score in zip(
            live, on.reduce(total, "sum").tolist(), scores, strict=True
        ):
            learner.record({"train_loss": loss / objective.terms} | score)
        yield epoch + 1


def _epoch(
    objective: Objective,
    seed: int,
    on: Accelerator,
    learners: Sequence[Learner],
    optimizer: torch.optim.Adam,
    live: Sequence[Learner],
    epoch: int,
) -> Tensor:
    modules = [learner.module.train() for learner in live]
    random = np.random.default_rng([seed, epoch])
    torch.manual_seed(int(random.integers(2**63)) + on.process_index)
    batches = objective.batches(random)
    total = torch.zeros(len(live), device=on.device)
    for done in steps_left(live, len(batches), total, on):
        step, batch = epoch * len(batches) + done + 1, batches[done]
        for group, learner in zip(optimizer.param_groups, learners, strict=True):
            group["lr"] = learner.learning_rate * schedule(step, objective.warmup)
        # One divisor for all batches, so a token weighs the same in a short one as in a long.
        divisor = objective.terms / len(batches)
        if len(share := batch[on.process_index :: on.num_processes]):
            total += _backward(modules, objective, share, divisor, on)
        if on.num_processes > 1:
            _sum_gradients(live, on)
        for module in modules if objective.clip else ():
            on.clip_grad_norm_(module.parameters(), objective.clip)
        with without_denormals():
            optimizer.step()
        optimizer.zero_grad()
        objective.after_step(step / len(batches))
    return total


def _adam(learners: Sequence[Learner], on: Accelerator) -> torch.optim.Adam:
    """One optimizer with a group per learner. Each learner holds its own part of the state."""
    groups = [{"params": list(learner.weights.values())} for learner in learners]
    # accelerate's wrapper of an optimizer serves fp16, which we do not use, and on every step it
    # searches the disk for a package. That would double the time of a small probe.
    optimizer = torch.optim.Adam(groups, fused=True)
    for learner in learners:
        for name, weight in learner.weights.items():
            state = {key: value.to(on.device) for key, value in learner.adam.get(name, {}).items()}
            optimizer.state[weight] = learner.adam[name] = state
    return optimizer


def _sum_gradients(learners: Sequence[Learner], on: Accelerator) -> None:
    """Sum the gradients over the processes that share a batch.

    DDP would average them, and would hang where a share is empty or one process alone has to split
    its own.
    """
    weights = [weight for learner in learners for weight in learner.weights.values()]
    own = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    summed = on.reduce(torch.cat([gradient.flatten() for gradient in own]), "sum")
    for weight, part in zip(weights, summed.split([w.numel() for w in weights]), strict=True):
        weight.grad = part.view_as(weight)


def _backward(
    modules: Sequence[Any], objective: Objective, batch: np.ndarray, divisor: float, on: Accelerator
) -> Tensor:
    """Accumulate the gradient of a batch, in more parts each time that memory runs out."""
    parts = objective.parts(batch)
    while True:
        try:
            losses = []
            for part in parts:
                with on.autocast():
                    loss = objective.losses(modules, part)
                with without_denormals():
                    on.backward(loss.sum() / divisor)
                losses.append(loss.detach())
            return torch.stack(losses).sum(0)
        except torch.OutOfMemoryError:
            if len(parts) == len(batch):
                raise
            parts = [half for part in parts for half in np.array_split(part, 2) if len(half)]
            for module in modules:
                module.zero_grad()
