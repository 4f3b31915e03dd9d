"""A method is one file and one line."""

from command import mlflow_runs
from spaces import space, task_file

import sweeper
from trainables.probes.methods import METHODS, Method

CENTROID = """
import torch

from trainables.probes.problem import Fitted


def fit(problem, trials, train, validation):
    vectors, classes = train.inputs.features, range(len(problem.target.names))
    yield Fitted(torch.stack([vectors[train.targets == n].mean(0) for n in classes]))


def scores(problem, centroids, inputs):
    return -torch.cdist(inputs.features, centroids)
"""


def test_it_appears_in_the_table_the_report_mlflow_and_predict(tmp_path, checkpoint, monkeypatch):
    (tmp_path / "centroid.py").write_text(CENTROID)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METHODS, "centroid", Method("centroid", reads="vectors"))

    file = space(
        tmp_path,
        models=[{"name": "m", "path": str(checkpoint("bert"))}],
        corpus=None,
        tasks=[{"name": "t", "file": str(task_file(tmp_path / "t.csv"))}],
        methods=["centroid", "mlp"],
    )
    result = sweeper.sweep(file, out=tmp_path / "out", inline=True)

    [mean] = result.summary.query("method == 'centroid'")["mean"]
    assert result.complete
    assert mean >= 75
    assert "centroid" in (result.folder / "report.html").read_text()
    _, runs = mlflow_runs(tmp_path / "out", "small")
    own = {
        run.data.tags["role"]: run for run in runs if run.data.params.get("method") == "centroid"
    }
    assert own.keys() - {"best"} == {"cell", "replicate"}
    assert own["cell"].data.metrics["mean"] == mean
    rows = result.predictions(method="centroid")
    assert result.predict(rows.text, method="centroid") == rows.predicted.tolist()
