"""Learners of one shape as one set of tensors, so that a step takes as few calls as one alone."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from trainables.training.device import without_denormals
from trainables.training.learner import Learner

MOMENTS = ("exp_avg", "exp_avg_sq")

Stack = TypeVar("Stack")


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


class Restacking(Generic[Stack]):
    """The stack of the learners that are still training. It is made anew when one has stopped."""

    stack: Stack

    def __init__(self, make: Callable[[Sequence[Learner]], Stack]) -> None:
        self.make = make
        self.learners: Sequence[Learner] = ()

    def of(self, learners: Sequence[Learner]) -> Stack:
        if list(map(id, self.learners)) != list(map(id, learners)):
            vars(self).pop("stack", None)
            for learner in self.learners:
                if not any(learner is other for other in learners):
                    learner.detach()  # or it would keep its whole stack in memory
            self.learners, self.stack = learners, self.make(learners)
        return self.stack


def randoms_of(learners: Sequence[Learner], epoch: int) -> Iterator[np.random.Generator]:
    """The generators that the plain loop would use: one for a shared seed, or else one each."""
    seeds = [learner.seed for learner in learners]
    for seed in seeds if len({*seeds}) > 1 else seeds[:1]:
        yield np.random.default_rng([seed, epoch])
