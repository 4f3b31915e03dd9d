"""One case of a warning."""

from collections.abc import Iterable
from typing import Self

from sweeper.report.text import wording
from sweeper.results.outcome import DataOutcome
from sweeper.space.coordinates import Coordinates
from sweeper.stats.study import Cell, Study, TrainedModel


class Case(str):
    """The text of one case, with the cells that it concerns."""

    cells: tuple[Coordinates, ...]
    is_of_training: bool  # it concerns the dialog training of the cells' model, not their probes

    def __new__(
        cls, text: str, cells: Iterable[Coordinates] = (), is_of_training: bool = False
    ) -> Self:
        case = super().__new__(cls, text)
        case.cells, case.is_of_training = tuple(cells), is_of_training
        return case


def of_cell(cell: Cell, text: str) -> Case:
    return Case(f"{wording.cell_name(cell.at)}: {text}", [cell.at])


def of_model(study: Study, model: TrainedModel, text: str) -> Case:
    return Case(text, (cell.at for cell in study.probes if cell.at[:2] == model.slot[:2]))


def of_data(study: Study, data: DataOutcome, text: str) -> Case:
    """A case about a task or a corpus. A corpus affects only perplexities, so it has no cells."""
    return Case(f"{data.name}: {text}", (cell.at for cell in study.probes if cell.task is data))


def merged(cases: Iterable[Case]) -> list[Case]:
    """The cases without duplicate texts, each with the cells of all its duplicates."""
    cells: dict[Case, dict[Coordinates, None]] = {}
    for case in cases:
        cells.setdefault(case, {}).update(dict.fromkeys(case.cells))
    return [Case(case, own, case.is_of_training) for case, own in cells.items()]
