"""A probe of the user's own, and the definitions of ours, in the keys of their jobs."""

from dataclasses import replace

import numpy as np
import pytest
from api.test_result import quickly, repeats_its_test_predictions
from inline import finish, plan_of
from spaces import space, table
from torch import nn

import sweeper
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
        finish(plan_of(file, folder / "b"), lambda jobs: jobs[-1:]),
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
    ours, theirs = (sweeper.probe(data, data, method=m, **options) for m in ("linear-adam", Plain))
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
    fewer = replace(
        prompt := methods.METHODS["prompt"], settings=prompt.settings | {"soft_tokens": 6}
    )
    assert after("setitem", methods.METHODS, "prompt", fewer) == {(m, "prompt") for m in everyone}
    assert after("setitem", FAMILIES, "bert", replace(bert, separator="!")) == {
        ("bert", method) for method in changes["methods"]
    }
    assert after("setitem", FAMILIES, "bert", replace(bert, dropouts=bert.dropouts[:1])) == {
        ("bert", "prompt"),
        ("apart", "prompt"),
    }
    labels = sweeper.load("small", tmp_path / "out").predict(["Hi"], model="t5", method="mlp")
    narrow = replace(methods.METHODS["mlp"], settings={"hidden_layers": 1, "width": 64})
    assert after("setitem", methods.METHODS, "mlp", narrow) == {(m, "mlp") for m in everyone}
    monkeypatch.setitem(methods.METHODS, "mlp", narrow)
    assert (
        sweeper.load("small", tmp_path / "out").predict(["Hi"], model="t5", method="mlp") == labels
    )
