"""The training loop of one module."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from trainables.training import progress
from trainables.training.device import prepare, without_denormals
from trainables.training.learner import Epoch, Learner
from trainables.training.resume import Saver, steps_left


@dataclass(frozen=True)
class Objective:
    """What a module is trained on."""

    batches: Callable[[np.random.Generator], list[np.ndarray]]  # one epoch of example indices
    loss: Callable[[Any, np.ndarray], Tensor]  # of the module, summed over a batch
    terms: int  # how many losses an epoch sums: examples, or tokens
    validate: Callable[[Any], Epoch]
    parts: Callable[[np.ndarray], list[np.ndarray]] = lambda batch: [batch]  # one pass for each
    warmup: int | None = None  # steps; after them the rate decays with the inverse square root
    clip: float | None = None
    after_step: Callable[[float], None] = lambda epochs_done: None


def schedule(step: int, warmup: int | None) -> float:
    return 1.0 if warmup is None else min(step / warmup, (warmup / step) ** 0.5)


def train(
    learner: Learner,
    objective: Objective,
    on: Accelerator,
    until: int | None = None,
    saver: Saver | None = None,
) -> None:
    """Train until the learner has finished, or `until` it has had so many epochs.

    An epoch's randomness depends only on the seed and its number, so a run that carries on from
    a checkpoint takes the same steps.
    """
    prepare(learner.module, on)
    optimizer = _adam(learner, on)
    while not learner.finished and len(learner.curve) != until:
        loss = _epoch(learner, objective, optimizer, on, saver)
        with torch.no_grad(), on.autocast(), progress.muted():
            figures = objective.validate(learner.module.eval())
        learner.record({"train_loss": loss / objective.terms} | figures)
        if saver:
            saver.after_an_epoch()


def _epoch(
    learner: Learner,
    objective: Objective,
    optimizer: torch.optim.Adam,
    on: Accelerator,
    saver: Saver | None,
) -> float:
    """Take the steps of one epoch, and return its summed loss."""
    module, epoch = learner.module.train(), len(learner.curve)
    random = np.random.default_rng([learner.seed, epoch])
    torch.manual_seed(int(random.integers(2**63)) + on.process_index)
    batches = objective.batches(random)
    # One divisor for all batches, so a token weighs the same in a short one as in a long.
    divisor = objective.terms / len(batches)
    total = torch.zeros(1, device=on.device)
    for done in steps_left([learner], len(batches), total, on, saver):
        step = epoch * len(batches) + done + 1
        optimizer.param_groups[0]["lr"] = learner.learning_rate * schedule(step, objective.warmup)
        if len(share := batches[done][on.process_index :: on.num_processes]):
            total += _backward(module, objective, share, divisor, on)
        if on.num_processes > 1:
            _sum_gradients(list(learner.weights.values()), on)
        if objective.clip:
            on.clip_grad_norm_(module.parameters(), objective.clip)
        with without_denormals():
            optimizer.step()
        optimizer.zero_grad()
        objective.after_step(step / len(batches))
    return on.reduce(total, "sum").item()


def _adam(learner: Learner, on: Accelerator) -> torch.optim.Adam:
    """An optimizer whose state the learner holds, so that its checkpoints include it."""
    # accelerate's wrapper of an optimizer serves fp16, which we do not use, and on every step it
    # searches the disk for a package. That would double the time of a small probe.
    optimizer = torch.optim.Adam(learner.weights.values(), fused=True)
    for name, weight in learner.weights.items():
        state = {key: value.to(on.device) for key, value in learner.adam.get(name, {}).items()}
        optimizer.state[weight] = learner.adam[name] = state
    return optimizer


def _sum_gradients(weights: list[Tensor], on: Accelerator) -> None:
    """Sum the gradients over the processes that share a batch.

    DDP would average them, and would hang where a share is empty or one process alone has to split
    its own.
    """
    own = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    summed = on.reduce(torch.cat([gradient.flatten() for gradient in own]), "sum")
    for weight, part in zip(weights, summed.split([w.numel() for w in weights]), strict=True):
        weight.grad = part.view_as(weight)


def _backward(
    module: torch.nn.Module,
    objective: Objective,
    batch: np.ndarray,
    divisor: float,
    on: Accelerator,
) -> Tensor:
    """Accumulate the gradient of a batch, in more parts each time that memory runs out."""
    parts = objective.parts(batch)
    while True:
        try:
            losses = []
            for part in parts:
                with on.autocast():
                    loss = objective.loss(module, part)
                with without_denormals():
                    on.backward(loss / divisor)
                losses.append(loss.detach())
            return torch.stack(losses).sum()
        except torch.OutOfMemoryError:
            if len(parts) == len(batch):
                raise
            parts = [half for part in parts for half in np.array_split(part, 2) if len(half)]
            module.zero_grad()
