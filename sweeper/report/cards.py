"""What the page shows behind each number of its table."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from sweeper.report.analysis import Analysis
from sweeper.report.plots import charts
from sweeper.report.text import wording
from sweeper.report.text.notices import Notice
from sweeper.space.coordinates import Coordinates
from sweeper.stats.merged import Cell
from sweeper.stats.mistakes import Mistake, confusion, mistakes

PLOT_WIDTH, PLOT_HEIGHT = 150, 80  # of a curve's plotting area, in pixels


class Detail(NamedTuple):
    """How much one cell may show."""

    examples: int
    characters: int  # of an example's text
    labels: int  # of a confusion matrix
    epochs: int  # the most points that are drawn of a curve


FULL, BRIEF = Detail(5, 400, charts.MOST_LABELS, 30), Detail(2, 160, 6, 10)
MOST_IN_FULL = 400  # cells; a larger page would pass 10 MB


class Card(NamedTuple):
    cell: Cell
    settings: Mapping[str, str]
    warnings: Mapping[str, int]  # their places in the report, by their titles
    confusion: charts.HeatMap | None
    quotes: Sequence[tuple[Mistake, Sequence[str]]]  # with its last turns, if text is quoted


def cards(
    analysis: Analysis, warnings: Sequence[Notice], detail: Detail, *, text: bool
) -> Iterator[Card]:
    places: dict[Coordinates, dict[str, int]] = defaultdict(dict)
    for place, notice in enumerate(warnings, 1):
        for case in notice.cases:
            title = f"{notice.title} in dialog training" if case.is_of_training else notice.title
            for at in case.cells:
                places[at][title] = place

    @cache
    def texts(task: str) -> Sequence[Sequence[str]]:
        read = analysis.tasks[task].test_turns
        return read() if text and read else ()

    for cell in analysis.probes:
        dialogs, counts = texts(cell.at.task), confusion(cell)
        quotes = [
            (each, _ending(dialogs[each.example], detail.characters) if dialogs else ())
            for each in mistakes(cell, detail.examples)
        ]
        matrix = charts.confusion_map(counts, detail.labels) if counts else None
        yield Card(cell, dict(_settings(cell)), places[cell.at], matrix, quotes)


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
    if penalties := [run.penalty for run in cell.scored if run.penalty]:
        yield "penalty", ", ".join(dict.fromkeys(f"{penalty:g}" for penalty in penalties))
    if cell.task.folds:
        yield "folds", str(cell.task.folds)
    for name, value in outcome.settings.items():
        yield name, value if isinstance(value, str) else str(value).lower()
    if tried := {trial.point for trial in outcome.search}:
        yield "search", wording.counted(len(tried), "point")


class Sketch(NamedTuple):
    """A chart in the coordinates of its SVG."""

    low: float
    high: float
    epochs: int
    lines: list[tuple[str, bool]]  # points, and whether it is dashed
    dots: list[tuple[int, int]]


def sketch(chart: charts.Chart, most: int) -> Sketch:
    epochs, values = zip(*(point for line in chart.lines for point in line.points), strict=True)
    low, high, last = min(values), max(values), max(epochs)

    def spot(epoch: int, value: float) -> tuple[int, int]:
        rise = (value - low) / (high - low) if high > low else 0.5
        return round(PLOT_WIDTH * (epoch - 1) / max(last - 1, 1)), round(PLOT_HEIGHT * (1 - rise))

    lines, dots = [], []
    for line in chart.lines:
        best = [point for point in line.points if point[0] == line.best_epoch]
        step = math.ceil(len(line.points) / most)
        kept = sorted({*line.points[::step], line.points[-1], *best})
        lines.append((" ".join("{},{}".format(*spot(*point)) for point in kept), line.dashed))
        dots += [spot(*point) for point in best]
    return Sketch(low, high, last, lines, dots)
