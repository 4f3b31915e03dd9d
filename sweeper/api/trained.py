"""A trained probe as the API gives it, from a sweep's folder or from an exported file."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from sweeper.api.plain import DialogLike, dialogs_in
from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.run.inline import borrowed_torch
from trainables.data.files.new_rows import TaskReading
from trainables.data.labels import Kind
from trainables.data.records import Dialog
from trainables.probes.scoring import Columns

if TYPE_CHECKING:
    from trainables.stages.inference import Predictor


class TrainedProbe:
    """A probe with its frozen model, which it loads once, when it is first used."""

    def __init__(self, predictor: "Predictor", reading: TaskReading, remedy: str) -> None:
        self._predictor, self._reading, self._remedy = predictor, reading, remedy
        self._target = target = predictor.problem.target
        self.classes = list(target.names)
        self.positive = target.positive  # the class that it detects, if there is one
        self.threshold = predictor.calibration.threshold  # on its probability, for 1% false alarms

    def predict(self, dialogs: Iterable[DialogLike], *, scores: bool = False) -> Any:
        """The label of each dialog, which is a text or a list of turns.

        With `scores` it is a DataFrame, with each class's probability or the predicted number.
        The probe reads no more of a history than it was trained on.
        """
        if not (given := dialogs_in(dialogs)):
            return pd.DataFrame(columns=self.classes, dtype=float) if scores else []
        answers = self._answers(given)
        labels = values_of(answers["label"], self._target.kind)
        if not scores:
            return labels
        return pd.DataFrame({name: answers.get(f"p_{name}", labels) for name in self.classes})

    def _answers(self, dialogs: Sequence[Dialog]) -> Columns:
        from trainables.stages.inference import OtherArchitecture

        try:
            with quiet(), borrowed_torch():
                return self._predictor.answers(list(map(self._reading.window, dialogs)))
        except OtherArchitecture as error:
            raise BadInput(f"The definition of this probe has changed. {self._remedy}.") from error


def values_of(labels: Iterable[str], kind: Kind) -> list[Any]:
    """Labels as a program wants them: a class as text, a number as a float, a set as a list."""
    read: Any = {"classes": str, "number": float, "labels": json.loads}[kind]
    return list(map(read, labels))
