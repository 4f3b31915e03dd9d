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
