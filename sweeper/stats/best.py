"""A model's best probe, as a procedure: it is chosen without the examples that test it."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from sweeper.results.answers import answers, tally
from sweeper.results.outcome import Replicate
from sweeper.stats.merged import Cell
from trainables.probes.metrics import accuracy

CHOSEN = "best"  # stands for the representation of a probe that each fold chooses anew


def leader(cells: Sequence[Cell]) -> Cell:
    """The cell that is best on validation data. It labels new dialogs."""
    if _are_regressions([cell.scored[0] for cell in cells]):
        return min(cells, key=lambda cell: fmean(run.val_loss or 0 for run in cell.scored))
    return max(cells, key=lambda cell: cell.validation)


def _are_regressions(runs: Sequence[Replicate]) -> bool:
    """Then their loss ranks them, which is less noisy than the metric.

    A probe that Adam trains keeps the epoch with the best metric, where its loss may be high.
    """
    return all(run.penalty for run in runs)


def best_of(cells: Sequence[Cell]) -> Cell:
    """The best of some complete cells of one model and task.

    Under folds, the leader has been validated on every test example. So each fold is answered by
    the cell that was best on the other folds, and the result is a cell of its own.
    """
    first = leader(cells)
    if not (first.task.folds and cells[1:]):
        return first
    runs = [_by_fold(own, first.figure) for own in zip(*(c.scored for c in cells), strict=False)]
    scored = []
    for run in runs:
        counts = tally(first.task.test_labels, run.predictions)[1]
        scored.append(replace(run, test_accuracy=float(accuracy(counts))))
    seeded = any(cell.outcome.seeded for cell in cells)
    outcome = replace(first.outcome, replicates=scored, seeded=seeded)
    return replace(first, at=first.at._replace(representation=CHOSEN), outcome=outcome)


def _by_fold(runs: Sequence[Replicate], figure: str) -> Replicate:
    """One replicate from those of one seed, which share their folds."""
    folds = answers(runs[0].folds).values
    predicted, figures = np.empty(len(folds), object), []
    for fold in range(len(runs[0].by_fold)):
        ranks = [(run.by_fold[fold][figure], -run.by_fold[fold]["val_loss"]) for run in runs]
        ranks = [rank[::-1] for rank in ranks] if _are_regressions(runs) else ranks
        chosen = runs[ranks.index(max(ranks))]
        predicted[folds == fold] = answers(chosen.predictions).values[folds == fold]
        figures.append(chosen.by_fold[fold][figure])
    validated: dict = {figure: fmean(figures)}
    return replace(runs[0], predictions=lambda: predicted.tolist(), **validated)
