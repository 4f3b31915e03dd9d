"""The MLflow runs that an outcome stands for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sweeper.results.outcome import ModelOutcome, Outcome, Replicate, Trial, UseOutcome
from sweeper.stats.merged import DATA_CAVEATS, Cell, Merged, caveats_of, task_caveats
from trainables.passwords import hidden
from trainables.probes.methods import METRICS

POINTS_PER_CURVE = 20  # a search has thousands of curves; the store keeps every epoch
MEASURES = ("perplexity", "bits_per_byte")
STATUS = {"complete": "FINISHED", "pending": "SCHEDULED", "failed": "FAILED"}


@dataclass(frozen=True, kw_only=True)
class Run:
    key: str
    name: str
    role: str
    parent: str | None = None  # the parent's key
    status: str = "FINISHED"
    params: Mapping[str, object] = field(default_factory=dict)  # fixed for the life of the key
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    tags: Mapping[str, object] = field(default_factory=dict)
    curve: Sequence[tuple[int, Mapping[str, float]]] = ()  # by epoch
    seconds: float = 0

    def without_text(self) -> "Run":
        """A copy without the tags that can quote a task: an error, and what --set gave."""
        kept = self.tags.keys() - {"failure", "overrides"}
        return replace(self, tags={name: self.tags[name] for name in kept})


def runs_of(outcome: Outcome) -> Iterator[Run]:
    """All MLflow runs of an outcome, each parent before its children."""
    for model in outcome.models:
        yield from _training(model)
    for cell in Merged(outcome).cells.values():
        if cell.outcome.search or cell.replicates:
            yield from _cell(cell)
    yield from (_use(use) for use in outcome.uses if use.figures)
    complete = sum(cell.state == "complete" for cell in outcome.cells)
    overrides = hidden(" ".join(outcome.overrides)) or "none"
    yield Run(
        key="summary",
        name="summary",
        role="summary",
        metrics={"cells": len(outcome.cells), "cells_complete": complete},
        tags={"limit": outcome.limit or "none", "overrides": overrides},
        seconds=outcome.seconds,
    )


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
            metrics={name: getattr(model.fit, name) for name in MEASURES if chosen and model.fit},
            tags={
                "chosen": str(chosen).lower(),
                "weights": model.weights if chosen else "not used",
            },
        )


def _cell(merged: Cell) -> Iterator[Run]:
    cell, at = merged.outcome, merged.outcome.coordinates
    name = " / ".join(part for part in at if part != "none")
    flags = task_caveats([merged.task], [merged.sweep])
    tags = {
        "data": ", ".join(flag for flag in DATA_CAVEATS if flag in flags) or "complete",
        "metric": merged.task.metric,
    }
    if corpus := next((model.corpus for model in merged.models.values()), None):
        tags["corpus"] = ", ".join(caveats_of(corpus)) or "complete"
    metrics: dict[str, float | None] = {k: v for k, v in merged.fit().items() if k in MEASURES}
    if merged.complete:  # a mean over only some replicates must not be ranked with the others
        metrics |= {"mean": merged.mean, "sd": merged.sd, "n": len(merged.scored)}
    if cell.winner:  # metrics and not params, since a wider search may find another winner
        metrics |= {f"best_{name}": value for name, value in cell.winner._asdict().items()}
    cut = {"decoder_layers": cell.decoder_layers} if cell.decoder_layers else {}
    yield Run(
        key=cell.key,
        name=name,
        role="cell",
        status=STATUS[cell.state],
        params=at._asdict() | cut,
        metrics=metrics,
        tags=tags | ({"failure": cell.reason} if cell.reason else {}),
        seconds=cell.seconds,
    )
    for trial in [*cell.search, *cell.replicates]:
        params: dict[str, object] = at._asdict() | cut
        part, role, own = _point(trial), "search", {merged.figure: trial.val_score}
        if isinstance(trial, Replicate):
            part, role = f"seed {trial.seed}", "replicate"
            part += f" of model seed {trial.model_seed}" * (len(merged.models) > 1)
            params["model_seed"] = trial.model_seed
            own |= {f"test_{m}": merged.score(trial, m) for m in METRICS[merged.task.target]}
            own |= {"test_false_alarms": trial.tested.get("false_alarms")}
            own |= {"compression": trial.compression, "penalty": trial.penalty}
        yield _trial(trial, cell.key, f"{name} / {part}", role, params, own, {}, parent=cell.key)


def _use(use: UseOutcome) -> Run:
    params = {"model": use.model, "dialog_training": use.dialog_training, "task": use.task}
    return Run(
        key="/".join([*params.values(), str(use.key)]),
        name=" / ".join([*(part for part in params.values() if part != "none"), "use"]),
        role="use",
        params=params,
        metrics={name: value for name, value in use.figures.items() if name != "verdict"},
        tags={"verdict": use.figures["verdict"], "job": use.key},
        seconds=use.seconds,
    )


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
    if role != "replicate":
        tags = {**tags, "pruned": str(trial.pruned).lower()}
    if trial.paused:
        where = f"on {trial.sample:,} examples" if trial.sample else f"at epoch {len(trial.curve)}"
        name += f" ({'pruned' if trial.pruned else 'paused'} {where})"
    return Run(
        key=f"{owner}/{trial.key}",  # two cells can share a job, and each shows it
        name=name,
        role=role,
        parent=parent,
        status="FAILED" if trial.diverged else "KILLED" if trial.pruned else "FINISHED",
        params={**params, **(trial.point._asdict() if trial.point else {}), "seed": trial.seed},
        metrics={**best, **metrics},
        tags={**tags, "job": trial.key, "diverged": str(trial.diverged).lower()},
        curve=[(n, e) for n, e in enumerate(trial.curve, 1) if n % stride == 0 or n in marked],
        seconds=trial.seconds,
    )
