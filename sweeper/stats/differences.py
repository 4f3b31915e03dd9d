"""The verdicts on differences between cells, adjusted as one family for their number."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from sweeper.report.text import wording
from sweeper.space.coordinates import Coordinates
from sweeper.stats.contrasts import BEST, PERTURBATIONS, Contrast, Pair, pairs
from sweeper.stats.intervals import Intervals, usual_variances
from sweeper.stats.noise import NoiseMeter
from sweeper.stats.significance import LEVEL, holm
from sweeper.stats.study import Cell, Study
from trainables.models.readout import Readout

JUST_ABOVE_ZERO = 1e-9


@dataclass(frozen=True)
class Gap:
    """A difference in percentage points. All but `size` are NaN where the noise is unknown."""

    size: float
    low: float
    high: float
    p: float = math.nan
    holm_p: float = math.nan

    @property
    def judged(self) -> bool:
        return not math.isnan(self.low)

    @property
    def clear(self) -> bool:
        """Whether the interval excludes zero.

        For two cells, that is where Holm's p is under 0.05.
        """
        return self.low > 0 or self.high < 0

    @property
    def reversed(self) -> "Gap":
        return Gap(-self.size, -self.high, -self.low, self.p, self.holm_p)

    @property
    def text(self) -> str:
        bounds = f" (95% interval {wording.interval(self.low, self.high, '+.1f')})"
        return f"{self.size:.1f} points{bounds if self.judged else ''}"


@dataclass(frozen=True)
class Difference:
    """One model and probe under one contrast."""

    contrast: Contrast
    at: Coordinates  # the first side, without its task
    label: str
    tasks: Mapping[str, Gap]
    average: Gap  # over those tasks; its bounds are the means of theirs, so it is no further test
    rival: Coordinates | None = None  # the second side, without its task
    averaged: bool = True  # whether `average` is shown: not if it ranks models or mixes metrics


class Comparisons:
    """Every compared pair of a study, with its gap."""

    def __init__(self, study: Study) -> None:
        self._meter = NoiseMeter()
        self.pairs = pairs(study)
        noises = [self._meter.between(pair.one, pair.other) for pair in self.pairs]
        self._usual = usual_variances(noises)
        judged = [i for i, noise in enumerate(noises) if noise.measurable]
        intervals = Intervals([noises[i] for i in judged], self._usual)
        p_values = intervals.p_values().tolist()
        adjusted = holm(p_values)
        self._undecided = max(1, sum(p >= LEVEL for p in adjusted))
        margins = intervals.margins(LEVEL / max(1, len(judged))).tolist()

        self.gaps = [Gap(_rounded(noise.size), math.nan, math.nan) for noise in noises]
        for i, margin, p, holm_p in zip(judged, margins, p_values, adjusted, strict=True):
            size, widest = noises[i].size, 200 if self.pairs[i].one.task.metric == "mcc" else 100
            # Holm's test may establish a sign that the margin does not. The interval then ends
            # just beside zero.
            floor = JUST_ABOVE_ZERO if holm_p < LEVEL and size > 0 else -widest
            ceiling = -JUST_ABOVE_ZERO if holm_p < LEVEL and size < 0 else widest
            low, high = max(size - margin, floor), min(size + margin, ceiling)
            self.gaps[i] = Gap(_rounded(size), _rounded(low), _rounded(high), p, holm_p)

    def lead(self, claims: Sequence[tuple[Cell, Sequence[Cell]]]) -> list[bool]:
        """Whether each cell is ahead of all its rivals, by a test no laxer than the family's."""
        noises = [[self._meter.between(cell, rival) for rival in rivals] for cell, rivals in claims]
        judged = [noise for own in noises for noise in own if noise.measurable]
        level = LEVEL / max(self._undecided, len(claims))
        margins = dict(zip(judged, Intervals(judged, self._usual).margins(level), strict=True))
        return [all(noise.size > margins.get(noise, math.inf) for noise in own) for own in noises]


def differences(study: Study, comparisons: Comparisons) -> list[Difference]:
    """The comparisons with their tasks side by side, as the report shows them."""
    rows: dict[tuple[Contrast, Coordinates, Coordinates], dict[str, Gap]] = defaultdict(dict)
    labels = {}
    for pair, gap in zip(comparisons.pairs, comparisons.gaps, strict=True):
        row = pair.contrast, pair.one.at._replace(task=""), pair.other.at._replace(task="")
        rows[row][pair.one.at.task] = gap
        labels[row] = _label(pair)
    found = [
        Difference(
            contrast,
            at,
            labels[contrast, at, rival],
            tasks,
            _average(tasks),
            rival,
            averaged=contrast.axis != "model" and len(study.metrics) == 1,
        )
        for (contrast, at, rival), tasks in rows.items()
    ]
    contrasts = list(dict.fromkeys(row.contrast for row in found))
    places = dict.fromkeys(at._replace(task="") for at in study.cells)
    order = {at: index for index, at in enumerate(places)}  # that of the accuracy table
    return sorted(found, key=lambda row: (contrasts.index(row.contrast), order[row.at]))


def _average(tasks: Mapping[str, Gap]) -> Gap:
    names = ("size", "low", "high")
    return Gap(*(_rounded(fmean(getattr(gap, name) for gap in tasks.values())) for name in names))


def _rounded(points: float) -> float:
    """Round, so that floating-point error cannot move a figure off zero. Adding 0 removes -0."""
    return round(points, 9) + 0


def _label(pair: Pair) -> str:
    """Names what the two sides have in common, and the sides where the contrast does not."""
    contrast, at, rival = pair.contrast, pair.one.at, pair.other.at
    shared = [
        getattr(at, axis)
        for axis in ("method", "representation", "perturbation")
        if axis != contrast.axis and getattr(at, axis) != "none"
    ]
    pooling = Readout.of(at.representation).pooling
    if pooling and contrast.axis == "representation" and contrast.value:
        shared.append(f"pooled as :{pooling}")
    training = "none" if contrast.axis == "dialog_training" else at.dialog_training
    name = wording.model_name(at.model, training)
    if contrast.axis == "model":
        name = f"{at.model} minus {rival.model}"
        shared = [training, *shared] if training != "none" else shared
        shared += [f"against {wording.probe_name(rival)}"] * (contrast is BEST)
    elif contrast is PERTURBATIONS:
        shared.append(f"against {rival.perturbation}")
    elif not contrast.value:
        shared.append(" minus ".join(getattr(side, contrast.axis) for side in (at, rival)))
    elif rival.model != at.model:
        shared.append(f"against {rival.model}")
    return f"{name}: {', '.join(shared)}"
