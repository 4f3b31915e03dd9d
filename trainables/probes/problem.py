"""What a method is given, and what it gives back.

A method's module defines two functions:

    fit(problem, trials, train, validation) -> Iterator[Fitted]   # one for each trial, in order
    scores(problem, probe, inputs) -> Tensor                      # logits [examples, outputs]

To label new dialogs, the probe is fitted again. If that is slow, the module also defines

    build(problem, trial, inputs) -> nn.Module                    # an untrained probe

and gives each `Fitted` its `weights`, which are stored and later loaded into such a module.

A task without a test split is cross-validated by calling `fit` for each fold. A method that can
fit all folds faster at once also defines

    cross_validate(problem, data, draws) -> Iterator[CrossValidated]    # one for each draw
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from accelerate import Accelerator
from torch import Tensor, nn

from trainables.models.dialog_model import DialogModel
from trainables.probes.calibration import HeldOut
from trainables.probes.target import Target
from trainables.training.learner import Learner
from trainables.training.stacking import AnyObjective


class Trial(NamedTuple):
    """What differs between the probes that are fitted together."""

    learning_rate: float
    dropout: float
    seed: int


@dataclass(frozen=True)
class Problem:
    target: Target
    settings: Mapping[str, Any]  # the method's own
    batch_size: int
    on: Accelerator
    # A fresh copy of the probed model with this dropout, and perhaps with only its first blocks.
    load_model: Callable[[float, int | None], DialogModel]
    # Trains a module for each trial by Adam, and carries on from any checkpoint.
    learn: Callable[[Sequence[Trial], Sequence[nn.Module], AnyObjective], list[Learner]]


@dataclass(frozen=True)
class Fitted:
    probe: Any
    # What the result records. Without a `val_loss`, the probe is scored on validation data.
    figures: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class CrossValidated:
    """One draw of folds. Nothing that was chosen for a fold has seen that fold's labels."""

    logits: Tensor  # of each example, by the probe that held it out
    by_fold: Sequence[Mapping[str, Any]]  # that probe's figures on validation data
    held_out: Sequence[HeldOut]  # that data, by which each fold's probe is calibrated
    whole: Fitted  # on all examples, for labelling new ones
