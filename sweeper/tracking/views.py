"""The saved views of an experiment. MLflow reads each from a tag, and lists them under Views."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sweeper.space.coordinates import Coordinates
from sweeper.tracking.runs import Run

PREFIX = "mlflow.sharedViewState."
VIEW = "cells"  # the one that `ui` links to
RUN_NAME = "attributes.`Run Name`"
MADE = 1_798_502_400_000  # a fixed time in milliseconds, so that a view is written only once
NARROW, PER_LETTER, WIDEST = 100, 7, 560  # pixels


class View(NamedTuple):
    title: str
    role: str
    metrics: Sequence[str]  # the runs are sorted by the first, best first
    params: Sequence[str] = ()
    tags: Sequence[str] = ()


def tags_of(runs: Sequence[Run]) -> dict[str, str]:
    """A view for each role that has runs."""
    cells = (run for run in runs if run.role == "cell")
    metrics = list(dict.fromkeys(run.tags.get("metric", "accuracy") for run in cells))
    tested, validated = ([f"{split}_{name}" for name in metrics] for split in ("test", "val"))
    at, point = Coordinates._fields, ("learning_rate", "dropout")
    views = {
        VIEW: View("Cells: mean test score", "cell", ("mean", "sd", "perplexity"), at, ("metric",)),
        "replicates": View(
            "Replicates: each seed", "replicate", (*tested, *validated, "best_epoch"), at
        ),
        "searches": View(
            "Searches: each point", "search", (*validated, "val_loss", "best_epoch"), point
        ),
        "training": View(
            "Dialog training and weights",
            "finetune",
            ("val_loss", "perplexity"),
            tags=("chosen", "weights"),
        ),
        "use": View(
            "Use of each label", "use", ("removed", "preference", "read"), at[:3], ("verdict",)
        ),
        "report": View("Report", "summary", ("cells", "cells_complete")),
    }
    tags = {}
    for place, (key, view) in enumerate(views.items()):
        if letters := max((len(run.name) for run in runs if run.role == view.role), default=0):
            state = json.dumps(_state(view, letters))
            made = MADE - place  # MLflow lists the newest first
            saved = {"name": view.title, "createdAt": made, "updatedAt": made, "state": state}
            tags[PREFIX + key] = json.dumps(saved)
    return tags


def route(experiment: str) -> str:
    """The URL path of the current cells with their scores. MLflow would open on its GenAI view."""
    query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
    return f"/#/experiments/{experiment}/runs?{query}"


def _state(view: View, letters: int) -> dict[str, Any]:
    """A table that shows whole run names of so many letters, with the scores beside them."""
    kinds = ("metrics", "params", "tags")
    columns = [f"{kind}.`{name}`" for kind in kinds for name in getattr(view, kind)]
    widths = {name: max(NARROW, PER_LETTER * len(name)) for name in columns if "metrics" in name}
    widths[RUN_NAME] = min(WIDEST, max(190, 70 + PER_LETTER * letters))
    return {
        "searchFilter": f"tags.role = '{view.role}' and tags.superseded IS NULL",
        "selectedColumns": columns,
        "orderByKey": columns[0],
        "orderByAsc": view.metrics[0] == "val_loss",
        "columnOrder": [RUN_NAME, *columns, "duration"],
        "columnWidths": widths | {"tags.`weights`": WIDEST},
    }
