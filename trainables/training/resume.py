"""The steps of an epoch, between any two of which a training can be saved and carried on."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import torch
from accelerate import Accelerator
from torch import Tensor

from trainables.training import progress
from trainables.training.learner import Learner


class Saver(Protocol):
    """Writes checkpoints while learners train."""

    def after_an_epoch(self) -> None: ...

    def is_due(self, steps: int) -> bool: ...

    def save(self, learners: Sequence[Learner]) -> None: ...


def steps_left(
    learners: Sequence[Learner], count: int, total: Tensor, on: Accelerator, saver: Saver | None
) -> Iterator[int]:
    """Yield the remaining steps of an epoch of `count`, saving checkpoints between them.

    The learners must stand at the same step. Call it after seeding. The caller adds each step's
    losses to `total` in place.
    """
    first = learners[0]
    if first.steps:
        total += torch.stack([own.resume["loss"][on.process_index] for own in learners]).to(total)
        torch.set_rng_state(first.resume["random"][on.process_index].clone())
        if on.device.type == "cuda" and "cuda" in first.resume:
            torch.cuda.set_rng_state(first.resume["cuda"][on.process_index].clone())
    epoch, likely = len(first.curve), max(learner.likely_epochs for learner in learners)
    for step in range(first.steps, count):
        yield step
        text = f"epoch {epoch + 1}, step {step + 1:,} of {count:,}"
        progress.report(epoch + (step + 1) / count, likely, text)
        for learner in learners:
            learner.steps = step + 1
        if saver and saver.is_due(step + 1):
            _note(learners, total, on)
            saver.save(learners)


def _note(learners: Sequence[Learner], total: Tensor, on: Accelerator) -> None:
    """Record the running loss and the random state for a checkpoint, with a row per process."""
    states = {"loss": total, "random": torch.get_rng_state()}
    if on.device.type == "cuda":
        states["cuda"] = torch.cuda.get_rng_state()
    rows = {name: on.gather(state[None].to(on.device)).cpu() for name, state in states.items()}
    for n, learner in enumerate(learners):
        learner.resume = rows | {"loss": rows["loss"][:, n]}
