"""What the page shows behind each number of its table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from sweeper.report.text import wording
from sweeper.report.text.cautions import Caution
from sweeper.space.coordinates import Coordinates
from sweeper.stats import diagnostics
from sweeper.stats.diagnostics import HeatMap, Training
from sweeper.stats.mistakes import Mistake, mistakes
from sweeper.stats.study import Cell, Study


class Detail(NamedTuple):
    """How much one cell may show."""

    examples: int
    characters: int  # of an example's text
    labels: int  # of a confusion matrix
    epochs: int  # the most points that are drawn of a curve


FULL, BRIEF = Detail(5, 400, diagnostics.MOST_LABELS, 30), Detail(2, 160, 6, 10)
MOST_IN_FULL = 400  # cells; a larger page would pass 10 MB


class Quote(NamedTuple):
    mistake: Mistake
    turns: Sequence[str]  # the example's last turns; empty if the report quotes no text


@dataclass(frozen=True)
class Card:
    number: int
    cell: Cell
    settings: Mapping[str, str]
    warnings: Mapping[str, int]  # their places in the report, by their titles
    training: Training
    confusion: HeatMap | None
    quotes: Sequence[Quote]


def numbers_of(study: Study) -> dict[Coordinates, int]:
    return {cell.at: number for number, cell in enumerate(study.probes, 1)}


def detail_of(study: Study) -> Detail:
    return FULL if len(study.probes) <= MOST_IN_FULL else BRIEF


def cards(study: Study, cautions: Sequence[Caution], *, text: bool) -> Iterator[Card]:
    warnings: dict[Coordinates, dict[str, int]] = defaultdict(dict)
    for place, caution in enumerate(cautions, 1):
        for case in caution.cases:
            for at in case.cells:
                warnings[at][caution.title + " in dialog training" * case.is_of_training] = place

    @cache
    def texts(task: str) -> Sequence[Sequence[str]]:
        read = study.tasks[task].test_turns
        return read() if text and read else ()

    detail = detail_of(study)
    for at, number in numbers_of(study).items():
        cell, dialogs = study.cells[at], texts(at.task)
        quotes = [
            Quote(each, _ending(dialogs[each.example], detail.characters) if dialogs else ())
            for each in mistakes(cell, detail.examples)
        ]
        counts = diagnostics.confusion(cell)
        matrix = diagnostics.confusion_map(counts, detail.labels) if counts else None
        training = diagnostics.probe_training(cell)
        yield Card(number, cell, dict(_settings(cell)), warnings[at], training, matrix, quotes)


def _ending(turns: Sequence[str], room: int) -> list[str]:
    """The current turn, and as much of the history as there is room for."""
    *history, current = turns
    kept = [current if len(current) <= room else f"{current[:room]}…"]
    while history and sum(map(len, kept)) + len(history[-1]) <= room:
        kept.insert(0, history.pop())
    return ["…"] * bool(history) + kept


def _settings(cell: Cell) -> Iterator[tuple[str, str]]:
    outcome = cell.outcome
    if winner := outcome.winner:
        yield from ((name, f"{value:.3g}") for name, value in winner._asdict().items())
    for name, value in outcome.settings.items():
        yield name, str(value).lower()
    if tried := {trial.point for trial in outcome.search}:
        yield "search", wording.counted(len(tried), "point")
