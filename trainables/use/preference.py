"""How much a model prefers the replies that follow a turn's own class, with its interval.

Test dialogs, the replies' dialogs and the controls are dealt into groups. The jackknife leaves out
one group of all three at a time, so an interval covers all three.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from trainables.models.replies import Ids, stems_of
from trainables.use.material import STEM_TOKENS

GROUPS = 25


class Sample(NamedTuple):
    """The number of the class and of the group, for each test turn or for each reply."""

    classes: np.ndarray
    groups: np.ndarray

    @property
    def members(self) -> np.ndarray:
        """[1 + groups, classes, things]: the weights of each class's mean, as in `preference`."""
        kept = self.groups != np.arange(-1, GROUPS)[:, None]
        members = kept[:, None] & (self.classes == np.arange(self.classes.max() + 1)[:, None])
        return members / members.sum(2, keepdims=True)


def openings_of(replies: Sequence[Ids]) -> list[Ids]:
    """Each reply as far as many others begin alike, and one token further. No label is read.

    A first token costs nothing to score. Each further one costs a token after every test turn, and
    so is worth its cost only where it serves many replies.
    """
    starts = Counter(r[:end] for r in replies for end in range(1, min(len(r), STEM_TOKENS + 1)))
    read: set[Ids] = {()}
    for start in sorted(starts, key=lambda own: (-starts[own], len(own), own)):
        if start[:-1] in read and starts[start] > 1:
            stems = stems_of([(*each, 0) for each in (*read, start)])
            if len(stems) * max(map(len, stems)) <= STEM_TOKENS:
                read.add(start)
    return [r[: 1 + max(end for end in range(len(r)) if r[:end] in read)] for r in replies]


def preference(scores: np.ndarray, turns: Sample, replies: Sample) -> np.ndarray:
    """From log-likelihoods [turns, replies]: in all, and then without each group.

    Every class weighs the same on both sides, so what makes a reply likely after any turn cancels.
    """
    table = turns.members @ scores.astype(float) @ replies.members.transpose(0, 2, 1)
    own, classes = np.einsum("gcc->g", table), table.shape[1]
    return own / classes - (table.sum((1, 2)) - own) / (classes * (classes - 1))


def with_interval(name: str, values: np.ndarray, widening: float = 1) -> dict[str, float]:
    """A figure and its 95% bounds, from its values in all and without each group."""
    whole, without = values[0], values[1:]
    margin = stdtrit(GROUPS - 1, 0.975) * np.sqrt(widening * (GROUPS - 1) * without.var())
    figures = {name: whole, f"{name}_low": whole - margin, f"{name}_high": whole + margin}
    return {key: float(value) for key, value in figures.items()}


def verdict(figures: dict[str, float]) -> str:
    if figures["preference_low"] <= 0:
        return "replies do not differ"
    return "used" if figures["removed_low"] > 0 else "no evidence"
