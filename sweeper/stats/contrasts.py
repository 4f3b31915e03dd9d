"""Which pairs of cells are compared."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from sweeper.space.coordinates import Coordinates
from sweeper.stats.best import best_of
from sweeper.stats.merged import Cell, Merged, Subject, grouped

GLOVES = ("glove-mini", "glove")
# Each comparison lowers the power of the others, so more rivals are compared only with the first.
MOST_RIVALS = 8


class Contrast(NamedTuple):
    name: str
    axis: str  # the coordinate in which the sides differ
    values: tuple[str, ...] = ()  # its value on each side; none where they vary from pair to pair


EMBEDDINGS = Contrast("embeddings", "representation", ("embeddings", "states"))
GLOVE = Contrast("glove", "representation", ("combined", "embeddings"))
NAMED = (
    EMBEDDINGS,
    GLOVE,
    Contrast("order", "dialog_training", ("ordered", "shuffled")),
    Contrast("msp", "method", ("msp", "mlp")),
    Contrast("weights", "perturbation", ("none", "random-weights")),
    Contrast("labels", "perturbation", ("none", "permuted-labels")),
    Contrast("history", "perturbation", ("none", "no-history")),
)
MODELS = Contrast("models", "model")
BEST = Contrast("best", "model")
SNAPSHOTS = Contrast("snapshots", "model")
WORDS = Contrast("words", "model")
ASKED = Contrast("asked", "method")
METHODS = Contrast("methods", "method")
LAYERS = Contrast("layers", "representation")
POOLINGS = Contrast("poolings", "representation")
PERTURBATIONS = Contrast("perturbations", "perturbation")


@dataclass(frozen=True)
class Pair:
    contrast: Contrast
    one: Cell
    other: Cell
    is_best: bool = False  # these are two models' best probes, under whichever contrast

    @property
    def sides(self) -> tuple[Coordinates, Coordinates]:
        return self.one.at, self.other.at

    @property
    def differs_in(self) -> str:
        """The coordinate in which the two cells differ.

        Where the model differs, others may too: a model may bring its own dialog training, and word
        vectors have no states. Merged sweeps may have one model with and without dialog training.
        """
        if self.one.at.model != self.other.at.model:
            return "model"
        return "dialog_training" if self.contrast.axis == "model" else self.contrast.axis


def pairs(merged: Merged) -> list[Pair]:
    """All pairs of complete cells that are compared, each under the first contrast that has it.

    They are sorted by contrast, and then as the rows of the main table are.
    """
    found: dict[frozenset[Coordinates], Pair] = {}
    kinds = (
        _named,
        _models,
        _best_probes,
        _baselines,
        _methods,
        _layers,
        _poolings,
        _perturbations,
    )
    for pair in (pair for kind in kinds for pair in kind(merged)):
        if pair.one.complete and pair.other.complete:
            first = found.get(frozenset(pair.sides), pair)
            found[frozenset(pair.sides)] = replace(first, is_best=first.is_best or pair.is_best)
    contrasts = list(dict.fromkeys(pair.contrast for pair in found.values()))
    rows = {row: n for n, row in enumerate(grouped(merged.probes, lambda cell: cell.row))}
    return sorted(
        found.values(), key=lambda p: (contrasts.index(p.contrast), rows.get(p.one.row, -1))
    )


def _named(merged: Merged) -> Iterator[Pair]:
    for contrast in NAMED:
        first, second = contrast.values
        for cell in merged.probes:
            if contrast.axis == "representation":  # under any pooling
                value, rival = cell.readout.vectors, cell.with_vectors(second)
            else:
                value = getattr(cell.at, contrast.axis)
                rival = cell.at._replace(**{contrast.axis: second})
            if value == first:
                rivals = _gloves(cell, rival) if contrast is GLOVE else [rival]
                if other := next(filter(None, map(merged.cells.get, rivals)), None):
                    yield Pair(contrast, cell, other)


def _gloves(cell: Cell, rival: Coordinates) -> list[Coordinates]:
    """The GloVe cells to compare with, the preferred one first.

    Saleh compares the small models with GloVe Mini, and the pretrained ones with GloVe.
    """
    scratch = all(model.outcome.group == "scratch" for model in cell.models.values())
    names = GLOVES if scratch else reversed(GLOVES)
    return [rival._replace(model=name, dialog_training="none") for name in names]


def _models(merged: Merged) -> Iterator[Pair]:
    """Pairs of models under the same probe. A snapshot is compared only with its own model."""
    for cell in _unperturbed(merged):
        whole = cell.snapshot and merged.cells.get(cell.at._replace(model=cell.snapshot[0]))
        if whole and whole.sweep is cell.sweep:
            yield Pair(SNAPSHOTS, cell, whole)
    rivals = grouped(_rivals(merged), lambda c: c.at._replace(model="", dialog_training=_order(c)))
    for cells in rivals.values():
        yield from (Pair(MODELS, *_trained_first(both)) for both in _among(cells))


def _best_probes(merged: Merged) -> Iterator[Pair]:
    """Pairs of models, each with its best probe on validation data.

    Only the methods that both have count. Comparing only probes of the same name would favour the
    shallower model, or the one with fewer representations.
    """
    finished = (cell for cell in _rivals(merged) if cell.complete)
    for rivals in grouped(finished, lambda cell: (cell.at.task, _order(cell))).values():
        models = grouped(rivals, lambda cell: cell.subject)
        for both in _among([cells[0] for cells in models.values()]):
            sides = [models[cell.subject] for cell in _trained_first(both)]
            if shared := set.intersection(*({cell.at.method for cell in side} for side in sides)):
                one, other = (best_of([c for c in own if c.at.method in shared]) for own in sides)
                yield Pair(BEST, one, other, is_best=True)


def _baselines(merged: Merged) -> Iterator[Pair]:
    """Each best probe against the words, and against asking its own model."""
    baselines = grouped((c for c in _unperturbed(merged) if c.is_baseline), lambda c: c.at.task)
    for (subject, task), cells in candidates(merged).items():
        if own := [c for c in baselines.get(task, ()) if not c.is_asked or c.subject == subject]:
            best = best_of(cells)
            yield from (Pair(ASKED if cell.is_asked else WORDS, best, cell) for cell in own)


def candidates(merged: Merged) -> dict[tuple[Subject, str], list[Cell]]:
    """By model and task, the cells among which its best probe is chosen."""
    finished = (cell for cell in _unperturbed(merged) if cell.complete and not cell.is_baseline)
    return grouped(finished, lambda cell: (cell.subject, cell.at.task))


def _methods(merged: Merged) -> Iterator[Pair]:
    for cells in grouped(_unperturbed(merged), lambda cell: cell.at._replace(method="")).values():
        yield from (Pair(METHODS, *both) for both in _among(cells))


def _layers(merged: Merged) -> Iterator[Pair]:
    """Each layer paired with the last, under each pooling.

    Without `states`, the deepest probed layer stands for the last.
    """

    def depth(cell: Cell) -> float | None:
        return math.inf if cell.readout.vectors == "states" else cell.readout.layer

    layered = (cell for cell in _unperturbed(merged) if depth(cell) is not None)
    for cells in grouped(layered, lambda cell: cell.with_vectors("states")).values():
        *lower, last = sorted(cells, key=lambda cell: depth(cell) or 0)
        yield from (Pair(LAYERS, cell, last) for cell in lower)


def _poolings(merged: Merged) -> Iterator[Pair]:
    for cell in _unperturbed(merged):
        mean = merged.cells.get(cell.at._replace(representation=cell.readout.vectors))
        if mean and mean is not cell:
            yield Pair(POOLINGS, cell, mean)


def _perturbations(merged: Merged) -> Iterator[Pair]:
    for cell in merged.probes:
        plain = merged.cells.get(cell.at._replace(perturbation="none"))
        if plain and plain is not cell:
            yield Pair(PERTURBATIONS, plain, cell)


def _unperturbed(merged: Merged) -> list[Cell]:
    return [cell for cell in merged.probes if cell.at.perturbation == "none"]


def _rivals(merged: Merged) -> list[Cell]:
    """The cells by which models are compared with each other."""
    return [cell for cell in _unperturbed(merged) if not (cell.is_baseline or cell.snapshot)]


def _order(cell: Cell) -> str:
    """The cell's group of dialog training. Untrained models are compared with ordered ones."""
    return "ordered" if cell.at.dialog_training == "none" else cell.at.dialog_training


def _trained_first(both: tuple[Cell, Cell]) -> tuple[Cell, Cell]:
    one, other = sorted(both, key=lambda cell: cell.at.dialog_training == "none")
    return one, other


def _among(cells: Sequence[Cell]) -> list[tuple[Cell, Cell]]:
    """The pairs to compare among these cells, in the space's order, which no result can change."""
    if len(cells) > MOST_RIVALS:
        return [(cells[0], cell) for cell in cells[1:]]
    return list(combinations(cells, 2))
