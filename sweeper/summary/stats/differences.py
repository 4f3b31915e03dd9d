"""The papers' four comparisons and two controls, with paired bootstrap intervals."""

import operator
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from sweeper.config.coordinates import Coordinates
from sweeper.summary.outcome import DataOutcome
from sweeper.summary.study import Cell, Study
from sweeper.summary.text import wording

RESAMPLES = 2000
BATCH = 100  # resamples in memory at a time
GLOVES = ("glove-mini", "glove")


@dataclass(frozen=True)
class Contrast:
    first: str
    second: str
    axis: str  # the coordinate in which the sides differ
    value: str  # what it is on the first side
    rivals: Callable[[Cell], Sequence[Coordinates]]  # the second side; the first found is used

    @property
    def title(self) -> str:
        return f"{self.first} minus {self.second}"


def _swap(axis: str, first: str, second: str) -> Contrast:
    def rivals(cell: Cell) -> list[Coordinates]:
        return [cell.at._replace(**{axis: second.lower()})]

    return Contrast(first, second, axis, first.lower(), rivals)


def _control(first: str, second: str, perturbation: str) -> Contrast:
    def rivals(cell: Cell) -> list[Coordinates]:
        return [cell.at._replace(perturbation=perturbation)]

    return Contrast(first, second, "perturbation", "none", rivals)


def _gloves(cell: Cell) -> list[Coordinates]:
    """Saleh sets the small models against GloVe Mini, and the pretrained ones against GloVe."""
    scratch = all(model.outcome.group == "scratch" for model in cell.models.values())
    return [
        cell.at._replace(model=name, dialog_training="none", representation="embeddings")
        for name in (GLOVES if scratch else reversed(GLOVES))
    ]


CONTRASTS = (
    _swap("representation", "embeddings", "states"),
    Contrast("combined", "GloVe", "representation", "combined", _gloves),
    _swap("dialog_training", "ordered", "shuffled"),
    _swap("method", "MSP", "MLP"),
    _control("trained weights", "random weights", "random-weights"),
    _control("true labels", "permuted labels", "permuted-labels"),
)


@dataclass(frozen=True)
class Gap:
    """In percentage points, with its 95% interval."""

    size: float
    low: float
    high: float

    @property
    def clear(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Difference:
    """One model and probe under one contrast."""

    contrast: Contrast
    at: Coordinates  # the first side, without its task
    label: str
    tasks: Mapping[str, Gap]
    average: Gap  # over those tasks


def differences(study: Study) -> list[Difference]:
    rows: dict[tuple[Contrast, Coordinates, str], list[tuple[Cell, Cell]]] = defaultdict(list)
    needed: dict[str, dict[Coordinates, Cell]] = defaultdict(dict)
    for contrast, cell, rival in _pairs(study):
        rows[contrast, cell.at._replace(task=""), rival.at.model].append((cell, rival))
        needed[cell.at.task] |= {cell.at: cell, rival.at: rival}

    draws: dict[Coordinates, np.ndarray] = {}
    for task, cells in needed.items():
        draws |= zip(cells, _resample(study.tasks[task], list(cells.values())), strict=True)

    found = []
    for (contrast, at, rival_model), pairs in rows.items():
        sizes = [fmean(one.accuracies()) - fmean(other.accuracies()) for one, other in pairs]
        gaps = np.array([draws[one.at] - draws[other.at] for one, other in pairs])
        tasks = {one.at.task: _gap(sizes[i], gaps[i]) for i, (one, _) in enumerate(pairs)}
        average = _gap(fmean(sizes), gaps.mean(axis=0))
        found.append(Difference(contrast, at, _label(contrast, at, rival_model), tasks, average))
    places = dict.fromkeys(at._replace(task="") for at in study.cells)
    order = {at: index for index, at in enumerate(places)}  # that of the accuracy table
    return sorted(found, key=lambda row: order[row.at])


def _pairs(study: Study) -> Iterator[tuple[Contrast, Cell, Cell]]:
    for contrast in CONTRASTS:
        for cell in study.probes:
            if cell.complete and getattr(cell.at, contrast.axis) == contrast.value:
                rivals = [study.cells[at] for at in contrast.rivals(cell) if at in study.cells]
                if rivals and rivals[0].complete:
                    yield contrast, cell, rivals[0]


def _resample(task: DataOutcome, cells: Sequence[Cell]) -> np.ndarray:
    """Every cell's accuracy on the same resamples of the test set: (cells, RESAMPLES).

    Sharing the resamples pairs any two cells, and costs one matrix product for the whole task,
    where `scipy.stats.bootstrap` would draw anew for each pair.
    """
    labels = task.test_labels()
    n = len(labels)
    # The share of a cell's replicates that get each example right: (cells, examples).
    right = np.array([np.mean(_hits(cell, labels), axis=0) for cell in cells])
    # Tasks are resampled independently, and each the same way whatever else the study holds.
    rng = np.random.default_rng(zlib.crc32(task.digest.encode()))
    batches = [
        right @ np.array([np.bincount(draw, minlength=n) for draw in draws], dtype=float).T
        for draws in (rng.integers(n, size=(BATCH, n)) for _ in range(RESAMPLES // BATCH))
    ]
    return np.hstack(batches) * 100 / n


def _hits(cell: Cell, labels: Sequence[str]) -> list[np.ndarray]:
    hits = []
    for run in cell.scored:
        if len(predictions := run.predictions()) != len(labels):
            raise ValueError(
                f"{wording.cell_name(cell.at)} has {len(predictions)} stored predictions "
                f"for {len(labels)} test examples"
            )
        hits.append(np.fromiter(map(operator.eq, predictions, labels), bool, len(labels)))
    return hits


def _gap(size: float, draws: np.ndarray) -> Gap:
    # Rounded, lest an error in the last bit lift an interval off zero; adding 0 unsigns a zero.
    return Gap(*(np.round([size, *np.percentile(draws, [2.5, 97.5])], 9) + 0).tolist())


def _label(contrast: Contrast, at: Coordinates, rival_model: str) -> str:
    """Names what the two sides have in common."""
    shared = [
        getattr(at, axis)
        for axis in ("method", "representation", "perturbation")
        if axis != contrast.axis and getattr(at, axis) != "none"
    ]
    against = [f"against {rival_model}"] if rival_model != at.model else []
    training = "none" if contrast.axis == "dialog_training" else at.dialog_training
    return f"{wording.model_name(at.model, training)}: {', '.join(shared + against)}"
