"""How far the difference between two cells would move with other test dialogs and other seeds."""

from statistics import fmean
from typing import NamedTuple

import numpy as np

from sweeper.results.answers import answers
from sweeper.results.outcome import DataOutcome
from sweeper.space.coordinates import Coordinates
from sweeper.stats.jackknife import least_variance, shifts_of
from sweeper.stats.merged import Cell
from trainables.data.folds import SHARED_TRAINING


class Seeds(NamedTuple):
    """The spread of a score over the independent runs behind one side, or behind both."""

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
        """Whether the noise can be estimated, which takes more than one seed and one dialog."""
        return self.dialog_freedom > 0 and all(side.runs > 1 for side in self.seeds)


class NoiseMeter:
    """Scores each cell dialog by dialog once, for all the pairs that it is in."""

    def __init__(self) -> None:
        self._shifts: dict[int, tuple[Cell, np.ndarray]] = {}  # by the cell's id

    def between(self, one: Cell, other: Cell) -> Noise:
        """The difference between two cells, with its noise."""
        size = fmean(one.scores()) - fmean(other.scores())
        return Noise(size, *self._of_dialogs(one, other), _seeds(one, other))

    def of(self, cell: Cell) -> Noise:
        """The cell's own score, with its noise."""
        return Noise(fmean(cell.scores()), *self._of_dialogs(cell), _seeds_of(cell))

    def _of_dialogs(self, *cells: Cell) -> tuple[float, float]:
        """The variance that resampling the dialogs would give, and its degrees of freedom."""
        task = cells[0].task
        sizes = np.bincount(_dialogs(task))
        if len(sizes) == 1:
            return 0.0, 0
        # The jackknife over dialogs. For accuracy it is the cluster-robust variance CR2.
        n, shifts = int(sizes.sum()), self._shifts_of(cells[0])
        shifts = shifts - sum(map(self._shifts_of, cells[1:]))
        variance = float((shifts**2 * (1 - sizes / n)).sum())
        variance *= SHARED_TRAINING if task.folds else 1
        freedom = n**2 / int((sizes**2).sum()) - 1  # unequal dialogs count as fewer
        return variance + least_variance(cells), max(freedom, 1)

    def _shifts_of(self, cell: Cell) -> np.ndarray:
        """By how much the cell's mean would move without each dialog."""
        if id(cell) not in self._shifts:
            self._shifts[id(cell)] = cell, shifts_of(cell, _dialogs(cell.task))
        return self._shifts[id(cell)][1]


def _dialogs(task: DataOutcome) -> np.ndarray:
    if task.test_dialogs:
        return answers(task.test_dialogs).codes.astype(int)
    return np.arange(len(answers(task.test_labels).codes))


def _seeds(one: Cell, other: Cell) -> tuple[Seeds, ...]:
    """The seed variance of a difference.

    The probes of one trained model share its randomness, so where there are several trainings, each
    counts as one run.
    """
    ours, theirs = _by_training(one), _by_training(other)
    if len(ours) > 1 and ours.keys() == theirs.keys():  # what helps both sides cancels
        leads = [ours[training] - theirs[training] for training in ours]
        return (_spread("shared model seeds", (one.at, other.at), leads),)
    return *_seeds_of(one), *_seeds_of(other)


def _seeds_of(cell: Cell) -> tuple[Seeds, ...]:
    """Under folds, each example has its own probe's luck, so the dialogs' variance covers that."""
    if len(trainings := _by_training(cell)) > 1:
        return (_spread("model seeds", (cell.at,), list(trainings.values())),)
    if cell.is_baseline or cell.task.folds or not cell.outcome.seeded:
        return ()
    return (_spread("probe seeds", (cell.at,), cell.scores()),)


def _by_training(cell: Cell) -> dict[object, float]:
    def weights(seed: int) -> object:
        model = cell.models.get(seed)
        return seed, model.weights if model else cell.subject

    seeds = dict.fromkeys(run.model_seed for run in cell.scored)
    return {weights(seed): fmean(cell.scores(seed)) for seed in seeds}


def _spread(kind: str, of: tuple[Coordinates, ...], values: list[float]) -> Seeds:
    mean = fmean(values)
    squares = sum((value - mean) ** 2 for value in values)
    return Seeds(kind, of, squares / max(len(values) - 1, 1), len(values))
