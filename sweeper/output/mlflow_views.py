"""The saved views of an experiment. MLflow reads each from a tag, and lists them under Views."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sweeper.config.coordinates import Coordinates
from sweeper.output.mlflow_runs import Run

PREFIX = "mlflow.sharedViewState."
VIEW = "cells"  # the one that `ui` links to
KEYS = (VIEW, "replicates", "searches", "training", "report")
COLUMNS = {
    "metrics": ("mean", "sd", "perplexity"),
    "params": Coordinates._fields,
    "tags": ("metric",),
}
RUN_NAME = "attributes.`Run Name`"
MADE = 1_798_502_400_000  # a fixed time in milliseconds, so that a view is written only once
NARROW, PER_LETTER, WIDEST = 100, 7, 560  # pixels


class View(NamedTuple):
    title: str
    role: str
    columns: Mapping[str, Sequence[str]]
    ascending: bool = False  # by the first metric

    @property
    def state(self) -> dict[str, Any]:
        columns = [f"{kind}.`{name}`" for kind, names in self.columns.items() for name in names]
        return {
            "searchFilter": f"tags.role = '{self.role}' and tags.superseded IS NULL",
            "selectedColumns": columns,
            "orderByKey": columns[0],
            "orderByAsc": self.ascending,
        }


CELLS = View("Cells: mean test score", "cell", COLUMNS)
VIEW_STATE = CELLS.state


def tags_of(runs: Sequence[Run]) -> dict[str, str]:
    """A view for each role that has runs."""
    cells = (run for run in runs if run.role == "cell")
    metrics = list(dict.fromkeys(run.tags.get("metric", "accuracy") for run in cells))
    tested, validated = ([f"{split}_{name}" for name in metrics] for split in ("test", "val"))
    point = ("learning_rate", "dropout")
    views = [
        CELLS,
        View(
            "Replicates: each seed",
            "replicate",
            {"metrics": (*tested, *validated, "best_epoch"), "params": Coordinates._fields},
        ),
        View(
            "Searches: each point",
            "search",
            {"metrics": (*validated, "val_loss", "best_epoch"), "params": point},
        ),
        View(
            "Dialog training and weights",
            "finetune",
            {"metrics": ("val_loss", "perplexity"), "tags": ("chosen", "weights")},
            ascending=True,
        ),
        View("Report", "summary", {"metrics": ("cells", "cells_complete")}),
    ]
    tags = {}
    for place, (key, view) in enumerate(zip(KEYS, views, strict=True)):
        if letters := max((len(run.name) for run in runs if run.role == view.role), default=0):
            state = json.dumps(view.state | _layout(view, letters))
            made = MADE - place  # MLflow lists the newest first
            saved = {"name": view.title, "createdAt": made, "updatedAt": made, "state": state}
            tags[PREFIX + key] = json.dumps(saved)
    return tags


def _layout(view: View, letters: int) -> dict[str, Any]:
    """Column order and widths that show whole run names, with the scores beside them."""
    order = [RUN_NAME, *view.state["selectedColumns"], "duration"]
    widths = {name: max(NARROW, PER_LETTER * len(name)) for name in order if "metrics" in name}
    widths[RUN_NAME] = min(WIDEST, max(190, 70 + PER_LETTER * letters))
    return {"columnOrder": order, "columnWidths": widths | {"tags.`weights`": WIDEST}}
