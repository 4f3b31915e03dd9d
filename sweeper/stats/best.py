"""A model's best probe, as a procedure: it is chosen without the examples that test it."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from sweeper.results.answers import answers, compared
from sweeper.results.outcome import Replicate
from sweeper.stats.merged import Cell
from trainables.probes.scoring import figures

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
    scored = [_by_fold(runs, first) for runs in zip(*(c.scored for c in cells), strict=False)]
    seeded = any(cell.outcome.seeded for cell in cells)
    outcome = replace(first.outcome, replicates=scored, seeded=seeded)
    return replace(first, at=first.at._replace(representation=CHOSEN), outcome=outcome)


def _by_fold(runs: Sequence[Replicate], cell: Cell) -> Replicate:
    """One replicate from those of one seed, which share their folds."""
    folds, chosen = answers(runs[0].folds).values, []
    for fold in range(len(runs[0].by_fold)):
        ranks = [(run.by_fold[fold][cell.figure], -run.by_fold[fold]["val_loss"]) for run in runs]
        ranks = [rank[::-1] for rank in ranks] if _are_regressions(runs) else ranks
        chosen.append(runs[ranks.index(max(ranks))])
    parts = [{"label": answers(run.predictions).values, **run.details()} for run in chosen]
    names = (name for name in parts[0] if all(name in part for part in parts))
    details = {n: np.stack([part[n] for part in parts])[folds, range(len(folds))] for n in names}
    predicted = details.pop("label").tolist()
    run = replace(runs[0], predictions=lambda: predicted, details=lambda: details)
    tested = figures(cell.task.target, compared(cell.task, run))
    validated = fmean(own.by_fold[fold][cell.figure] for fold, own in enumerate(chosen))
    return replace(run, tested=tested, test_accuracy=tested.get("accuracy"), val_metric=validated)
