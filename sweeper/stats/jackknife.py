"""How far a score would move without each test dialog, and the noise that this cannot see."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from sweeper.results.answers import answers, compared, is_counted, tally
from sweeper.stats.merged import Cell
from trainables.probes.methods import Metric
from trainables.probes.metrics import COUNTED, Tally, f1
from trainables.probes.scoring import FALSE_ALARMS, INFLUENCED, Predictions, threshold_of

COUNTS_AT_ONCE = 1_000_000  # dialogs times classes


def shifts_of(cell: Cell, dialogs: np.ndarray) -> np.ndarray:
    """By how much the cell's mean would move without each dialog."""
    task = cell.task
    if is_counted(task):
        labels = answers(task.test_labels)
        true = labels.codes.astype(int)
        predicted = (answers(run.predictions).after(labels).codes for run in cell.scored)
        each = [_without_each(dialogs, true, own, task.metric) for own in predicted]
    else:
        each = [_of_any_target(dialogs, compared(task, run), task.metric) for run in cell.scored]
    return np.mean(each, axis=0)


def _of_any_target(dialogs: np.ndarray, found: Predictions, metric: Metric) -> np.ndarray:
    sizes = np.bincount(dialogs)
    if metric == "accuracy":
        return _without_each(dialogs, np.ones_like(dialogs), found.right, metric)
    if metric in INFLUENCED:
        _, influences = INFLUENCED[metric](found) or (0, np.zeros(len(dialogs)))
        return -np.bincount(dialogs, influences) * (len(dialogs) - 1) / (len(dialogs) - sizes)
    whole, parts = found.tally, np.zeros((3, len(sizes), found.true.shape[1]))
    counted = found.true & found.predicted, found.true, found.predicted
    for part, flags in zip(parts, counted, strict=True):
        np.add.at(part, dialogs, flags)
    rest = Tally(*(total - part for total, part in zip(whole, parts, strict=True)))
    return _scored_as(whole, rest, metric) - COUNTED[metric](whole)


def _without_each(
    dialogs: np.ndarray, true: np.ndarray, predicted: np.ndarray, metric: Metric
) -> np.ndarray:
    if metric == "accuracy":  # it needs only two classes, right and wrong
        true, predicted = np.zeros_like(true), (predicted != true).astype(int)
    whole = Tally.of(true, predicted)
    classes, count, found = len(whole.true), int(dialogs.max()) + 1, []
    step = max(1, COUNTS_AT_ONCE // classes)
    for first in range(0, count, step):
        own = (dialogs >= first) & (dialogs < first + step)
        rows, size = (dialogs[own] - first) * classes, min(step, count - first) * classes
        parts = Tally.of(rows + true[own], rows + predicted[own], size)
        rest = (total - part.reshape(-1, classes) for total, part in zip(whole, parts, strict=True))
        found.append(_scored_as(whole, Tally(*rest), metric))
    return np.concatenate(found) - COUNTED[metric](whole)


def _scored_as(whole: Tally, part: Tally, metric: Metric) -> np.ndarray:
    """The metric of `part`, with macro-F1 averaged over the classes of `whole`.

    A class that drops out would only scale it.
    """
    if metric == "macro_f1":
        return f1(part).sum(-1) / max(1, int(np.count_nonzero(whole.true + whole.predicted)))
    return COUNTED[metric](part)


def least_variance(cells: Sequence[Cell]) -> float:
    """The variance of one more disagreement, so that cells which happen to agree still have noise.

    Under macro-F1 and MCC there is one disagreement in each class that a cell predicts, since a
    rare class may be all right or all wrong by luck.
    """
    labels, metric = cells[0].task.test_labels, cells[0].task.metric
    if metric in ("accuracy", "pearson", "spearman"):
        return (100 / len(answers(labels).codes)) ** 2
    if not is_counted(cells[0].task):
        return _of_one_positive(cells[0]) + sum(map(_of_the_threshold, cells))
    classes, steps, predicted = len(answers(labels).classes), [], 0
    for cell in cells:
        tallies = [tally(labels, run.predictions)[1] for run in cell.scored]
        steps.append(np.mean([_steps(own, metric)[:classes] for own in tallies], axis=0))
        predicted += sum(own.predicted[:classes] for own in tallies)
    return float((np.max(steps, axis=0) ** 2 * (predicted > 0)).sum())


def _steps(counts: Tally, metric: Metric) -> np.ndarray:
    """For each class, how far the score moves if one of its examples is answered otherwise."""
    change = np.diag(np.where(counts.hits < counts.true, 1, -1) * (counts.true > 0))
    # The answer comes from, or goes to, the other class that is predicted most.
    first, second = np.argsort(-counts.predicted)[:2] if len(change) > 1 else (0, 0)
    others = np.eye(len(change))[np.where(np.arange(len(change)) == first, second, first)]
    predicted = (counts.predicted + change - others * change.sum(1, keepdims=True)).clip(min=0)
    changed = Tally(counts.hits + change, np.broadcast_to(counts.true, change.shape), predicted)
    return np.abs(COUNTED[metric](changed) - COUNTED[metric](counts))


def _of_one_positive(cell: Cell) -> float:
    """The variance of missing one more example of each class, or of ranking it at random."""
    found, metric = compared(cell.task, cell.scored[0]), cell.task.metric
    if metric in INFLUENCED:
        sizes = np.array([found.has(column).sum() for column in found.ranked] or [1])
    else:
        sizes = np.atleast_1d(found.true.sum(0 if metric == "macro_f1" else None)).clip(min=1)
    return float((((50 if metric == "auroc" else 100) / sizes / len(sizes)) ** 2).sum())


def _of_the_threshold(cell: Cell) -> float:
    """The variance of `recall_at_1` that comes from choosing a threshold on other negatives.

    Its true rate of false alarms varies as an order statistic does, and the test data tells how
    much recall that costs or gains.
    """
    variances = []
    for run in cell.scored if cell.task.metric == "recall_at_1" else ():
        if sides := compared(cell.task, run).sides:
            (scores, has), count = sides, max(1, run.negatives)
            rate = max(FALSE_ALARMS, 1 / (count + 1))
            rates = rate + np.array([-2, 2]) * np.sqrt(rate * (1 - rate) / count)
            low, high = ((scores[has] > threshold_of(scores[~has], own)).mean() for own in rates)
            variances.append((100 * (high - low) / 4) ** 2)
    return fmean(variances or [0])
