"""A folder is opened by reading its record, whatever this release would plan."""

import json
from dataclasses import replace

import pytest
from inline import finish, plan_of, save
from spaces import MODEL, space

import sweeper
from sweeper.plan.plan import Plan
from trainables.jobs import Features, Finetune, Probe
from trainables.probes.methods import METHODS

DIALOGS = [["hi", "hello", f"please {verb} it"] for verb in ("book", "cancel", "change", "check")]


@pytest.fixture
def out(tmp_path):
    file = space(tmp_path, models=[MODEL, "majority", "bag-of-words"], probe={})
    save(finish(plan_of(file, tmp_path / "out")), tmp_path / "out")
    return tmp_path / "out"


def everything(out):
    result = sweeper.load("small", out)
    tables = (result.summary, result.results, result.comparisons, result.predictions())
    labels = result.predict(DIALOGS, model="tiny")
    return (
        result.complete,
        [table.to_csv() for table in tables],
        labels,
        result.study(model="tiny").best_params,
    )


def test_a_changed_default_leaves_a_finished_folder_finished_and_the_same(out, monkeypatch):
    before, mlp = everything(out), METHODS["mlp"]
    assert before[0]
    assert not plan_of(out.parent / "small.yaml", out).advance()
    monkeypatch.setitem(METHODS, "mlp", replace(mlp, schedule=mlp.schedule | {"patience": 16}))
    assert plan_of(out.parent / "small.yaml", out).advance()
    assert everything(out) == before


def test_so_do_new_versions_of_the_stages_and_nothing_is_planned(out, monkeypatch):
    before = everything(out)
    for stage in (Finetune, Probe):
        monkeypatch.setattr(stage, "version", stage.version + 1)
    monkeypatch.setattr(Plan, "__init__", lambda *_: pytest.fail("it was planned"))
    assert everything(out) == before


def test_a_new_version_of_the_encoding_fits_its_probes_again(out, monkeypatch):
    monkeypatch.setattr(Features, "version", Features.version + 1)
    plan = finish(plan_of(out.parent / "small.yaml", out))
    assert {key.split("/")[0] for key in plan.results.fresh} == {"encode", "probe"}


def test_the_record_of_a_later_release_is_refused_by_name(out):
    file = out / "small/sweep.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(sweeper.BadInput, match=r"has format 99 .* Upgrade sweeper"):
        sweeper.load("small", out)


def test_predictions_keep_each_classs_probability(out):
    rows = sweeper.load("small", out).predictions()
    scores = rows.filter(regex="^p_")
    assert scores.sum(axis=1).tolist() == pytest.approx([1] * len(rows))
    # Calibration weighs the classes' shares anew, which can turn a close call.
    assert (scores.idxmax(axis=1).str.removeprefix("p_") == rows.predicted).mean() > 0.8
