"""The names of a cell of the table, and of a point of a search."""

from typing import NamedTuple


class Coordinates(NamedTuple):
    """Names one cell. The majority baseline has method `majority` and representation `none`."""

    model: str
    dialog_training: str
    task: str
    method: str
    representation: str
    perturbation: str


class Point(NamedTuple):
    learning_rate: float
    dropout: float


class Tried(NamedTuple):
    """A point as Optuna holds it, but with its real learning rate and dropout."""

    point: Point
    state: str  # the name of a `TrialState`
    value: float | None
    by_epoch: dict[int, float]  # its value at each pause
