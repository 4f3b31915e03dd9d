"""Probes outside any job, on inputs that a test makes up."""

import numpy as np
import torch

from trainables.models import representations
from trainables.models.text.prefixes import Batch
from trainables.probes import adam
from trainables.probes.inputs import TokenStates
from trainables.probes.methods import METHODS, Decoder
from trainables.probes.problem import Problem
from trainables.probes.target import Classes
from trainables.training.device import accelerator

SWITCHES = {
    name: Decoder(**{switch: method.settings[switch] for switch in Decoder.__dataclass_fields__})
    for name, method in METHODS.items()
    if method.is_decoder_probe
}


def objective(train, validation, batch_size, stacks=None, on=None, **target):
    classes = [str(number) for number in range(int(train.targets.max()) + 1)]
    problem = Problem(
        Classes(classes, **target), {}, batch_size, on or accelerator("fp32"), None, None
    )
    return adam.objective(problem, train, validation, stacks)


def token_states(states, spans):
    """`spans` has each example's first row, its border and its length."""
    in_one_chunk = np.column_stack([spans, np.zeros(len(spans), int)])
    return TokenStates([states.numpy()], in_one_chunk, torch.device("cpu"))


def represent(model, sources, names, has_history):
    """Each source has a row of its own."""
    batch = Batch.of(sources, np.arange(len(sources)))
    return representations.represent(model, batch, names, has_history=has_history)
