"""MLflow's own server, extended to serve the reports and to keep a view's columns after Back."""

import json
import os
from pathlib import Path
from typing import Any

from sweeper.output.mlflow_views import KEYS, PREFIX, VIEW

OUT = "SWEEPER_UI_OUT"
SERVED = (".html", ".csv", ".md", ".tex", ".pdf", ".png")  # of a space's folder

# MLflow applies a saved view's columns only on arrival. After Back or a reload it reads them from
# the browser's storage, so this puts them there. A new browser would also open on GenAI's traces,
# with an assistant's panel over a third of the table.
REMEMBER = r"""<script>(() => {
  const views = %s;
  const place = id => `MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`;
  const save = (key, value) => value && localStorage.setItem(key, JSON.stringify(value));
  const suggest = (key, value) => localStorage.getItem(key) ?? save(key, value);
  suggest("mlflow.workflowType_v1", "machine_learning");
  suggest("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", true);
  for (const id in views) suggest(place(id), views[id]["%s"]);
  const remember = () => {
    const [, id, key] = location.hash.match(/experiments\/(\d+).*viewStateShareKey=(\w+)/) || [];
    save(place(id), views[id]?.[key]);
  };
  remember();
  addEventListener("popstate", remember);
})()</script>"""


def create() -> Any:
    """The app factory for `uvicorn --factory`."""
    import flask
    from mlflow.server import app, fastapi_app

    out = Path(os.environ[OUT])

    @app.get("/reports/<space>/<path:file>")
    def report(space: str, file: str) -> flask.Response:
        if not file.endswith(SERVED):
            flask.abort(404)
        return flask.send_from_directory(out, f"{space}/{file}", max_age=0)

    def index() -> str:
        page = Path(app.static_folder or "", "index.html").read_text(encoding="utf-8")
        views = json.dumps(_views()).replace("<", r"\u003c")
        return page.replace("<head>", "<head>" + REMEMBER % (views, VIEW), 1)

    app.view_functions["serve"] = index
    return fastapi_app.app


def _views() -> dict[str, dict[str, Any]]:
    """The states of our views, by experiment and key."""
    from mlflow import MlflowClient

    found = {}
    for experiment in MlflowClient(os.environ["MLFLOW_TRACKING_URI"]).search_experiments():
        saved = {key: json.loads(experiment.tags.get(PREFIX + key, "{}")) for key in KEYS}
        states = {key: json.loads(view["state"]) for key, view in saved.items() if "state" in view}
        found[experiment.experiment_id] = states
    return found
