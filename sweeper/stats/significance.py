"""Welch's test between a model's embeddings and its states: the papers' significance marks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from sweeper.space.coordinates import Coordinates
from sweeper.stats.merged import Cell, Merged

LEVEL = 0.05


@dataclass(frozen=True)
class Welch:
    p: float
    holm_p: float
    higher: bool  # this cell has the higher mean of the two

    @property
    def significant(self) -> bool:
        return self.p < LEVEL

    @property
    def starred(self) -> bool:
        return self.significant and self.higher


def welch_tests(merged: Merged) -> dict[Coordinates, Welch]:
    """The test of each pair, under both of its cells. Holm's adjustment is over all the pairs."""
    pairs = [
        (cell, rival)
        for cell in merged.probes
        if cell.readout.vectors == "states"
        and (rival := merged.cells.get(cell.with_vectors("embeddings")))
        and _testable(cell, rival)
    ]
    if not pairs:
        return {}
    moments = [[x for c in pair for x in (c.mean, c.sd, len(c.scored))] for pair in pairs]
    p_values = stats.ttest_ind_from_stats(*np.array(moments).T, equal_var=False).pvalue
    tests: dict[Coordinates, Welch] = {}
    for pair, p, holm_p in zip(pairs, p_values.tolist(), holm(p_values), strict=True):
        higher = max(pair, key=lambda cell: cell.mean or 0)
        tests |= {cell.at: Welch(p, holm_p, cell is higher) for cell in pair}
    return tests


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, which SciPy lacks."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()


def _testable(*pair: Cell) -> bool:
    # With no variance on either side, t is a division by zero.
    # Under folds the seeds share all their examples, so their spread is no noise at all.
    has_seeds = all(c.complete and c.sd is not None and not c.task.folds for c in pair)
    return has_seeds and any(c.sd for c in pair)
