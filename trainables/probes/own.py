"""A probe of the user's own: an `nn.Module(features, classes, dropout)` on pooled vectors."""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from types import ModuleType

import torch
from torch import Tensor, nn

from trainables.probes import adam
from trainables.probes.adam import scores as scores
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.problem import Fitted, Problem, Trial


def fit(
    problem: Problem, trials: Sequence[Trial], train: Labelled, validation: Labelled
) -> Iterator[Fitted]:
    for trial in trials:
        probe = build(problem, trial, train.inputs)
        [fitted] = adam.fit(problem, [trial], [probe], adam.objective(problem, train, validation))
        yield replace(fitted, weights=probe.state_dict())  # with any that it has frozen


def build(problem: Problem, trial: Trial, inputs: Vectors) -> "OwnProbe":
    code = problem.settings["code"]
    kind = class_in(code.source, code.name, code.file)
    torch.manual_seed(trial.seed)
    return OwnProbe(kind, inputs.features.shape[1], len(problem.target.names), trial.dropout)


class OwnProbe(nn.Module):
    """Wraps the user's module, and checks that it returns one logit per example and class."""

    def __init__(self, kind: type[nn.Module], features: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.module, self.classes = kind(features, classes, dropout), classes

    def forward(self, vectors: Tensor) -> Tensor:
        logits, expected = self.module(vectors), [len(vectors), self.classes]
        found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if found != expected:
            raise TypeError(
                f"{type(self.module).__name__} must return logits of the shape [batch, classes], "
                f"here {expected}, and returned {found}"
            )
        return logits


@cache
def class_in(source: str, name: str, file: str) -> type[nn.Module]:
    """Load the user's class. Each version of a file is a module that a process runs once."""
    module = ModuleType(f"own_probe_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(source, file, "exec"), vars(module))
    kind = getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise TypeError(f"the file has no subclass of torch.nn.Module that is named {name}")
    return kind
