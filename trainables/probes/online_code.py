"""Minimum description length by the online code of Voita and Titov 2020.

The training labels are sent in blocks. The first costs log2(classes) bits a label, and each later
one costs the cross-entropy of a probe trained on all the blocks before it.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from trainables.probes.inputs import Labelled
from trainables.training import progress

BLOCK_ENDS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5, 1.0)


def block_ends(examples: int) -> list[int]:
    return sorted({max(1, round(share * examples)) for share in BLOCK_ENDS})


def codelength(
    data: Labelled,
    loss_after: Callable[[Labelled, Labelled], float],
    *,
    classes: int,
    seed: int,
    known: Sequence[float] = (),
    after_a_block: Callable[[list[float]], None] = lambda sums: None,
) -> float:
    """The description length of the labels in bits, or NaN if a probe diverges.

    `loss_after` fits a probe to some examples, and gives its summed loss on others. The seed gives
    the order of the examples. `after_a_block` receives the running sums, and passing them back as
    `known` resumes from there.
    """
    order = np.random.default_rng(seed).permutation(len(data.targets))
    ends = block_ends(len(order))
    sums = list(known) or [ends[0] * math.log2(classes)]
    for sent, end in pairwise(ends[len(sums) - 1 :]):
        with progress.part(sent, end - sent, len(order)):
            nats = loss_after(data.only(order[:sent]), data.only(order[sent:end]))
        if math.isnan(nats):
            return nats
        sums.append(sums[-1] + nats / math.log(2))
        after_a_block(sums)
    return sums[-1]
