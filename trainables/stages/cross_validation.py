"""Cross-validating any method. Whatever is chosen for a fold is chosen without it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import median_low
from typing import Any

import numpy as np
import torch

from trainables.data.folds import folds_of
from trainables.data.labels import strata
from trainables.jobs import Probe
from trainables.probes.calibration import HeldOut
from trainables.probes.inputs import Labelled
from trainables.probes.ladders import Pair, beyond
from trainables.probes.problem import CrossValidated, Fitted
from trainables.stages.fitting import Fitting
from trainables.store import examples
from trainables.store.entries import Result, Store
from trainables.training import progress

CHOSEN = ("learning_rate", "dropout", "best_epoch", "lean")

_drawn = lru_cache(folds_of)  # every cell of a task has the same folds


def cross_validate(fitting: Fitting) -> Iterator[tuple[np.ndarray, CrossValidated | None]]:
    """For each of the jobs: its folds, and its result, or None if a probe diverged."""
    jobs, store = list(fitting.jobs.values()), fitting.store
    assert jobs[0].folds
    labels = tuple(strata(examples.labels(store, jobs[0].train), jobs[0].target))
    groups = tuple(examples.dialog_numbers(store, jobs[0].folds.groups))
    draws = [_drawn(labels, groups, jobs[0].folds.count, job.seed) for job in jobs]
    if at_once := getattr(fitting.method.code, "cross_validate", None):
        yield from zip(draws, at_once(fitting.problem, fitting.train, draws), strict=True)
        return
    for number, (job, folds) in enumerate(zip(jobs, draws, strict=True)):
        with progress.part(number, 1, len(jobs)):
            found = _fold_by_fold(job, folds, fitting)
        yield folds, found


def _fold_by_fold(job: Probe, folds: np.ndarray, fitting: Fitting) -> CrossValidated | None:
    """The next fold chooses a fold's point and epoch, and then joins its training examples."""
    data, store, count = fitting.train, fitting.store, folds.max() + 1
    logits, by_fold, held_out = torch.empty(len(folds), len(fitting.problem.target.names)), [], []
    for fold in range(count):
        held, judges, own = folds == fold, folds == (fold + 1) % count, job.but(fold=fold)
        train, validation, others, test = (
            data.only(np.flatnonzero(rows)) for rows in (~held & ~judges, judges, ~held, held)
        )
        with progress.part(fold, 1, count + 1):
            if not (found := _search(own, train, validation, store)):
                return None
            best, judged = found
            with progress.muted():
                fitted = _refit(own, best, others, store)
        if fitted.figures.get("diverged"):
            return None
        logits[held] = fitting.scores(fitted.probe, test.inputs).float().cpu()
        by_fold.append(best)
        held_out.append(judged)
    points = [(own["learning_rate"], own["dropout"]) for own in by_fold]
    usual = by_fold[points.index(median_low(points))]
    with progress.part(count, 1, count + 1):
        whole = _refit(job, usual, data, store)
    if whole.figures.get("diverged"):
        return None
    chosen = {name: usual[name] for name in CHOSEN if usual.get(name) is not None}
    return CrossValidated(logits, by_fold, held_out, Fitted(whole.probe, chosen, whole.weights))


def _search(
    job: Probe, train: Labelled, validation: Labelled, store: Store
) -> tuple[Result, HeldOut] | None:
    """The figures and the logits of the best point, or None if all diverge."""
    assert job.folds
    tried: dict[Pair, Result] = {}
    judged: dict[Pair, HeldOut] = {}
    points, best = list(job.folds.points), None
    while points:
        jobs = [job.but(test=None, learning_rate=rate, dropout=dropout) for rate, dropout in points]
        fitting = Fitting(jobs, store)
        for point, fitted in zip(points, fitting.fit(train, validation), strict=True):
            tried[point] = fitting.validated(fitted, validation)
            judged[point] = fitting.held_out(fitted.probe, validation)
        _forget(jobs, store)
        if not (sound := [point for point, own in tried.items() if not own.get("diverged")]):
            return None
        best = min(sound, key=lambda p: (-tried[p][f"val_{job.metric}"], tried[p]["val_loss"], p))
        points = beyond(best, tried, job.folds.growing)
    assert best
    figures = {k: v for k, v in tried[best].items() if k.startswith("val_") or k in CHOSEN}
    return figures | {"learning_rate": best[0], "dropout": best[1]}, judged[best]


def _refit(job: Probe, chosen: Result, data: Labelled, store: Store) -> Fitted:
    """A probe on all of `data`, for as many epochs as were best, since none is left to stop it."""
    settings: dict[str, Any] = {name: chosen[name] for name in ("learning_rate", "dropout")}
    if epochs := chosen.get("best_epoch"):
        settings |= {"max_epochs": epochs, "patience": epochs, "by_loss": True}
    [fitted] = Fitting([again := job.but(**settings)], store).fit(data, data)
    _forget([again], store)
    return fitted


def _forget(jobs: Sequence[Probe], store: Store) -> None:
    for job in jobs:
        store.remove(job.checkpoint)
