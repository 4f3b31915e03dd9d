"""Accuracy, F1 and Matthews' correlation, all times 100, from counts per class.

Each agrees with scikit-learn's. It imports no torch: the driver scores stored predictions too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainables.probes.methods import Metric


class Tally(NamedTuple):
    """Counts per class, on the last axis. Any earlier axes are scored separately."""

    hits: np.ndarray
    true: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(cls, true: np.ndarray, predicted: np.ndarray, classes: int = 0) -> "Tally":
        """Count from each example's true class and predicted class, both given as indices."""
        size = max(classes, int(true.max()) + 1, int(predicted.max()) + 1)
        parts = true[true == predicted], true, predicted
        return cls(*(np.bincount(part, minlength=size).astype(float) for part in parts))

    @classmethod
    def of_sets(cls, true: np.ndarray, predicted: np.ndarray) -> "Tally":
        """Count from arrays [examples, labels], which say whether an example has a label."""
        return cls(*(part.sum(0).astype(float) for part in (true & predicted, true, predicted)))


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part` as a percentage of `whole`, or 0 where `whole` is 0."""
    return 100 * part / np.where(whole > 0, whole, np.inf)


def precision(tally: Tally) -> np.ndarray:
    return _share(tally.hits, tally.predicted)


def recall(tally: Tally) -> np.ndarray:
    return _share(tally.hits, tally.true)


def f1(tally: Tally) -> np.ndarray:
    return _share(2 * tally.hits, tally.true + tally.predicted)


def accuracy(tally: Tally) -> np.ndarray:
    return _share(tally.hits.sum(-1), tally.true.sum(-1))


def macro_f1(tally: Tally) -> np.ndarray:
    """The mean over the classes that occur or are predicted."""
    return f1(tally).sum(-1) / np.maximum(np.count_nonzero(tally.true + tally.predicted, -1), 1)


def micro_f1(tally: Tally) -> np.ndarray:
    return _share(2 * tally.hits.sum(-1), (tally.true + tally.predicted).sum(-1))


def mcc(tally: Tally) -> np.ndarray:
    """Gorodkin's form for any number of classes."""
    hits, true, predicted = tally
    n = true.sum(-1)
    covariance = n * hits.sum(-1) - (true * predicted).sum(-1)
    variances = (n**2 - (true**2).sum(-1)) * (n**2 - (predicted**2).sum(-1))
    return _share(covariance, np.sqrt(variances))


COUNTED: dict[Metric, Callable[[Tally], np.ndarray]] = {
    "accuracy": accuracy,
    "macro_f1": macro_f1,
    "mcc": mcc,
    "micro_f1": micro_f1,
}
