"""Searches, training curves and confusion matrices, as records that the page and figures draw."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sweeper.report.text import wording
from sweeper.results.answers import answers, tally
from sweeper.results.outcome import ModelOutcome, Replicate, Trial
from sweeper.space.coordinates import Point
from sweeper.stats.study import Cell, Study
from trainables.probes import metrics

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
    return Training(_search(cell.outcome.search, cell.outcome.winner, cell.figure), charts)


def dialog_training(model: ModelOutcome) -> Training:
    run = chosen_run(model)
    losses = _losses([run] if run else [])
    search = _search(model.training, run.point if run else None, "val_loss")
    return Training(search, [losses] if losses.lines else [])


def chosen_run(model: ModelOutcome) -> Trial | None:
    return next((run for run in model.training if run.key == model.chosen), None)


def _losses(runs: Sequence[Trial]) -> Chart:
    return Chart("loss", _lines(runs, "train_loss") + _lines(runs, "val_loss"))


def _lines(runs: Sequence[Trial], metric: str) -> list[Line]:
    lines = []
    for run in runs:
        points = [(i, epoch[metric]) for i, epoch in enumerate(run.curve, 1) if metric in epoch]
        if points:
            on_training_data = metric == "train_loss"
            lines.append(
                Line(points, on_training_data, None if on_training_data else run.best_epoch)
            )
    return lines


def _search(trials: Sequence[Trial], winner: Point | None, metric: str) -> HeatMap | None:
    if len({trial.point for trial in trials}) < 2:
        return None
    scores = _scores(trials, metric)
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


def _scores(trials: Sequence[Trial], metric: str) -> dict[Point, float | None]:
    """Each point's mean over its seeds; None if one diverged."""
    runs = defaultdict(list)
    for trial in trials:
        if trial.point:
            runs[trial.point].append(trial)
    scores = {}
    for point, own in runs.items():
        diverged = any(trial.diverged for trial in own)
        scores[point] = None if diverged else fmean(getattr(trial, metric) for trial in own)
    return scores


def best_cells(study: Study) -> dict[str, Cell]:
    """Per task, the finished cell that is best on validation data. A control or a baseline is
    taken only where there is no other.
    """
    finished = [cell for cell in study.probes if cell.complete]
    finished.sort(key=lambda c: (c.at.perturbation == "none", not c.is_bag_of_words, c.validation))
    best = {cell.at.task: cell for cell in finished}
    return {task: best[task] for task in study.tasks if task in best}


def confusion(cell: Cell) -> Counter[tuple[str, str]]:
    """Counts of (label, prediction), summed over the replicates."""
    truth, counts = answers(cell.task.test_labels), Counter[tuple[str, str]]()
    for run in cell.scored:
        classes, guesses = answers(run.predictions).after(truth)
        pairs = np.unique(truth.codes.astype(int) * len(classes) + guesses, return_counts=True)
        for pair, count in np.transpose(pairs).tolist():
            counts[classes[pair // len(classes)], classes[pair % len(classes)]] += count
    return counts


class ClassScore(NamedTuple):
    label: str
    support: int  # test examples
    precision: float
    recall: float
    f1: float


def class_scores(cell: Cell, run: Replicate) -> list[ClassScore]:
    """The scores of each class that is in the test split or is predicted, sorted by label."""
    classes, counts = tally(cell.task.test_labels, run.predictions)
    figures = (score(counts).tolist() for score in (metrics.precision, metrics.recall, metrics.f1))
    return sorted(map(ClassScore, classes, counts.true.astype(int).tolist(), *figures))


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
