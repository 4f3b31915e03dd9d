"""A probe of the user's own, and the definitions of ours, in the keys of their jobs."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import transformers
from api.test_result import quickly, repeats_its_test_predictions
from inline import finish, plan_of
from spaces import space, table
from torch import nn

import sweeper
import trainables
from trainables import definitions
from trainables.models.families import FAMILIES
from trainables.probes import methods

SOURCE = """
from torch import nn

class Normed(nn.Sequential):
    def __init__(self, size, classes, dropout):
        super().__init__(nn.BatchNorm1d(size), nn.Dropout(dropout), nn.Linear(size, classes))
"""
OWN = {"name": "own", "code": "./probes.py:Normed"}


class Plain(nn.Linear):
    def __init__(self, features, classes, dropout):
        super().__init__(features, classes)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "probes.py").write_text(SOURCE)
    return tmp_path


def waiting(folder, **changes):
    """The models and methods of the cells that have work left."""
    plan = plan_of(space(folder, **changes), folder / "out")
    plan.advance()
    return {(cell.at.model, cell.at.method) for cell in plan.cells if not cell.process.done}


def test_its_code_is_in_its_key_and_its_name_and_place_are_not(folder):
    result = quickly(folder, methods=["mlp", OWN])
    assert result.summary.set_index("method").n.to_dict() == {"mlp": 2, "own": 2}
    (folder / "other.py").write_bytes(b"\xef\xbb\xbf" + SOURCE.replace("\n", "\r\n").encode())
    assert not waiting(folder, methods=["mlp", {"name": "renamed", "code": "other.py:Normed"}])
    (folder / "probes.py").write_text(SOURCE.replace("(dropout)", "(dropout / 2)"))
    assert waiting(folder, methods=["mlp", OWN]) == {("tiny", "own")}
    (folder / "probes.py").write_text(SOURCE)
    assert repeats_its_test_predictions(sweeper.load("small", folder / "out"), method="own")


def test_it_does_not_depend_on_the_jobs_beside_it(folder):
    file = space(folder, methods=[OWN], search={"learning_rate": [1e-3, 1e-2], "dropout": 0.5})
    plans = (
        finish(plan_of(file, folder / "a")),
        finish(plan_of(file, folder / "b"), lambda b: [b[-1][-1:]]),
    )
    curves = [
        {key: p.results[job].get("curve") for key, job in p.finished_jobs().items()} for p in plans
    ]
    assert curves[0] == curves[1]
    assert len(table(plans[0])) == 2


def test_the_best_epoch_is_restored_with_its_running_statistics(folder):
    draw = np.random.default_rng(0)
    train, held = ((draw.normal(5, 9, (200, 6)), draw.integers(2, size=200)) for _ in range(2))
    own = OWN | {"code": f"{folder}/probes.py:Normed"}
    search = {"learning_rate": 1e-3, "dropout": 0}
    found = sweeper.probe(train, held, held, own, search=search, probe={"max_epochs": 12})
    assert found.best_epoch.min() < 12
    assert found.test_accuracy.tolist() == found.val_accuracy.tolist()


def test_probe_takes_the_class_itself():
    x = np.random.default_rng(0).normal(size=(200, 3))
    data, options = (
        (x, x[:, 0] > x[:, 1]),
        {"search": {"learning_rate": 0.1, "dropout": 0}, "probe": {"max_epochs": 5}},
    )
    ours, theirs = (sweeper.probe(data, data, method=m, **options) for m in ("linear", Plain))
    assert theirs.equals(ours)


@pytest.mark.parametrize(
    ("source", "entry", "message"),
    [
        (SOURCE, {"code": "./nowhere.py:Normed"}, "cannot be read"),
        (SOURCE, {"code": "./probes.py"}, "a file and a class"),
        (
            SOURCE,
            {"code": "./probes.py:Other"},
            "no subclass of torch.nn.Module that is named Other",
        ),
        (SOURCE, {"name": "mlp"}, "`mlp` is built in"),
        (SOURCE + "(", {}, "line 7"),
        (SOURCE.replace(", dropout):", "):"), {}, "takes 3 positional arguments"),
        (SOURCE.replace("classes))", "7))"), {}, r"here \[5, 3\], and returned \[5, 7\]"),
        ("import helpers" + SOURCE, {}, "imports `helpers` from beside it"),
        ("from blocks.gates import Gate" + SOURCE, {}, "imports `blocks` from beside it"),
    ],
)
def test_a_faulty_probe_is_refused_in_the_check(folder, source, entry, message):
    (folder / "probes.py").write_text(source)
    (folder / "helpers.py").touch()
    (folder / "blocks").mkdir()
    with pytest.raises(sweeper.BadInput, match=message):
        plan_of(space(folder, methods=[OWN | entry]), folder / "out")


def test_an_error_in_a_job_costs_only_its_cells(folder):
    (folder / "probes.py").write_text(SOURCE + "        assert dropout < 0.2, 'too much'\n")
    own = OWN | {"search": {"dropout": 0.3}}
    result = sweeper.sweep(space(folder, methods=["mlp", own]), out=folder / "out", inline=True)
    assert not result.complete
    assert result.summary.state.tolist() == ["complete", "failed"]
    assert result.summary.reason[1] == "AssertionError: too much"
    assert 'probes.py", line 7' in (result.folder / "sweep.log").read_text()


def test_todays_definitions_leave_every_released_key_valid(checkpoint):
    assert not any(map(definitions.method_changes, methods.METHODS))
    for family in tiny.ALL:
        config = transformers.AutoConfig.from_pretrained(checkpoint(family)).to_dict()
        corrected = ("separator=' '",) * (family == "blenderbot")  # it had a space too many
        assert definitions.layout_changes(config, own_separator=False) == corrected
        assert not definitions.dropout_changes(config)


def test_a_changed_definition_runs_its_own_jobs_again_and_no_other(
    tmp_path, checkpoint, monkeypatch
):
    models = [{"name": name, "path": str(checkpoint(name))} for name in ("bert", "t5")]
    models.append(models[0] | {"name": "apart", "separator": "."})
    changes = {"models": models, "corpus": None, "methods": ["linear", "mlp", "prompt"], "seeds": 1}
    changes |= {"search": {"learning_rate": 1e-2, "dropout": 0.1}, "probe": {"max_epochs": 1}}
    before = quickly(tmp_path, **changes).results

    def after(change, *arguments):
        with monkeypatch.context() as patch:
            getattr(patch, change)(*arguments)
            assert sweeper.load("small", tmp_path / "out").results.equals(before)
            return waiting(tmp_path, **changes)

    bert = FAMILIES["bert"]
    everyone = ("bert", "t5", "apart")
    assert after("setattr", methods, "SOFT_TOKENS", 6) == {(m, "prompt") for m in everyone}
    assert after("setitem", FAMILIES, "bert", replace(bert, separator="!")) == {
        ("bert", method) for method in changes["methods"]
    }
    assert after("setitem", FAMILIES, "bert", replace(bert, dropouts=bert.dropouts[:1])) == {
        ("bert", "prompt"),
        ("apart", "prompt"),
    }
    monkeypatch.setitem(methods.METHODS, "mlp", methods.Pooled(1, 64))
    assert waiting(tmp_path, **changes) == {(m, "mlp") for m in everyone}
    with pytest.raises(sweeper.BadInput, match="has changed"):
        sweeper.load("small", tmp_path / "out").predict(["Hi"], model="t5", method="mlp")


def test_editing_the_mlps_width_leaves_the_linear_probe_alone(tmp_path):
    copy = shutil.copytree(Path(trainables.__file__).parent, tmp_path / "trainables")
    file = copy / "probes/methods.py"
    file.write_text(file.read_text().replace("MLP_WIDTH = 128", "MLP_WIDTH = 64"))
    script = "from trainables.definitions import *; print(*map(method_changes, ['linear', 'mlp']))"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "() ('width=64',)\n"
