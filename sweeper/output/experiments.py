"""The MLflow experiment of a space."""

import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

SPACE = "sweeper.space"  # a tag, by which a renamed experiment is found
NOTE = "mlflow.note.content"
EXPLAINED = (
    "`mean` is a cell's test score, averaged over its seeds. {} A cell is one model, probed for "
    "one task by one method, and its tag `metric` names the score. **Views** has the cells, their "
    "replicates and searches, and the dialog training."
)


def find(client: "MlflowClient", space: str) -> "Experiment | None":
    """The experiment of a space, even if the user has renamed or deleted it."""
    from mlflow.entities import ViewType

    named = client.get_experiment_by_name(space)
    if named and named.tags.get(SPACE, space) == space:
        return named
    token = None
    while True:
        page = client.search_experiments(ViewType.ALL, page_token=token)
        for each in page:  # the first release set no tag
            is_at_home = each.artifact_location.endswith(f"/artifacts/{quote(space)}")
            if each.tags.get(SPACE, space if is_at_home else None) == space:
                return each
        if not (token := page.token):
            return None


def opened(client: "MlflowClient", space: str, artifacts: str | None) -> "Experiment":
    """The space's experiment, created or restored if necessary.

    `artifacts` is None on a tracking server.
    """
    if experiment := find(client, space):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
    else:
        names = (f"{space} ({n})" if n > 1 else space for n in count(1))
        free = next(name for name in names if not client.get_experiment_by_name(name))
        experiment = client.get_experiment(
            client.create_experiment(free, artifacts, {SPACE: space})
        )
    tags = {
        SPACE: space,
        "mlflow.experimentKind": "custom_model_development",  # or it opens on GenAI's traces
        NOTE: EXPLAINED.format(report_note(space, is_served=artifacts is not None)),
    }
    for key in tags.keys() - experiment.tags.keys():  # the user may have edited the others
        client.set_experiment_tag(experiment.experiment_id, key, tags[key])
    return experiment


def report_path(space: str) -> str:
    """The report's URL path on the server that `ui` starts."""
    return f"/reports/{quote(space, safe='')}/report.html"


def report_note(space: str, *, is_served: bool) -> str:
    if is_served:
        return f"[Open the report]({report_path(space)})."
    return "To read the report, download `report.zip` from the artifacts of the run `summary`."


def follow_move(out: Path) -> None:
    """Update the paths of artifacts after the output folder has moved.

    MLflow keeps absolute paths of artifacts and has no call to change them.
    """
    if not (out / "mlflow.db").exists():
        return
    root = f"{(out / 'artifacts').as_uri()}/"
    with closing(sqlite3.connect(out / "mlflow.db", timeout=30)) as database, database:
        moved = "SELECT experiment_id, artifact_location FROM experiments WHERE experiment_id > 0"
        for experiment, old in database.execute(moved).fetchall():
            new = root + old.rsplit("/", 1)[-1]
            if old != new and old.rsplit("/", 2)[-2:-1] == ["artifacts"]:
                names = {"id": experiment, "old": old, "new": new}
                database.execute(
                    "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id",
                    names,
                )
                database.execute(
                    "UPDATE runs SET artifact_uri = replace(artifact_uri, :old, :new) "
                    "WHERE experiment_id = :id",
                    names,
                )
