"""Turns the noise of differences into p-values and margins that hold far out in the tails.

Adjusting for hundreds of comparisons asks for p near 0.0001. There Welch's test fails: five seeds
that agree by luck pass for a known variance. Each difference therefore gets the narrower of two
margins that guard against this in different ways.

- Banerjee's gives each source of noise the t quantile of its own degrees of freedom.
- The pooled one is like Welch's, but raises a low seed variance to the average over all cells.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import stdtr, stdtrit

from sweeper.stats.noise import Noise

SMALLEST_P = 1e-15
NO_ROOT = -1  # the status of `find_root` where both ends have one sign
ENOUGH_TO_POOL = 8  # degrees of freedom behind an average spread


def usual_variances(noises: Iterable[Noise]) -> dict[str, float]:
    """The mean variance of each kind of seed, where there are enough runs to estimate it."""
    kinds = defaultdict(set)
    for side in (side for noise in noises if noise.measurable for side in noise.seeds):
        kinds[side.kind].add(side)
    return {
        kind: fmean(side.variance for side in sides)
        for kind, sides in kinds.items()
        if sum(side.runs - 1 for side in sides) >= ENOUGH_TO_POOL
    }


class Intervals:
    """Margins and p-values of measurable differences. Arrays are (noise sources, differences)."""

    def __init__(self, noises: Sequence[Noise], usual: Mapping[str, float]) -> None:
        self._sizes = np.abs([noise.size for noise in noises])
        self._variances, raised = np.zeros((2, 3, len(noises)))
        self._freedoms = np.ones((3, len(noises)))
        self._poolable = np.array([all(s.kind in usual for s in n.seeds) for n in noises], bool)
        for i, noise in enumerate(noises):
            self._variances[0, i] = raised[0, i] = noise.dialog_variance
            self._freedoms[0, i] = noise.dialog_freedom
            for source, side in enumerate(noise.seeds, 1):
                self._variances[source, i] = side.variance / side.runs
                raised[source, i] = max(side.variance, usual.get(side.kind, 0)) / side.runs
                self._freedoms[source, i] = side.runs - 1
        self._pooled_error = np.sqrt(raised.sum(axis=0))
        # The least certain source sets the degrees of freedom. Satterthwaite's are never fewer.
        self._pooled_freedom = raised.sum(axis=0) / (raised / self._freedoms).max(axis=0)

    def margins(self, level: float) -> np.ndarray:
        """Half the width of each interval that misses with this probability."""
        own = self._banerjee(level, np.arange(len(self._sizes)))
        pooled = -stdtrit(self._pooled_freedom, level / 2) * self._pooled_error
        return np.where(self._poolable, np.minimum(own, pooled), own)

    def p_values(self) -> np.ndarray:
        """The level at which each margin equals its difference."""

        def excess(log_p: np.ndarray, which: np.ndarray) -> np.ndarray:
            return np.log1p(self._banerjee(np.exp(log_p), which)) - np.log1p(self._sizes[which])

        pooled = 2 * stdtr(self._pooled_freedom, -self._sizes / self._pooled_error)
        p = np.where(self._poolable, np.maximum(pooled, SMALLEST_P), 1.0)
        # Banerjee's p has no formula, so it is searched for only where it is the smaller.
        everyone = np.arange(len(p))
        smaller = everyone[excess(np.log(p), everyone) < -1e-12]
        if len(smaller):
            root = find_root(excess, (np.log(SMALLEST_P), np.log(p[smaller])), args=(smaller,))
            p[smaller] = np.where(root.status == NO_ROOT, SMALLEST_P, np.exp(root.x))
        return p

    def _banerjee(self, level: float | np.ndarray, which: np.ndarray) -> np.ndarray:
        quantiles = stdtrit(self._freedoms[:, which], level / 2)
        return np.sqrt((quantiles**2 * self._variances[:, which]).sum(axis=0))
