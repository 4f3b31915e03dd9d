"""Which pairs of cells are compared."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

from sweeper.space.coordinates import Coordinates
from sweeper.stats.study import Cell, Study
from trainables.models.readout import Readout

GLOVES = ("glove-mini", "glove")
# Each comparison lowers the power of the others, so more rivals are compared only with the first.
MOST_RIVALS = 8


@dataclass(frozen=True)
class Contrast:
    first: str
    second: str
    axis: str  # the coordinate in which the sides differ
    value: str = ""  # its value on the first side; empty where that varies from pair to pair
    # Candidates for the second side. The first that exists is used.
    rivals: Callable[[Cell], Sequence[Coordinates]] = lambda cell: ()

    @property
    def title(self) -> str:
        return f"{self.first} minus {self.second}"


class Pair(NamedTuple):
    contrast: Contrast
    one: Cell
    other: Cell

    @property
    def differs_in(self) -> str:
        """The coordinate in which the two cells differ.

        Where the model differs, others may too: a model may bring its own dialog training, and word
        vectors have no states. Merged sweeps may have one model with and without dialog training.
        """
        if self.one.at.model != self.other.at.model:
            return "model"
        return "dialog_training" if self.contrast.axis == "model" else self.contrast.axis


def with_vectors(at: Coordinates, vectors: str) -> Coordinates:
    """The cell that reads other vectors under the same pooling."""
    return at._replace(representation=Readout.of(at.representation).with_vectors(vectors))


def _states(cell: Cell) -> list[Coordinates]:
    return [with_vectors(cell.at, "states")]


def _swap(axis: str, first: str, second: str) -> Contrast:
    def rivals(cell: Cell) -> list[Coordinates]:
        return [cell.at._replace(**{axis: second.lower()})]

    return Contrast(first, second, axis, first.lower(), rivals)


def _control(first: str, second: str, perturbation: str) -> Contrast:
    def rivals(cell: Cell) -> list[Coordinates]:
        return [cell.at._replace(perturbation=perturbation)]

    return Contrast(first, second, "perturbation", "none", rivals)


def _gloves(cell: Cell) -> list[Coordinates]:
    """The GloVe cells to compare with, the preferred one first.

    Saleh compares the small models with GloVe Mini, and the pretrained ones with GloVe.
    """
    scratch = all(model.outcome.group == "scratch" for model in cell.models.values())
    return [
        with_vectors(cell.at, "embeddings")._replace(model=name, dialog_training="none")
        for name in (GLOVES if scratch else reversed(GLOVES))
    ]


CONTRASTS = (
    Contrast("embeddings", "states", "representation", "embeddings", _states),
    Contrast("combined", "GloVe", "representation", "combined", _gloves),
    _swap("dialog_training", "ordered", "shuffled"),
    _swap("method", "MSP", "MLP"),
    _control("trained weights", "random weights", "random-weights"),
    _control("true labels", "permuted labels", "permuted-labels"),
    _control("the whole dialog", "the current turn alone", "no-history"),
)
MODELS = Contrast("one model", "another", "model")
BEST = Contrast("one model's best probe", "another's", "model")
SNAPSHOTS = Contrast("a snapshot", "its model", "model")
WORDS = Contrast("a model's best probe", "bag-of-words", "model")
METHODS = Contrast("one method", "another", "method")
LAYERS = Contrast("a layer", "the last", "representation")
POOLINGS = Contrast("another pooling", "the mean", "representation")
PERTURBATIONS = Contrast("unperturbed", "perturbed", "perturbation")


def pairs(study: Study) -> list[Pair]:
    """All pairs of complete cells that are compared, each pair once."""
    found: dict[frozenset[Coordinates], Pair] = {}
    for kind in (
        _named,
        _models,
        best_probes,
        _words,
        _methods,
        _layers,
        _poolings,
        _perturbations,
    ):
        for pair in kind(study):
            if pair.one.complete and pair.other.complete:
                found.setdefault(frozenset((pair.one.at, pair.other.at)), pair)
    return list(found.values())


def _named(study: Study) -> Iterator[Pair]:
    for contrast in CONTRASTS:
        for cell in study.probes:
            any_pooling = cell.at._replace(representation=_readout(cell).vectors)
            if getattr(any_pooling, contrast.axis) == contrast.value:
                rivals = [study.cells[at] for at in contrast.rivals(cell) if at in study.cells]
                if rivals:
                    yield Pair(contrast, cell, rivals[0])


def _models(study: Study) -> Iterator[Pair]:
    """Pairs of models under the same probe. A snapshot is compared only with its own model."""
    rivals: dict[Coordinates, list[Cell]] = defaultdict(list)
    for cell in (cell for cell in _unperturbed(study) if not cell.is_bag_of_words):
        if (model := _snapshot_of(cell)) is None:
            rivals[cell.at._replace(model="", dialog_training=_training(cell))].append(cell)
        elif (
            whole := study.cells.get(cell.at._replace(model=model))
        ) and whole.sweep is cell.sweep:
            yield Pair(SNAPSHOTS, cell, whole)
    for cells in rivals.values():
        yield from (Pair(MODELS, *_trained_first(both)) for both in _among(cells))


def best_probes(study: Study) -> Iterator[Pair]:
    """Pairs of models, each with its best probe on validation data.

    Only the methods that both have count. Comparing only probes of the same name would favour the
    shallower model, or the one with fewer representations.
    """
    rivals: dict[Hashable, dict[Hashable, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in _unperturbed(study):
        if cell.complete and not cell.is_bag_of_words and not _snapshot_of(cell):
            rivals[cell.at.task, _training(cell)][cell.at[:2]].append(cell)
    for models in rivals.values():
        for one, other in _among([cells[0] for cells in models.values()]):
            sides = [models[cell.at[:2]] for cell in _trained_first((one, other))]
            shared = set.intersection(*({cell.at.method for cell in side} for side in sides))
            if shared:
                yield Pair(
                    BEST, *(_best(c for c in side if c.at.method in shared) for side in sides)
                )


def _words(study: Study) -> Iterator[Pair]:
    models: dict[tuple[str, ...], list[Cell]] = defaultdict(list)
    baselines = [cell for cell in _unperturbed(study) if cell.is_bag_of_words]
    for cell in _unperturbed(study):
        if cell.complete and not cell.is_bag_of_words:
            models[cell.at[:3]].append(cell)
    for best, baseline in product(map(_best, models.values()), baselines):
        if best.at.task == baseline.at.task:
            yield Pair(WORDS, best, baseline)


def _best(cells: Iterable[Cell]) -> Cell:
    return max(cells, key=lambda cell: cell.validation)


def _snapshot_of(cell: Cell) -> str | None:
    return next((m.outcome.snapshot[0] for m in cell.models.values() if m.outcome.snapshot), None)


def _training(cell: Cell) -> str:
    """The cell's group of dialog training. Untrained models are compared with ordered ones."""
    return "ordered" if cell.at.dialog_training == "none" else cell.at.dialog_training


def _trained_first(cells: Iterable[Cell]) -> list[Cell]:
    return sorted(cells, key=lambda cell: cell.at.dialog_training == "none")


def _methods(study: Study) -> Iterator[Pair]:
    for cells in _alike_but_for("method", study):
        yield from (Pair(METHODS, *both) for both in _among(cells))


def _layers(study: Study) -> Iterator[Pair]:
    """Each layer paired with the last, under each pooling.

    Without `states`, the deepest probed layer stands for the last.
    """
    for cells in _alike_but_for("representation", study):
        by_pooling: dict[str, dict[float, Cell]] = defaultdict(dict)
        for cell in cells:
            readout = _readout(cell)
            if (depth := math.inf if readout.vectors == "states" else readout.layer) is not None:
                by_pooling[readout.pooling][depth] = cell
        for depths in by_pooling.values():
            *lower, last = (depths[n] for n in sorted(depths))
            yield from (Pair(LAYERS, cell, last) for cell in lower)


def _poolings(study: Study) -> Iterator[Pair]:
    for cell in _unperturbed(study):
        mean = study.cells.get(cell.at._replace(representation=_readout(cell).vectors))
        if mean and mean is not cell:
            yield Pair(POOLINGS, cell, mean)


def _readout(cell: Cell) -> Readout:
    return Readout.of(cell.at.representation)


def _perturbations(study: Study) -> Iterator[Pair]:
    for cell in study.probes:
        plain = study.cells.get(cell.at._replace(perturbation="none"))
        if plain and plain is not cell:
            yield Pair(PERTURBATIONS, plain, cell)


def _unperturbed(study: Study) -> list[Cell]:
    return [cell for cell in study.probes if cell.at.perturbation == "none"]


def _alike_but_for(axis: str, study: Study) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in _unperturbed(study):
        groups[cell.at._replace(**{axis: ""})].append(cell)
    return list(groups.values())


def _among(cells: Sequence[Cell]) -> list[tuple[Cell, Cell]]:
    """The pairs to compare among these cells, in the space's order, which no result can change."""
    if len(cells) > MOST_RIVALS:
        return [(cells[0], cell) for cell in cells[1:]]
    return list(combinations(cells, 2))
