"""Predictions, labels and dialogs in compact form, read once however often tables are written."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from sweeper.results.outcome import DataOutcome, Replicate
from trainables.probes.metrics import COUNTED, Tally
from trainables.probes.scoring import Predictions

Reader = Callable[[], Sequence[Any]]


class Answers(NamedTuple):
    classes: list[Any]  # those that occur
    codes: np.ndarray  # for each test example, its place in `classes`

    @property
    def values(self) -> np.ndarray:
        return np.array(self.classes)[self.codes]

    def after(self, other: "Answers") -> "Answers":
        """These answers, recoded to the other's class numbers. Classes that it lacks come last."""
        if len(self.codes) != len(other.codes):
            raise ValueError(
                f"there are {len(self.codes)} stored predictions "
                f"for {len(other.codes)} test examples"
            )
        places = {name: n for n, name in enumerate(dict.fromkeys([*other.classes, *self.classes]))}
        return Answers([*places], np.array([places[name] for name in self.classes])[self.codes])


_READ: WeakKeyDictionary[Reader, Answers] = WeakKeyDictionary()


def answers(read: Reader) -> Answers:
    """The result of `read` as class codes, cached for as long as that function lives."""
    if read not in _READ:
        codes, classes = pd.factorize(np.array(read(), dtype=object))
        _READ[read] = Answers(classes.tolist(), codes.astype(np.min_scalar_type(len(classes))))
    return _READ[read]


def tally(
    labels: Reader, predictions: Reader, without: Reader | None = None
) -> tuple[list[Any], Tally]:
    """The classes that occur or are predicted, and their counts.

    `without` reads a flag for each example that is to be left out.
    """
    true = answers(labels)
    predicted = answers(predictions).after(true)
    kept = ~answers(without).values if without else slice(None)
    return predicted.classes, Tally.of(true.codes[kept].astype(int), predicted.codes[kept])


def compared(task: DataOutcome, run: Replicate) -> Predictions:
    """A replicate's predictions beside the truth, for any target and with their scores."""
    columns = {"label": answers(run.predictions).values, **run.details()}
    return Predictions.of(task.target, answers(task.test_labels).values, columns, task.positive)


def is_counted(task: DataOutcome) -> bool:
    """Whether the task's metric needs only a `tally`, which is much faster than `compared`."""
    return task.target == "classes" and task.metric in COUNTED
