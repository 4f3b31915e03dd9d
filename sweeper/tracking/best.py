"""The runs that hold a sweep's answer: the best probe of each model and task, as in best.csv."""

from collections.abc import Iterator

from sweeper.report.analysis import Analysis
from sweeper.stats.merged import Cell
from sweeper.tracking.runs import (
    BEST,
    MEASURES,
    VALIDATION,
    Run,
    layer_of,
    namer,
    params_of,
    tags_of,
)


def best_runs(analysis: Analysis) -> Iterator[Run]:
    """MLflow lists the newest run first, so each task's best model on validation data is last."""
    name, tasks = namer(analysis), list(analysis.tasks)
    for probe in sorted(
        analysis.best_probes, key=lambda p: (-tasks.index(p.leader.at.task), p.leader.validation)
    ):
        cell, mean = probe.leader, probe.scored.mean
        yield Run(
            key="/".join([BEST, *cell.subject, cell.at.task]),
            name=f"best: {name(cell)} = {mean:.1f}",
            role=BEST,
            params=params_of(cell),
            metrics={
                VALIDATION: cell.validation,
                "mean": mean,
                "low": probe.low,
                "high": probe.high,
                "words": probe.over_words.other.mean if probe.over_words else None,
                "majority": cell.task.majority,
                **{k: v for k, v in cell.fit().items() if k in MEASURES},
            },
            tags=tags_of(cell),
            curve=_by_layer(cell, analysis),
            dataset=(cell.task.name, cell.task.digest),
        )


def _by_layer(best: Cell, analysis: Analysis) -> list[tuple[int, dict[str, float]]]:
    """The validation figures of the same method and pooling on each layer."""
    curve = {}
    for cell in analysis.probes:
        is_alike = cell.with_vectors("states") == best.with_vectors("states")
        if is_alike and cell.complete and (layer := layer_of(cell)) is not None:
            curve[layer] = {f"{cell.figure}_by_layer": cell.validation}
            if (loss := cell.mean_of("val_loss")) is not None:
                curve[layer]["val_loss_by_layer"] = loss
    return sorted(curve.items())
