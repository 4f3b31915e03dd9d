"""Searches, training curves and confusion matrices, as records that the page and figures draw."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from sweeper.report.text import wording
from sweeper.results.outcome import Trial
from sweeper.space.coordinates import Point
from sweeper.stats.merged import Cell, TrainedModel, grouped

MOST_LABELS = 12
MOST_SQUARES = 100


class Square(NamedTuple):
    text: str = ""
    shade: float = 0  # from 0 to 1
    marked: bool = False
    note: str = ""  # why its figure is not that of a whole training run


@dataclass(frozen=True)
class HeatMap:
    down: str
    across: str
    rows: Sequence[str]
    columns: Sequence[str]
    squares: Sequence[Sequence[Square]]


class Line(NamedTuple):
    points: Sequence[tuple[int, float]]  # epoch and value
    dashed: bool
    best_epoch: int | None


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Sequence[Line]


@dataclass(frozen=True)
class Training:
    """How a cell's probe or a dialog model was searched and trained."""

    search: HeatMap | None
    charts: Sequence[Chart]


def probe_training(cell: Cell) -> Training:
    runs = cell.scored or cell.replicates
    scores = Chart(f"validation {wording.METRICS[cell.task.metric]}", _lines(runs, cell.figure))
    charts = [chart for chart in (scores, _losses(runs[:1])) if chart.lines]
    return Training(_search(cell.outcome.search, cell.outcome.winner, "val_score"), charts)


def dialog_training(model: TrainedModel) -> Training:
    run = model.chosen_run
    losses = _losses([run] if run else [])
    search = _search(model.outcome.training, run.point if run else None, "val_loss")
    return Training(search, [losses] if losses.lines else [])


def _losses(runs: Sequence[Trial]) -> Chart:
    return Chart("loss", _lines(runs, "train_loss") + _lines(runs, "val_loss"))


def _lines(runs: Sequence[Trial], metric: str) -> list[Line]:
    lines = []
    for run in runs:
        points = [(i, epoch[metric]) for i, epoch in enumerate(run.curve, 1) if metric in epoch]
        if points:
            dashed = metric == "train_loss"
            lines.append(Line(points, dashed, None if dashed else run.best_epoch))
    return lines


def _search(trials: Sequence[Trial], winner: Point | None, metric: str) -> HeatMap | None:
    runs = grouped(trials, lambda trial: trial.point)
    if len(runs) < 2:
        return None
    scores = {point: _mean(own, metric) for point, own in runs.items() if point}
    notes = {t.point: "pruned" if t.pruned else "paused" for t in trials if t.paused}
    finite = [score for at, score in scores.items() if score is not None and at not in notes]
    spec, worst, best = (".3f", max, min) if metric == "val_loss" else (".1f", min, max)
    start, end = worst(finite, default=0), best(finite, default=0)

    def square(point: Point) -> Square:
        if (score := scores.get(point)) is None:
            return Square("div." if point in scores else "")
        if point in notes:
            return Square(format(score, spec), note=notes[point])
        shade = (score - start) / (end - start) if end != start else 0
        return Square(format(score, spec), shade, point == winner)

    rates, dropouts = (sorted(set(axis)) for axis in zip(*scores, strict=True))
    if len(rates) * len(dropouts) > MOST_SQUARES:  # sampled points lie on no grid, so list them
        points = sorted(scores)
        names = [f"{rate:.3g}, {dropout:.3g}" for rate, dropout in points]
        return HeatMap("learning rate, dropout", "", names, [""], [[square(p)] for p in points])
    return HeatMap(
        "learning rate",
        "dropout",
        [f"{rate:.3g}" for rate in rates],
        [f"{dropout:.3g}" for dropout in dropouts],
        [[square(Point(rate, dropout)) for dropout in dropouts] for rate in rates],
    )


def _mean(trials: Sequence[Trial], metric: str) -> float | None:
    """A point's mean over its seeds; None if one diverged."""
    diverged = any(trial.diverged for trial in trials)
    return None if diverged else fmean(getattr(trial, metric) for trial in trials)


def confusion_map(counts: Mapping[tuple[str, str], int], most: int = MOST_LABELS) -> HeatMap:
    """A confusion matrix in percent of each true label.

    Only the `most` commonest labels are shown, and other predictions are pooled.
    """
    totals: Counter[str] = Counter()
    for (label, _), count in counts.items():
        totals[label] += count
    shown = sorted(totals, key=lambda label: (-totals[label], label))[:most]
    table = [[counts.get((label, guess), 0) for guess in shown] for label in shown]
    rest = [totals[label] - sum(row) for label, row in zip(shown, table, strict=True)]
    if any(rest):
        table = [[*row, other] for row, other in zip(table, rest, strict=True)]
    squares = [
        [Square(f"{100 * n / sum(row):.0f}" if n else "", n / sum(row)) for n in row]
        for row in table
    ]
    return HeatMap("label", "prediction", shown, shown + ["(others)"] * any(rest), squares)
