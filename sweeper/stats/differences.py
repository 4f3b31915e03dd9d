"""The verdicts on differences between cells, adjusted for their number.

Under folds and in a transfer, the best probes' leads over the baselines are a family of their own:
they are a question's answer, which should not blur as its model gains layers. All other differences
are one family.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from sweeper.space.coordinates import Coordinates
from sweeper.stats.contrasts import ASKED, WORDS, Pair, pairs
from sweeper.stats.intervals import Intervals, usual_variances
from sweeper.stats.merged import Cell, Merged, grouped
from sweeper.stats.noise import Noise, NoiseMeter
from sweeper.stats.significance import LEVEL, holm
from trainables.probes.methods import Metric

JUST_ABOVE_ZERO = 1e-9
SIGNED = ("mcc", "pearson", "spearman")  # these metrics run from -100


class Gap(NamedTuple):
    """A difference in percentage points. All but `size` are NaN where the noise is unknown."""

    size: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    holm_p: float = math.nan

    @property
    def judged(self) -> bool:
        return not math.isnan(self.low)

    @property
    def clear(self) -> bool:
        """Whether the interval excludes zero. For two cells, Holm's p is then under 0.05."""
        return self.low > 0 or self.high < 0


@dataclass(frozen=True, kw_only=True)
class Difference(Pair):
    gap: Gap  # `one` minus `other`

    @property
    def leader_first(self) -> "Difference":
        if self.gap.size >= 0:
            return self
        gap = self.gap._replace(size=-self.gap.size, low=-self.gap.high, high=-self.gap.low)
        return replace(self, one=self.other, other=self.one, gap=gap)


class Comparisons:
    """Every compared pair, with its gap."""

    def __init__(self, merged: Merged) -> None:
        self._merged, self._meter = merged, NoiseMeter()
        compared = pairs(merged)
        noises = [self._meter.between(pair.one, pair.other) for pair in compared]
        self._usual = usual_variances(noises)
        judged = (i for i, noise in enumerate(noises) if noise.measurable)
        gaps, self._undecided = {i: Gap(_rounded(noise.size)) for i, noise in enumerate(noises)}, 1
        is_answer = list(map(_is_an_answer, compared))
        for family in grouped(judged, is_answer.__getitem__).values():
            metrics = [compared[i].one.task.metric for i in family]
            found = _adjusted([noises[i] for i in family], metrics, self._usual)
            gaps.update(zip(family, found, strict=True))
            self._undecided = max(self._undecided, sum(not gap.clear for gap in found))
        self.differences = [Difference(**vars(own), gap=gaps[i]) for i, own in enumerate(compared)]

    def alone(self, cell: Cell, less: Cell | None = None) -> Gap:
        """A complete cell's score, or its lead over another, with an unadjusted 95% interval."""
        noise = self._meter.between(cell, less) if less else self._meter.of(cell)
        if not noise.measurable:
            return Gap(noise.size)
        [gap] = _adjusted([noise], [cell.task.metric], self._usual)
        lowest = -100 if cell.task.metric in SIGNED else 0
        return gap if less else gap._replace(low=max(gap.low, lowest), high=min(gap.high, 100))

    def leaders(self) -> set[Coordinates]:
        """The cells that are ahead of all their model's other probes on a task.

        A model with one probe must lead all other models. The test is no laxer than the family's.
        """
        models = grouped(self._merged.probes, lambda cell: cell.subject)
        tasks = grouped((c for c in self._merged.probes if c.complete), lambda cell: cell.at.task)
        claims = {}
        for cell in (cell for cells in tasks.values() for cell in cells):
            is_alone = all(own.row == cell.row for own in models[cell.subject])
            field = [c for c in tasks[cell.at.task] if is_alone or c.subject == cell.subject]
            # Figures that print alike both have a claim.
            if field[1:] and f"{cell.mean:.1f}" == f"{max(c.mean or 0 for c in field):.1f}":
                claims[cell.at] = [self._meter.between(cell, c) for c in field if c is not cell]
        judged = [noise for own in claims.values() for noise in own if noise.measurable]
        level = LEVEL / max(self._undecided, len(claims))
        margins = dict(zip(judged, Intervals(judged, self._usual).margins(level), strict=True))
        return {
            at
            for at, noises in claims.items()
            if all(noise.size > margins.get(noise, math.inf) for noise in noises)
        }


def _is_an_answer(pair: Pair) -> bool:
    return pair.contrast in (WORDS, ASKED) and bool(pair.one.task.folds or pair.one.task.transfer)


def _adjusted(noises: list[Noise], metrics: list[Metric], usual: Mapping[str, float]) -> list[Gap]:
    """The gaps of one family, with Holm's p-values and Bonferroni's intervals."""
    intervals = Intervals(noises, usual)
    p_values, margins = intervals.p_values().tolist(), intervals.margins(LEVEL / len(noises))
    gaps, each = [], zip(noises, metrics, margins.tolist(), p_values, holm(p_values), strict=True)
    for noise, metric, margin, p, holm_p in each:
        size, widest = noise.size, 200 if metric in SIGNED else 100
        # Holm's test may establish a sign that the margin does not. The interval then ends just
        # beside zero.
        floor = JUST_ABOVE_ZERO if holm_p < LEVEL and size > 0 else -widest
        ceiling = -JUST_ABOVE_ZERO if holm_p < LEVEL and size < 0 else widest
        low, high = max(size - margin, floor), min(size + margin, ceiling)
        gaps.append(Gap(_rounded(size), _rounded(low), _rounded(high), p, holm_p))
    return gaps


def average(pairs: Iterable[Difference]) -> Gap:
    """The mean over tasks. Its bounds are the means of theirs, so it is no further test."""
    sizes, lows, highs, _, _ = zip(*(pair.gap for pair in pairs), strict=True)
    return Gap(*(_rounded(fmean(values)) for values in (sizes, lows, highs)))


def _rounded(points: float) -> float:
    """Round, so that floating-point error cannot move a figure off zero. Adding 0 removes -0."""
    return round(points, 9) + 0
