"""The saved views of an experiment. MLflow reads each from a tag, and lists them under Views."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sweeper.space.coordinates import Coordinates
from sweeper.tracking.runs import BEST, LAYER, RANK, VALIDATION, Run

PREFIX = "mlflow.sharedViewState."
CELLS = "cells"
RUN_NAME = "attributes.`Run Name`"
MADE = 1_798_502_400_000  # a fixed time in milliseconds, so that a view is written only once
NARROW, PER_LETTER, WIDEST = 100, 7, 560  # pixels


class View(NamedTuple):
    title: str
    role: str
    order: str  # the column that sorts the runs; never a test score, on which nobody may choose
    metrics: Sequence[str]
    params: Sequence[str] = ()
    tags: Sequence[str] = ()
    ascending: bool = True


def tags_of(runs: Sequence[Run]) -> dict[str, str]:
    """A view for each role that has runs."""
    cells = (run for run in runs if run.role == "cell")
    metrics = list(dict.fromkeys(run.tags.get("metric", "accuracy") for run in cells))
    tested, validated = [f"test_{name}" for name in metrics], f"metrics.`{VALIDATION}`"
    at, point = (LAYER, *Coordinates._fields), ("learning_rate", "dropout")
    views = {
        BEST: View(
            "Best probes",
            BEST,
            "params.`task`",
            (VALIDATION, "mean", "low", "high", "words", "majority", "perplexity"),
            at,
            ("metric",),
        ),
        CELLS: View(
            "Cells",
            "cell",
            f"metrics.`{RANK}`",
            (RANK, VALIDATION, "val_loss", "mean", "sd", "perplexity"),
            at,
            ("metric",),
        ),
        "replicates": View(
            "Replicates",
            "replicate",
            validated,
            (VALIDATION, *tested, "best_epoch"),
            at,
            ascending=False,
        ),
        "searches": View(
            "Searches",
            "search",
            validated,
            (VALIDATION, "val_loss", "best_epoch"),
            point,
            ascending=False,
        ),
        "training": View(
            "Dialog training and weights",
            "finetune",
            "metrics.`val_loss`",
            ("val_loss", "perplexity"),
            tags=("chosen", "weights"),
        ),
        "use": View(
            "Use of each label",
            "use",
            "metrics.`removed`",
            ("removed", "preference", "read"),
            ("model", "dialog_training", "task"),
            ("verdict",),
            ascending=False,
        ),
        "report": View("Report", "summary", "metrics.`cells`", ("cells", "cells_complete")),
    }
    tags = {}
    for place, (key, view) in enumerate(views.items()):
        if letters := max((len(run.name) for run in runs if run.role == view.role), default=0):
            state = json.dumps(_state(view, letters))
            made = MADE - place  # MLflow lists the newest first
            saved = {"name": view.title, "createdAt": made, "updatedAt": made, "state": state}
            tags[PREFIX + key] = json.dumps(saved)
    return tags


def route(experiment: str, tags: Mapping[str, str]) -> str:
    """The URL fragment of the best probes, or of the cells while there are none."""
    query = "workflowType=machine_learning"  # or MLflow opens on its GenAI view
    if view := next((view for view in (BEST, CELLS) if PREFIX + view in tags), None):
        query += f"&viewStateShareKey={view}"
    return f"#/experiments/{experiment}/runs?{query}"


def _state(view: View, letters: int) -> dict[str, Any]:
    """A table that shows whole run names of so many letters, with the scores beside them."""
    kinds = ("metrics", "params", "tags")
    columns = [f"{kind}.`{name}`" for kind in kinds for name in getattr(view, kind)]
    widths = {
        f"metrics.`{name}`": max(NARROW, 30 + PER_LETTER * len(name)) for name in view.metrics
    }
    widths[RUN_NAME] = min(WIDEST, max(190, 70 + PER_LETTER * letters))
    return {
        "searchFilter": f"tags.role = '{view.role}' and tags.superseded IS NULL",
        "selectedColumns": columns,
        "orderByKey": view.order,
        "orderByAsc": view.ascending,
        "columnOrder": [RUN_NAME, *columns, "duration"],
        "columnWidths": widths | {"tags.`weights`": WIDEST},
    }
