"""What the probes that Adam trains have in common: their objective, their fit and their scores."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainables.probes.inputs import Labelled, all_logits
from trainables.probes.problem import Fitted, Problem, Trial
from trainables.training.batches import at_random
from trainables.training.device import sent
from trainables.training.learner import Epoch
from trainables.training.loop import Objective
from trainables.training.stacking import AnyObjective, StackObjective


def fit(
    problem: Problem, trials: Sequence[Trial], probes: Sequence[nn.Module], goal: AnyObjective
) -> Iterator[Fitted]:
    """Each probe as it was after its best epoch."""
    for learner in problem.learn(trials, probes, goal):
        learner.restore_best()
        yield Fitted(learner.module, learner.result(), learner.best)


def scores(problem: Problem, probe: nn.Module, inputs: Any) -> Tensor:
    with problem.on.autocast():
        return all_logits([probe.eval()], inputs, problem.batch_size)[0]


def objective(
    problem: Problem,
    train: Labelled,
    validation: Labelled,
    stacks: Callable[..., Any] | None = None,
) -> AnyObjective:
    """The target's loss on `train`, judged on `validation` with the same class weights.

    `stacks` makes the object that trains many probes as one. Without it, each trains alone.
    """
    target, size, count = problem.target, problem.batch_size, len(train.targets)
    weights = target.weights(train.targets)

    def loss(probe: nn.Module, examples: np.ndarray) -> Tensor:
        targets = train.targets[sent(torch.from_numpy(examples), train.targets.device)]
        return target.loss(train.inputs.logits([probe], examples), targets, weights)[0]

    def validate(probes: Sequence[Any]) -> list[Epoch]:
        logits = all_logits(probes, validation.inputs, size)
        return target.validated(logits, validation.targets, weights)

    if stacks:
        own = stacks(train, target, size, problem.on)
        return StackObjective(
            own.stack, own.epoch, count, lambda stack: validate(own.probes(stack))
        )
    return Objective(
        # Batches are not grouped by length: it correlates with the label, and MSP would suffer.
        batches=lambda random: at_random(count, size, random),
        parts=train.inputs.parts,
        loss=loss,
        terms=count,
        validate=lambda probe: validate([probe])[0],
    )
