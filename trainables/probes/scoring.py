"""Any metric of any target, from a probe's predictions. Each is times 100.

Those of `metrics.py` count classes. The others rank or correlate, and also tell each example's
*influence*: by how much the score would fall without it. This module imports no torch.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainables.data.labels import Kind
from trainables.probes.methods import METRICS, Metric
from trainables.probes.metrics import COUNTED, Tally

FALSE_ALARMS = 0.01  # the share of negatives at which `recall_at_1` is measured
ENOUGH_NEGATIVES = 300  # to show that share

# A value for each example under `label`, under `p_NAME` for each class, and under any `alarm`.
Columns = Mapping[str, Any]
Influenced = tuple[float, np.ndarray] | None  # None where a metric is not defined


class Predictions(NamedTuple):
    """The first two are indices of classes, or numbers, or arrays [examples, labels] of flags."""

    true: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray | None = None  # [examples, classes]
    positive: int | None = None  # the index of the class that is to be detected
    alarms: np.ndarray | None = None  # whether its score is over the threshold

    @classmethod
    def of(cls, kind: Kind, true: Any, columns: Columns, positive: str | None) -> "Predictions":
        """From labels as they are stored."""
        both: tuple[Sequence[str], ...] = true, columns["label"]
        if kind == "number":
            return cls(np.array(true, float), np.array(both[1], float))
        names = names_in(columns)
        scores = np.column_stack([columns[f"p_{name}"] for name in names]) if names else None
        if kind == "labels":
            sets = [[set(json.loads(label)) for label in labels] for labels in both]
            known = names or sorted(set().union(*sets[0], *sets[1]))
            coded = [np.array([[n in own for n in known] for own in each], bool) for each in sets]
        else:
            index = {name: n for n, name in enumerate(dict.fromkeys([*names, *true, *both[1]]))}
            coded = [np.array([index[label] for label in labels]) for labels in both]
        column = names.index(positive) if positive in names else None
        return cls(coded[0], coded[1], scores, column, columns.get("alarm"))

    def only(self, examples: np.ndarray) -> "Predictions":
        parts: Any = (each[examples] if isinstance(each, np.ndarray) else each for each in self)
        return Predictions(*parts)

    def has(self, column: int) -> np.ndarray:
        """Whether each example truly has this class or label."""
        return self.true == column if self.true.ndim == 1 else self.true[:, column]

    @property
    def right(self) -> np.ndarray:
        return (self.true == self.predicted).reshape(len(self.true), -1).all(1)

    @property
    def tally(self) -> Tally:
        return (Tally.of if self.true.ndim == 1 else Tally.of_sets)(self.true, self.predicted)

    @property
    def ranked(self) -> list[int]:
        """The classes that AUROC covers: the positive one, or else all that can be ranked."""
        if self.scores is None:
            return []
        wanted = range(self.scores.shape[1]) if self.positive is None else [self.positive]
        return [n for n in wanted if 0 < self.has(n).sum() < len(self.true)]

    @property
    def sides(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The scores of the positive class and which examples have it, if some do and some not."""
        if self.scores is None or self.positive is None or not self.ranked:
            return None
        return self.scores[:, self.positive], self.has(self.positive)


def names_in(columns: Columns) -> list[str]:
    return [name.removeprefix("p_") for name in columns if name.startswith("p_")]


def score(metric: Metric, found: Predictions) -> float | None:
    if metric == "accuracy":
        return 100 * int(found.right.sum()) / len(found.true)
    if metric in COUNTED:
        return float(COUNTED[metric](found.tally))
    return own[0] if (own := INFLUENCED[metric](found)) else None


def figures(kind: Kind, found: Predictions) -> dict[str, float]:
    """Every metric that is defined, and the share of negatives that raise an alarm."""
    known = {str(m): own for m in METRICS[kind] if (own := score(m, found)) is not None}
    if found.alarms is None:
        known.pop("recall_at_1", None)  # no threshold may be chosen on test data
    elif found.positive is not None and len(wrong := found.alarms[~found.has(found.positive)]):
        known["false_alarms"] = 100 * float(wrong.mean())
    return known


def threshold_of(negatives: np.ndarray, share: float = FALSE_ALARMS) -> float:
    """The score that a new negative exceeds at most this often, as far as these can tell."""
    rank = min(max(1, int(share * (len(negatives) + 1))), len(negatives))
    return float(np.sort(negatives)[-rank])


def _auroc(found: Predictions) -> Influenced:
    """The influences are DeLong's: how well each example is placed among the other side."""
    if found.scores is None or not (columns := found.ranked):
        return None
    areas, influences = [], np.zeros(len(found.true))
    for column in columns:
        scores, has = found.scores[:, column], found.has(column)
        above, below = _ranks(scores[has], scores[~has]), 1 - _ranks(scores[~has], scores[has])
        areas.append(above.mean())
        for side, placed in ((has, above), (~has, below)):
            influences[side] += (placed - areas[-1]) / max(1, len(placed) - 1)
    return 100 * float(np.mean(areas)), 100 * influences / len(columns)


def _ranks(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The share of `among` that each value exceeds. A tie counts half."""
    ordered = np.sort(among)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (2 * len(among))


def _recall_at_1(found: Predictions) -> Influenced:
    """Validation data has no alarms yet, and sets the threshold itself."""
    if not (sides := found.sides):
        return None
    scores, has = sides
    alarms = scores > threshold_of(scores[~has]) if found.alarms is None else found.alarms
    recall = float(alarms[has].mean())
    return 100 * recall, 100 * has * (alarms - recall) / max(1, has.sum() - 1)


def _pearson(found: Predictions) -> Influenced:
    """A constant answer scores 0."""
    if not (np.ptp(found.true) and np.ptp(found.predicted)):
        return 0.0, np.zeros(len(found.true))
    x, y = ((each - each.mean()) / each.std() for each in (found.true, found.predicted))
    r = float((x * y).mean())
    return 100 * r, 100 * (x * y - r * (x**2 + y**2) / 2) / (len(x) - 1)


def _spearman(found: Predictions) -> Influenced:
    true, predicted = (_ranks(each, each) for each in (found.true, found.predicted))
    return _pearson(Predictions(true, predicted))


INFLUENCED: dict[Metric, Callable[[Predictions], Influenced]] = {
    "auroc": _auroc,
    "recall_at_1": _recall_at_1,
    "pearson": _pearson,
    "spearman": _spearman,
}
