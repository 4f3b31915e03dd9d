"""Minimum description length by the online code of Voita and Titov 2020.

The training labels are sent in blocks. The first costs log2(classes) bits a label, and each later
one costs the cross-entropy of a probe trained on all the blocks before it.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from accelerate import Accelerator

from trainables.probes.classification import Labelled, all_logits, objective, summed_loss
from trainables.probes.pooled import Mlp
from trainables.training import pulse
from trainables.training.learner import Learner
from trainables.training.loop import train

BLOCK_ENDS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5, 1.0)


def block_ends(examples: int) -> list[int]:
    return sorted({max(1, round(share * examples)) for share in BLOCK_ENDS})


def codelength(
    new_learner: Callable[[], Learner],
    data: Labelled,
    validation: Labelled,
    *,
    classes: int,
    batch_size: int,
    seed: int,
    on: Accelerator,
    known: Sequence[float] = (),
    after_a_block: Callable[[list[float]], None] = lambda sums: None,
) -> float:
    """The description length of the labels in bits, or NaN if a probe diverges.

    The seed gives the order of the examples. `after_a_block` receives the running sums, and passing
    them back as `known` resumes from there.
    """
    order = np.random.default_rng(seed).permutation(len(data.targets))
    ends = block_ends(len(order))
    sums = list(known) or [ends[0] * math.log2(classes)]
    for sent, end in pairwise(ends[len(sums) - 1 :]):
        learner = new_learner()
        learner.figure = ""  # the loss chooses the epoch, since a code's length is a cross-entropy
        stacked_on = on if isinstance(learner.module, Mlp) else None
        seen = data.only(order[:sent])
        goal = objective(seen, validation, batch_size, stacked_on=stacked_on)
        with pulse.part(sent, end - sent, len(order)):
            for _ in train([learner], goal, seed, on):
                pass
        if learner.diverged:
            return math.nan
        learner.restore_best()
        block = data.only(order[sent:end])
        with torch.no_grad(), on.autocast():
            logits = all_logits([learner.module.eval()], block.inputs, batch_size)
        sums.append(sums[-1] + float(summed_loss(logits, block.targets)) / math.log(2))
        after_a_block(sums)
    return sums[-1]
