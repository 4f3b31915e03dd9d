"""The MLflow runs that an outcome stands for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from sweeper.outcome import CellOutcome, ModelOutcome, Outcome, Replicate, Trial

POINTS_PER_CURVE = 20  # a search has thousands of curves; the store keeps every epoch
STATUS = {"complete": "FINISHED", "pending": "SCHEDULED", "failed": "FAILED"}


@dataclass(frozen=True, kw_only=True)
class Run:
    key: str
    name: str
    role: str
    parent: str | None = None  # its key
    status: str = "FINISHED"
    params: Mapping[str, object] = field(default_factory=dict)  # fixed for the life of the key
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    tags: Mapping[str, object] = field(default_factory=dict)
    curve: Sequence[tuple[int, Mapping[str, float]]] = ()  # by epoch
    seconds: float = 0


def runs_of(outcome: Outcome) -> Iterator[Run]:
    """Each parent comes before its children."""
    for model in outcome.models:
        yield from _training(model)
    for cell in outcome.cells:
        if cell.search or cell.replicates:
            models = [
                m for m in outcome.models if (m.name, m.dialog_training) == cell.coordinates[:2]
            ]
            yield from _cell(cell, models, outcome)
    complete = sum(cell.state == "complete" for cell in outcome.cells)
    yield Run(
        key="summary",
        name="summary",
        role="summary",
        metrics={"cells": len(outcome.cells), "cells_complete": complete},
        tags={"limit": outcome.limit or "none", "overrides": " ".join(outcome.overrides) or "none"},
    )


def _fit(models: Sequence[ModelOutcome]) -> dict[str, float]:
    fits = [model.fit for model in models if model.fit]
    measures = ("perplexity", "bits_per_byte") if fits else ()
    return {measure: fmean(getattr(fit, measure) for fit in fits) for measure in measures}


def _training(model: ModelOutcome) -> Iterator[Run]:
    params = {"model": model.name, "dialog_training": model.dialog_training}
    for trial in model.training:
        chosen = trial.key == model.chosen
        yield _trial(
            trial,
            owner=f"{model.name}/{model.dialog_training}/{model.model_seed}",
            name=f"{model.name} {model.dialog_training} {_point(trial)}",
            role="finetune",
            params=params,
            metrics=_fit([model]) if chosen else {},
            tags={"chosen": str(chosen).lower()},
        )


def _cell(cell: CellOutcome, models: Sequence[ModelOutcome], outcome: Outcome) -> Iterator[Run]:
    at = cell.coordinates
    task = next(task for task in outcome.tasks if task.name == at.task)
    flags = [flag for flag in ("synthetic", "partial", "limited") if getattr(task, flag)]
    scores = [r.test_accuracy for r in cell.replicates if r.test_accuracy is not None]
    metrics: dict[str, float | None] = {**_fit(models)}
    if scores and cell.state != "pending":
        metrics |= {"mean": fmean(scores), "n": len(scores)}
        metrics |= {"sd": stdev(scores) if len(scores) > 1 else None}
    if cell.winner:  # no params: a wider search may find another
        metrics |= {f"best_{name}": value for name, value in cell.winner._asdict().items()}
    yield Run(
        key=cell.key,
        name=" / ".join(part for part in at if part != "none"),
        role="cell",
        status=STATUS[cell.state],
        params=at._asdict(),
        metrics=metrics,
        tags={"data": ", ".join(flags) or "complete", "failure": cell.reason},
    )
    for trial in [*cell.search, *cell.replicates]:
        params: dict[str, object] = at._asdict()
        name, role, own = _point(trial), "search", {}
        if isinstance(trial, Replicate):
            name, role = f"seed {trial.seed}", "replicate"
            params["model_seed"] = trial.model_seed
            own = {figure: getattr(trial, figure) for figure in ("test_accuracy", "compression")}
        yield _trial(trial, cell.key, name, role, params, own, {}, parent=cell.key)


def _point(trial: Trial) -> str:
    return "lr {:.3g} dropout {:.3g}".format(*trial.point) if trial.point else ""


def _trial(
    trial: Trial,
    owner: str,
    name: str,
    role: str,
    params: Mapping[str, object],
    metrics: Mapping[str, float | None],
    tags: Mapping[str, object],
    parent: str | None = None,
) -> Run:
    stride = -(-len(trial.curve) // POINTS_PER_CURVE) or 1
    marked = (1, trial.best_epoch, len(trial.curve))
    best = {name: getattr(trial, name) for name in ("val_accuracy", "val_loss", "best_epoch")}
    return Run(
        key=f"{owner}/{trial.key}",  # two cells can share a job, and each shows it
        name=name,
        role=role,
        parent=parent,
        status="FAILED" if trial.diverged else "FINISHED",
        params={**params, **(trial.point._asdict() if trial.point else {}), "seed": trial.seed},
        metrics={**best, **metrics},
        tags={**tags, "job": trial.key, "diverged": str(trial.diverged).lower()},
        curve=[(n, e) for n, e in enumerate(trial.curve, 1) if n % stride == 0 or n in marked],
        seconds=trial.seconds,
    )
