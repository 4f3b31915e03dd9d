"""Learners of one shape as one set of tensors, so that a step takes as few calls as one alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from trainables.training.device import prepare, without_denormals
from trainables.training.learner import Epoch, Learner
from trainables.training.loop import Objective
from trainables.training.resume import Saver

MOMENTS = ("exp_avg", "exp_avg_sq")

Stack = TypeVar("Stack")


@dataclass(frozen=True)
class StackObjective(Generic[Stack]):
    """What the learners of a stack are trained on."""

    stack: Callable[[Sequence[Learner]], Stack]
    epoch: Callable[[Stack, int, Saver | None], Tensor]  # by its number; gives each summed loss
    terms: int  # how many losses an epoch sums
    validate: Callable[[Stack], list[Epoch]]


AnyObjective = Objective | StackObjective[Any]


def train_stack(
    learners: Sequence[Learner],
    objective: StackObjective[Any],
    on: Accelerator,
    until: int | None = None,
    saver: Saver | None = None,
) -> None:
    """As `loop.train`, for several learners at once. None depends on those beside it.

    The stack holds the learners that are furthest behind, and is made anew when those change.
    """
    for learner in learners:
        prepare(learner.module, on)
    stack, stacked = None, list[Learner]()
    while waiting := [learner for learner in learners if not learner.finished]:
        epoch, steps = min(learner.position for learner in waiting)
        if epoch == until:
            return
        behind = [learner for learner in waiting if learner.position == (epoch, steps)]
        if behind != stacked:
            stack = None  # so that two are never in memory
            for learner in set(stacked) - set(behind):
                learner.detach()  # or it would keep the whole of the old stack
            stack, stacked = objective.stack(behind), behind
        losses = objective.epoch(stack, epoch, saver).tolist()
        for learner in stacked:
            learner.module.eval()
        with torch.no_grad(), on.autocast():
            figures = objective.validate(stack)
        for learner, loss, own in zip(stacked, losses, figures, strict=True):
            learner.record({"train_loss": loss / objective.terms} | own)
        if saver:
            saver.after_an_epoch()


class StackedAdam:
    """Adam for learners that have taken the same number of steps.

    Fill `gradients`, and then call `step`. The learners' weights and Adam's moments become views of
    the stack, so they are always up to date.
    """

    def __init__(self, learners: Sequence[Learner]) -> None:
        self.masters: list[Tensor] = []  # in the order of a learner's weights
        self.gradients: list[Tensor] = []
        rates = [learner.learning_rate for learner in learners]
        runs = [list(run) for _, run in groupby(range(len(rates)), rates.__getitem__)]
        groups: list[dict[str, Any]] = [{"params": [], "lr": rates[run[0]]} for run in runs]
        state = {}
        weights = [learner.weights for learner in learners]
        for name in weights[0]:
            master, moments = _adopt(learners, name, [own[name] for own in weights])
            self.masters.append(master)
            self.gradients.append(torch.zeros_like(master))
            for group, run in zip(groups, runs, strict=True):  # Adam takes one rate for a tensor
                rows = slice(run[0], run[-1] + 1)
                group["params"].append(part := master[rows])
                part.grad = self.gradients[-1][rows]
                step = learners[run[0]].adam[name]["step"].clone()
                state[part] = {key: moment[rows] for key, moment in moments.items()}
                state[part]["step"] = step
                for learner in learners[rows]:
                    learner.adam[name]["step"] = step
        self.optimizer = torch.optim.Adam(groups, fused=True)
        self.optimizer.state.update(state)

    def step(self) -> None:
        with without_denormals():
            self.optimizer.step()


def _adopt(
    learners: Sequence[Learner], name: str, weights: Sequence[Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    master = torch.stack([weight.detach() for weight in weights])
    moments = {key: torch.zeros_like(master) for key in MOMENTS}
    for n, (learner, weight) in enumerate(zip(learners, weights, strict=True)):
        weight.data = master[n]
        saved = learner.adam.get(name) or {"step": torch.zeros(())}
        learner.adam[name] = {"step": saved["step"].to(master.device)}
        for key, moment in moments.items():
            learner.adam[name][key] = moment[n].copy_(saved[key]) if key in saved else moment[n]
    return master, moments


def randoms_of(learners: Sequence[Learner], epoch: int) -> Iterator[np.random.Generator]:
    """The generators that `loop.train` would use: one for a shared seed, or else one each."""
    seeds = [learner.seed for learner in learners]
    for seed in seeds if len({*seeds}) > 1 else seeds[:1]:
        yield np.random.default_rng([seed, epoch])
