"""Predictions, labels and dialogs in compact form, read once however often tables are written."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd


class Answers(NamedTuple):
    classes: list[Any]  # those that occur
    codes: np.ndarray  # for each test example, its place in `classes`

    def agree(self, other: "Answers") -> np.ndarray:
        places = {name: code for code, name in enumerate(other.classes)}
        return np.array([places.get(name, -1) for name in self.classes])[self.codes] == other.codes


_READ: WeakKeyDictionary[Callable[[], Sequence[Any]], Answers] = WeakKeyDictionary()


def answers(read: Callable[[], Sequence[Any]]) -> Answers:
    """What `read` returns. It is kept for as long as that function lives."""
    if read not in _READ:
        codes, classes = pd.factorize(np.array(read(), dtype=object))
        _READ[read] = Answers(classes.tolist(), codes.astype(np.min_scalar_type(len(classes))))
    return _READ[read]
