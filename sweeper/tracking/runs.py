"""The MLflow runs that an outcome stands for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sweeper.results.outcome import ModelOutcome, Outcome, Replicate, Trial, UseOutcome
from sweeper.space.coordinates import Coordinates
from sweeper.stats.best import leader
from sweeper.stats.contrasts import candidates
from sweeper.stats.merged import DATA_CAVEATS, Cell, Merged, caveats_of, task_caveats
from trainables.passwords import hidden
from trainables.probes.methods import METRICS

POINTS_PER_CURVE = 20  # a search has thousands of curves; the store keeps every epoch
MEASURES = ("perplexity", "bits_per_byte")
STATUS = {"complete": "FINISHED", "pending": "SCHEDULED", "failed": "FAILED"}
BEST = "best"  # the role of the runs that are kept at the top of MLflow's table
# MLflow's plots open on the param and the metric that sort first, which the capitals see to.
# Its parallel coordinates open on the metric that was logged first.
LAYER, RANK, VALIDATION = "Layer", "Rank", "Validation"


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
    curve: Sequence[tuple[int, Mapping[str, float]]] = ()  # by epoch or by layer
    seconds: float = 0
    dataset: tuple[str, str] | None = None  # a task's name and digest, for MLflow's default column

    def without_text(self) -> "Run":
        """A copy without the tags that can quote a task: an error, and what --set gave."""
        kept = self.tags.keys() - {"failure", "overrides"}
        return replace(self, tags={name: self.tags[name] for name in kept})


def runs_of(outcome: Outcome) -> Iterator[Run]:
    """The runs of an outcome's jobs, cells and sweep, each parent before its children."""
    for model in outcome.models:
        yield from _training(model)
    merged = Merged(outcome)
    name, ranks = namer(merged), _ranks(merged)
    for cell in merged.cells.values():
        if cell.outcome.search or cell.replicates:
            yield from _cell(cell, name(cell), ranks.get(cell.at))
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


def namer(merged: Merged) -> Callable[[Cell], str]:
    """MLflow cuts names short, so a cell's begins with the coordinate that has the most values."""
    probes = [cell.at for cell in merged.probes if not cell.is_baseline]
    axes = sorted(Coordinates._fields, key=lambda axis: -len({getattr(p, axis) for p in probes}))

    def name(cell: Cell) -> str:
        order = axes if cell.models else Coordinates._fields  # a baseline has its own name first
        parts = (getattr(cell.at, axis) for axis in order)
        return " / ".join(part for part in parts if part != "none")

    return name


def layer_of(cell: Cell) -> int | None:
    """The number of the layer that the cell probes. `states` is the last."""
    if cell.readout.vectors == "states" and cell.model:
        return cell.model.layers
    return cell.readout.layer


def params_of(cell: Cell) -> dict[str, object]:
    params: dict[str, object] = cell.at._asdict()
    if (layer := layer_of(cell)) is not None:
        params[LAYER] = f"{layer:02}"  # plots read a param as a number, and tables sort it as text
    if cell.outcome.decoder_layers:
        params["decoder_layers"] = cell.outcome.decoder_layers
    return params


def tags_of(cell: Cell) -> dict[str, str]:
    flags = task_caveats([cell.task], [cell.sweep])
    tags = {
        "data": ", ".join(flag for flag in DATA_CAVEATS if flag in flags) or "complete",
        "metric": cell.task.metric,
        "mlflow.source.name": cell.at.model,  # a default column, which params and metrics are not
    }
    if corpus := next((model.corpus for model in cell.models.values()), None):
        tags["corpus"] = ", ".join(caveats_of(corpus)) or "complete"
    return tags


def _ranks(merged: Merged) -> dict[Coordinates, int]:
    """Each probe's place among its model's on its task, by the rule that chooses the best."""
    ranks = {}
    for cells in candidates(merged).values():
        for rank in range(1, len(cells) + 1):
            first = leader(cells)
            ranks[first.at] = rank
            cells = [cell for cell in cells if cell is not first]
    return ranks


def _training(model: ModelOutcome) -> Iterator[Run]:
    params = {"model": model.name, "dialog_training": model.dialog_training}
    for trial in model.training:
        chosen = trial.key == model.chosen
        whose, point = f"{model.name} / {model.dialog_training}", _point(trial)
        yield _trial(
            trial,
            owner=f"{model.name}/{model.dialog_training}/{model.model_seed}",
            name=f"{point} / {whose}" if model.training[1:] else f"{whose} / {point}",
            role="finetune",
            params=params,
            metrics={name: getattr(model.fit, name) for name in MEASURES if chosen and model.fit},
            tags={
                "chosen": str(chosen).lower(),
                "weights": model.weights if chosen else "not used",
            },
        )


def _cell(merged: Cell, name: str, rank: int | None) -> Iterator[Run]:
    cell = merged.outcome
    metrics: dict[str, float | None] = {}
    if merged.complete:  # a mean over only some replicates must not be ranked with the others
        # The rank comes first, since regressions are chosen by their loss and not by their score.
        metrics = {
            RANK: rank,
            VALIDATION: merged.validation,
            "val_loss": merged.mean_of("val_loss"),
        }
        metrics |= {"mean": merged.mean, "sd": merged.sd, "n": len(merged.scored)}
        metrics |= {k: v for k, v in merged.fit().items() if k in MEASURES}
        if cell.winner:  # metrics and not params, since a wider search may find another winner
            metrics |= {f"best_{k}": v for k, v in cell.winner._asdict().items()}
    yield Run(
        key=cell.key,
        name=name,
        role="cell",
        status=STATUS[cell.state],
        params=params_of(merged),
        metrics=metrics,
        tags=tags_of(merged) | ({"failure": cell.reason} if cell.reason else {}),
        seconds=cell.seconds,
        dataset=(merged.task.name, merged.task.digest),
    )
    for trial in [*cell.search, *cell.replicates]:
        part, role, params = _point(trial), "search", params_of(merged)
        own = {VALIDATION: trial.val_score, merged.figure: trial.val_score}
        if isinstance(trial, Replicate):
            part, role = f"seed {trial.seed}", "replicate"
            part += f" of model seed {trial.model_seed}" * (len(merged.models) > 1)
            params["model_seed"] = trial.model_seed
            own |= {f"test_{m}": merged.score(trial, m) for m in METRICS[merged.task.target]}
            own |= {"test_false_alarms": trial.tested.get("false_alarms")}
            own |= {"compression": trial.compression, "penalty": trial.penalty}
        yield _trial(trial, cell.key, f"{part} / {name}", role, params, own, {}, parent=cell.key)


def _use(use: UseOutcome) -> Run:
    params = {"model": use.model, "dialog_training": use.dialog_training, "task": use.task}
    return Run(
        key="/".join([*params.values(), str(use.key)]),
        name=" / ".join(["use", *(part for part in params.values() if part != "none")]),
        role="use",
        params=params,
        metrics={name: value for name, value in use.figures.items() if name != "verdict"},
        tags={"verdict": use.figures["verdict"], "job": use.key},
        seconds=use.seconds,
    )


def _point(trial: Trial) -> str:
    point = "lr {:.3g} dropout {:.3g}".format(*trial.point) if trial.point else ""
    if not trial.paused:
        return point
    where = f"on {trial.sample:,} examples" if trial.sample else f"at epoch {len(trial.curve)}"
    return f"{point} ({'pruned' if trial.pruned else 'paused'} {where})"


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
    return Run(
        key=f"{owner}/{trial.key}",  # two cells can share a job, and each shows it
        name=name,
        role=role,
        parent=parent,
        status="FAILED" if trial.diverged else "KILLED" if trial.pruned else "FINISHED",
        params={**params, **(trial.point._asdict() if trial.point else {}), "seed": trial.seed},
        metrics={**metrics, **best},
        tags={**tags, "job": trial.key, "diverged": str(trial.diverged).lower()},
        curve=[(n, e) for n, e in enumerate(trial.curve, 1) if n % stride == 0 or n in marked],
        seconds=trial.seconds,
    )
