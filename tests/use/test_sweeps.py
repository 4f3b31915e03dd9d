"""`--use`, from a file to the report."""

import random

import pandas as pd
import pytest
from command import jobs, mlflow_runs, sweep
from use import known

import sweeper

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("use")]  # one fixture for all


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("use")
    known.trained("transformer", seed=0).save(folder / "model")
    rows = []
    for number, (turn, reply, labels) in enumerate(known.dialogs(random.Random(1), 300)):
        rows += [(number, "user", turn, labels["verb"]), (number, "bot", reply, "")]
    frame = pd.DataFrame(rows, columns=["dialog_id", "speaker", "text", "label"])
    frame.to_csv(folder / "turns.csv", index=False)
    asked = frame[::2].assign(answer=frame.text[1::2].values).drop(columns=["dialog_id", "speaker"])
    asked.to_csv(folder / "pairs.csv", index=False)
    return folder


def test_the_command_measures_stores_reports_and_tracks_use(folder):
    command = "--model", "model", "--task", "turns.csv", "--use"
    said = " ".join(sweep(*command, cwd=folder).stdout.split())
    assert "Of that, measuring use takes about" in said
    assert "model uses the label of turns when it replies." in said
    assert "Only the first words of a reply are scored" in said
    result = sweeper.load("model-turns-use", folder / "runs")
    [row] = result.use.itertuples()
    assert (row.model, row.task, row.blocks, row.verdict) == ("model", "turns", "all", "used")
    assert 0 < row.removed_low < row.removed < row.removed_high
    pd.testing.assert_frame_equal(
        pd.read_csv(result.folder / "use.csv"), result.use, check_dtype=False
    )
    assert "model uses the label of turns when it replies.</h1>" in result._repr_html_()
    assert 'id="use"' in (result.folder / "report.html").read_text()
    _, runs = mlflow_runs(folder / "runs", result.name)
    [run] = (run.data for run in runs if run.data.tags["role"] == "use")
    assert (run.tags["verdict"], run.metrics["removed"]) == ("used", pytest.approx(row.removed))
    assert jobs(sweep(*command, cwd=folder).stdout)[0] == 0


def test_a_column_can_hold_the_reply_and_the_check_offers_that(folder, tmp_path):
    keys = {"model": folder / "model", "task": folder / "pairs.csv", "use": True, "out": tmp_path}
    with pytest.raises(sweeper.BadInput, match=r"has a reply.* give --columns reply=NAME"):
        sweeper.sweep(**keys, inline=True)
    assert not list(tmp_path.glob("store/encode"))
    assert list(sweeper.sweep(**keys, columns="reply=answer", inline=True).use.verdict) == ["used"]


def test_the_check_says_that_a_model_cannot_generate(folder, checkpoint, tmp_path):
    keys = {"task": folder / "turns.csv", "use": True, "out": tmp_path, "dry_run": True}
    with pytest.raises(sweeper.BadInput, match="needs a model that can generate"):
        sweeper.sweep(model=checkpoint("bert"), inline=True, **keys)
    notes = sweeper.sweep(model=[checkpoint("bert"), folder / "model"], inline=True, **keys).notes
    assert "Left out for bert-own: no `use`, which needs a model that generates." in notes


def test_a_model_that_the_sweep_trains_is_measured_once_it_is_trained(folder, tmp_path):
    turns = {"file": folder / "turns.csv", "name": "turns"}
    scratch = {"architecture": "rnn", "width": 16, "layers": 1, "embedding": 8}
    model = {
        "name": "m",
        "scratch": scratch,
        "finetune": {"epochs": 1, "search": {"learning_rate": 0.01}},
    }
    space = {"models": [model], "tasks": [turns], "corpus": turns, "methods": "linear", "use": True}
    result = sweeper.sweep(space | {"representations": "states"}, out=tmp_path, inline=True)
    assert result.complete
    assert list(result.use.dialog_training) == ["ordered"]
