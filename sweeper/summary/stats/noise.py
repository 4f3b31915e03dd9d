"""How far the difference between two cells would move with other test dialogs and other seeds."""

from statistics import fmean
from typing import NamedTuple

import numpy as np

from sweeper.config.coordinates import Coordinates
from sweeper.summary.outcome import DataOutcome
from sweeper.summary.stats.answers import answers
from sweeper.summary.study import Cell
from sweeper.summary.text import wording


class Seeds(NamedTuple):
    """The spread of accuracy over the independent runs behind one side, or behind both."""

    kind: str  # spreads of one kind are alike enough to be averaged
    of: tuple[Coordinates, ...]
    variance: float  # of one run, in squared points
    runs: int


class Noise(NamedTuple):
    size: float  # the difference, in points
    dialog_variance: float
    dialog_freedom: float
    seeds: tuple[Seeds, ...]

    @property
    def measurable(self) -> bool:
        """One seed, or one dialog, says nothing of how another would differ."""
        return self.dialog_freedom > 0 and all(side.runs > 1 for side in self.seeds)


class NoiseMeter:
    """Scores each cell dialog by dialog once, for all the pairs that it is in."""

    def __init__(self) -> None:
        self._right: dict[Coordinates, np.ndarray] = {}

    def between(self, one: Cell, other: Cell) -> Noise:
        """The dialogs' part is the variance that resampling them for both cells would give."""
        sizes = np.bincount(_dialogs(one.task))
        n = int(sizes.sum())
        lead = self._right_by_dialog(one) - self._right_by_dialog(other)
        variance = 0.0
        if len(sizes) > 1:
            # A long dialog pulls the mean towards itself, which hides part of its residual.
            squares = (lead - sizes * lead.sum() / n) ** 2 / (1 - sizes / n)
            # One example more, so that cells which happen to agree everywhere are not exact.
            variance = float(squares.sum() + 1) * (100 / n) ** 2
        freedom = n**2 / int((sizes**2).sum()) - 1  # unequal dialogs count as fewer
        size = fmean(one.accuracies()) - fmean(other.accuracies())
        return Noise(size, variance, max(freedom, 1) if freedom else 0, _seeds(one, other))

    def _right_by_dialog(self, cell: Cell) -> np.ndarray:
        """How many examples of each dialog the average replicate gets right."""
        if cell.at not in self._right:
            labels = answers(cell.task.test_labels)
            predicted = [answers(run.predictions) for run in cell.scored]
            for own in predicted:
                if len(own.codes) != len(labels.codes):
                    raise ValueError(
                        f"{wording.cell_name(cell.at)} has {len(own.codes)} stored predictions "
                        f"for {len(labels.codes)} test examples"
                    )
            shares = np.mean([own.agree(labels) for own in predicted], axis=0)
            self._right[cell.at] = np.bincount(_dialogs(cell.task), shares)
        return self._right[cell.at]


def _dialogs(task: DataOutcome) -> np.ndarray:
    if task.test_dialogs:
        return answers(task.test_dialogs).codes
    return np.arange(len(answers(task.test_labels).codes))


def _seeds(one: Cell, other: Cell) -> tuple[Seeds, ...]:
    """The probes of one training share its luck, so several trainings count as a run each."""
    ours, theirs = _by_training(one), _by_training(other)
    if len(ours) > 1 and ours.keys() == theirs.keys():  # what helps both sides cancels
        leads = [ours[training] - theirs[training] for training in ours]
        return (_spread("shared model seeds", (one.at, other.at), leads),)
    return tuple(
        _spread("model seeds", (cell.at,), list(trainings.values()))
        if len(trainings) > 1
        else _spread("probe seeds", (cell.at,), cell.accuracies())
        for cell, trainings in ((one, ours), (other, theirs))
    )


def _by_training(cell: Cell) -> dict[object, float]:
    def weights(seed: int) -> object:
        model = cell.models.get(seed)
        return seed, model.weights if model else cell.at[:2]

    seeds = dict.fromkeys(run.model_seed for run in cell.scored)
    return {weights(seed): fmean(cell.accuracies(seed)) for seed in seeds}


def _spread(kind: str, of: tuple[Coordinates, ...], values: list[float]) -> Seeds:
    mean = fmean(values)
    squares = sum((value - mean) ** 2 for value in values)
    return Seeds(kind, of, squares / max(len(values) - 1, 1), len(values))
