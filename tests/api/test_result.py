"""What can be taken away from a sweep."""

import io
import shutil
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import tiny
import torch
import transformers
from accelerate import Accelerator
from command import sweep as command
from inline import finish, plan_of, save
from optuna.trial import TrialState
from scipy.stats import zscore
from spaces import MODEL, SMALL, space, table, task_file

import sweeper
from sweeper.plan import pruning
from sweeper.space.schema import Search
from trainables import worker
from trainables.jobs import WEIGHTS
from trainables.training.device import forget_accelerators

KEPT = Path(__file__).parents[1] / "results/f676e6f"
LONG = {"max_epochs": 40, "patience": 40, "batch_size": 16}
MLP = {"method": "mlp", "representation": "states", "perturbation": "none"}


@pytest.fixture(scope="module")
def result(tmp_path_factory, checkpoint):
    models = [{"name": "m", "path": checkpoint("bart")}, "majority"]
    changes = {"tasks": [{"name": "synthetic-topic", "limit": 40}], "corpus": None}
    changes |= {"representations": ["embeddings", "states"]}
    changes |= {"probe": LONG, "methods": ["mlp", {"name": "msp", "probe": {"max_epochs": 1}}]}
    out = tmp_path_factory.mktemp("out")
    return sweeper.sweep(SMALL | changes | {"models": models}, "s", out, inline=True)


def quickly(folder, **changes):
    """Without the report and MLflow."""
    plan = finish(plan_of(space(folder, **changes), folder / "out"))
    save(plan, folder / "out")
    return sweeper.load("small", folder / "out")


def repeats_its_test_predictions(result, seed=0, **cell):
    rows = result.predictions(**cell).query("seed == @seed")
    dialogs = [[*history, text] for history, text in zip(rows.history, rows.text, strict=True)]
    assert rows.predicted.nunique() > 1
    return result.predict(dialogs, seed=seed, **cell) == rows.predicted.tolist()


def test_the_tables_are_the_csv_files(result):
    loaded = sweeper.load("s", result.folder.parent)
    assert result.complete
    assert loaded.complete
    for name in ("best", "summary", "results", "correlations", "comparisons"):
        written = (result.folder / f"{name}.csv").read_text()
        assert getattr(loaded, name).to_csv(index=False) == written


def test_predictions_have_their_text_and_give_the_accuracies(result):
    rows = result.predictions()
    assert len(rows) == 40 * (4 * 2 + 1)
    assert all(isinstance(history, list) and history for history in rows.history)
    keys = ["method", "representation", "seed"]
    accuracies = (rows.predicted == rows.label).groupby([rows[key] for key in keys]).mean() * 100
    expected = result.results.set_index(keys).test_accuracy.sort_index()
    assert accuracies.tolist() == pytest.approx(expected.tolist())


def test_features_are_those_of_encode_in_the_order_of_the_predictions(result, checkpoint):
    rows = result.predictions(**MLP).query("seed == 0")
    vectors, labels = result.features("test", representation="states")
    dialogs = [[*history, text] for history, text in zip(rows.history, rows.text, strict=True)]
    raw = sweeper.encode(checkpoint("bart"), dialogs)
    np.testing.assert_allclose(zscore(vectors), zscore(raw), atol=1e-3)
    assert labels.tolist() == rows.label.tolist()
    train, _ = result.features("train", representation="states")
    np.testing.assert_allclose(train, zscore(train), atol=0.05)


def test_probing_its_features_gives_its_replicates(result):
    splits = {s: result.features(s, **MLP) for s in ("train", "validation", "test")}
    probe = LONG | {"standardize": False}  # they are already
    table = sweeper.probe(**splits, method="mlp", search=SMALL["search"], probe=probe, seeds=2)
    table = table.drop(columns=["low", "high"])
    expected = result.results.query("method == 'mlp' and representation == 'states'")
    pd.testing.assert_frame_equal(
        table, expected[table.columns].reset_index(drop=True), check_exact=True
    )


def test_probe_ranks_the_points_of_a_large_task_on_a_sample_as_a_sweep_does(monkeypatch):
    monkeypatch.setattr(pruning, "LARGE_TASK", 60)
    monkeypatch.setattr(pruning, "LEAST_SAMPLE", 15)
    ran, run = [], worker.run
    monkeypatch.setattr(worker, "run", lambda bundle: (ran.extend(bundle.jobs), run(bundle)))
    data = np.eye(60), [0, 1] * 30
    search = Search().model_dump(include={"learning_rate", "dropout"})  # given, so it cannot grow
    options = {"search": search | {"prune": "auto"}, "probe": {"max_epochs": 1}, "seeds": 1}
    sweeper.probe(data, data, data, "mlp", **options)
    assert [job.sample for job in ran] == [15] * 7 + [None] * 3  # two finalists and a replicate


def test_encode_gives_the_mean_that_plain_transformers_gives(checkpoint):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint("bert"))
    network = transformers.AutoModel.from_pretrained(checkpoint("bert"))
    with torch.no_grad():
        hidden = network(**tokenizer("hi ok", return_tensors="pt"), output_hidden_states=True)
    expected = hidden.hidden_states[1][0, 1:].mean(0).numpy()
    texts = ["a much longer text than the other", " hi  ok\n"]
    np.testing.assert_allclose(
        sweeper.encode(checkpoint("bert"), texts, "layer-1", history=False)[1], expected, atol=1e-5
    )
    both = sweeper.encode(checkpoint("bert"), texts, "layer-1")
    np.testing.assert_allclose(both[1], [*expected, *expected], atol=1e-5)


@pytest.mark.parametrize(
    ("dialogs", "representation", "message"),
    [
        ("Hi", "states", "a list of dialogs"),
        (["Hi", float("nan")], "states", r"dialogs\[1\] is neither"),
        (["Hi", ["Hi", " "]], "states", r"dialogs\[1\]: the last turn is empty"),
        (["Hi"], "state", "did you mean `states`"),
        (["Hi"], "layer-3", "no layer above `layer-2`"),
    ],
)
def test_encode_names_bad_input(checkpoint, dialogs, representation, message):
    with pytest.raises(sweeper.BadInput, match=message):
        sweeper.encode(checkpoint("bert"), dialogs, representation)


def test_probe_finds_a_signal_and_no_other_whatever_type_the_labels_have():
    x = np.random.default_rng(0).normal(size=(600, 4))
    y, noise = (x[:, 0] > 0).astype(int), np.random.default_rng(1).integers(2, size=600)
    [found] = sweeper.probe((x[:300], y[:300]), (x[300:], y[300:].astype(float))).itertuples()
    assert 90 < found.low < found.test_accuracy <= found.high
    [control] = sweeper.probe((x[:300], noise[:300]), (x[300:], noise[300:])).itertuples()
    assert control.test_accuracy < 60
    assert control.low < 50 < control.high


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ((np.eye(3), [0, 1, 0]), "different widths"),
        ((np.eye(20), [0, 1]), "one label for each"),
        ((np.eye(20) * np.nan, [0, 1] * 10), "NaN"),
        ((np.eye(20), [0, None] * 10), "the label None"),
        ((np.eye(20), ["a", "b"] * 10), "nor any other test label occurs in train"),
        ((np.eye(20), [0, -1] * 10), "stands for a hidden label"),
        ((np.eye(20), ["0", "1.0"] * 10), "how the value is written"),
    ],
)
def test_probe_names_bad_input(test, message):
    with pytest.raises(sweeper.BadInput, match=message):
        sweeper.probe((np.eye(20), [0, 1] * 10), test)


def test_an_error_lists_the_cells_that_match_or_the_nearest_name(result):
    with pytest.raises(sweeper.BadInput, match="2 cells match") as caught:
        result.study(method="mlp")
    assert str(caught.value).endswith("  representation='embeddings'\n  representation='states'")
    with pytest.raises(sweeper.BadInput, match="did you mean `msp`"):
        result.predictions(method="mps")
    with pytest.raises(sweeper.BadInput, match="did you mean `model`"):
        result.study(modle="m")


def test_a_pooled_probe_labels_dialogs_as_it_labelled_the_test_split(result):
    assert repeats_its_test_predictions(result, **MLP)
    assert repeats_its_test_predictions(result, seed=1, **MLP)
    [commonest] = set(result.predictions(model="majority").predicted)
    assert result.predict(["a", "b"], model="majority") == [commonest] * 2


def test_the_callers_accelerator_and_autocast_neither_suffer_nor_matter(checkpoint):
    plain = sweeper.encode(checkpoint("bert"), ["hi ok"])
    forget_accelerators()
    own, weight = Accelerator(cpu=True, mixed_precision="bf16"), torch.ones(1, requires_grad=True)
    with own.autocast():
        assert np.array_equal(sweeper.encode(checkpoint("bert"), ["hi ok"]), plain)
    own.backward(weight.sum())
    assert (own.mixed_precision, weight.grad) == ("bf16", 1)


@pytest.mark.parametrize("in_autocast", [False, True])
def test_an_inline_sweep_in_bf16_trains_as_a_worker_does(tmp_path, in_autocast):
    file = space(tmp_path, precision="bf16", methods=["mlp", "msp"], probe={"max_epochs": 2})
    expected = table(finish(plan_of(file, tmp_path / "workers")))
    with torch.autocast("cpu") if in_autocast else nullcontext():
        found = sweeper.sweep(file, out=tmp_path / "inline", inline=True).results
        assert torch.is_autocast_enabled("cpu") == in_autocast
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_the_command_labels_a_file(result, tmp_path):
    rows = result.predictions(**MLP).query("seed == 0")
    rows[["history", "text"]].rename(columns={"text": "said"}).to_csv(
        tmp_path / "new.csv", index=False
    )
    cell = [f"--{axis}={value}" for axis, value in MLP.items()]
    arguments = ["s", tmp_path / "new.csv", "--columns", "text=said", *cell]
    done = command("predict", *arguments, "--out", result.folder.parent)
    table = pd.read_csv(io.StringIO(done.stdout))
    assert table[["text", "predicted"]].equals(rows[["text", "predicted"]].reset_index(drop=True))
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("family", "method", "perturbation"),
    [("rnn", "mlp", "none"), ("bert", "mlp", "random-weights"), ("bert", "prompt", "none")],
)
def test_prediction_survives_clean(tmp_path, checkpoint, family, method, perturbation):
    result = quickly(
        tmp_path,
        models=[{"name": "m", "path": str(checkpoint(family))}],
        corpus=None,
        methods=[method],
        representations=["states"],
        perturbations=[perturbation],
        search={"learning_rate": 1e-2, "dropout": 0.1},
        probe=LONG | {"max_epochs": 20, "keep_weights": True},
        tasks=[{"name": "t", "file": str(task_file(tmp_path / "t.csv"))}],
        seeds=1,
    )
    before, _ = result.features()
    shutil.rmtree(tmp_path / "out/store/encode")
    assert repeats_its_test_predictions(result)
    assert np.array_equal(result.features()[0], before)


def test_a_decoder_probe_is_kept_on_request_and_only_its_replicates_run_again(tmp_path):
    changes = {"methods": ["mlp", "msp"], "representations": ["states"], "corpus": "synthetic"}
    changes |= {"models": [MODEL | {"finetune": MODEL["finetune"] | {"limit": 40}}]}
    result = quickly(tmp_path, probe={"max_epochs": 12}, **changes)
    assert len(list(tmp_path.rglob(WEIGHTS))) == 2
    with pytest.raises(sweeper.BadInput, match=r"--set probe\.keep_weights=true"):
        result.predict(["Hi"], method="msp")
    kept = sweeper.sweep(
        tmp_path / "small.yaml", None, tmp_path / "out", True, set={"probe.keep_weights": True}
    )
    assert len(kept._sweep.results.fresh) == 2
    assert kept.results.drop(columns="overridden").equals(result.results.drop(columns="overridden"))
    assert repeats_its_test_predictions(kept, method="msp")


def test_an_older_folder_says_what_to_run_again_and_that_works(tmp_path):
    out = shutil.copytree(KEPT / "out", tmp_path / "out")
    old = sweeper.load("kept", out)
    assert len(old.predictions()) == 5 * 20
    assert old.features()[0].shape == (20, 16)
    assert len(old.study(method="mlp").trials) == 2
    with pytest.raises(sweeper.BadInput, match=r"(?s)earlier release.*probe\.keep_weights=true"):
        old.predict(["Hi"], method="mlp")
    changes = {"probe.keep_weights": True, "probe.standardize": False, "metric": "accuracy"}
    new = sweeper.sweep(KEPT / "kept.yaml", out=out, inline=True, set=changes)
    assert len(new._sweep.results.fresh) == 4 + 2 + 1  # replicates, features and the majority
    assert set(new.predict(["Hi"], method="mlp")) < set(old.predictions().label)


def test_a_checkpoint_that_has_changed_labels_nothing(tmp_path):
    tiny.save("bert", tmp_path / "model")
    result = quickly(tmp_path, models=[{"name": "m", "path": "model"}])
    tiny.save("bert", tmp_path / "model", seed=1)
    with pytest.raises(sweeper.BadInput, match="no longer what was probed"):
        result.predict(["Hi"])


def test_an_unfinished_sweep_loads(tmp_path):
    save(plan_of(space(tmp_path), tmp_path / "out"), tmp_path / "out")
    result = sweeper.load("small", tmp_path / "out")
    assert not result.complete
    assert result.summary.state.tolist() == ["pending"]
    assert result.predictions().empty
    for call in (result.study, result.features, lambda: result.predict(["Hi"])):
        with pytest.raises(sweeper.BadInput, match=r"not reached|Run the sweep `small` again"):
            call()


def test_optunas_own_tools_work_on_a_study(tmp_path, checkpoint):
    rates, dropouts = [1e-5, 1e-3, 1e-2, 1e30], [0.0, 0.2, 0.4]
    result = quickly(
        tmp_path,
        models=[{"name": "m", "path": str(checkpoint("bert"))}],
        search={"learning_rate": rates, "dropout": dropouts, "prune": "halving"},
        probe={"max_epochs": 9},
    )
    study = result.study()
    states = {tuple(trial.params.values()): trial.state for trial in study.trials}
    assert set(states) == {(rate, dropout) for rate in rates for dropout in dropouts}
    assert {state for (rate, _), state in states.items() if rate == 1e30} == {TrialState.FAIL}
    assert Counter(states.values()) == {
        TrialState.FAIL: 3,
        TrialState.PRUNED: 7,
        TrialState.COMPLETE: 2,
    }
    assert study.best_params == result.summary[["learning_rate", "dropout"]].iloc[0].to_dict()
    assert set(optuna.importance.get_param_importances(study)) == {"learning_rate", "dropout"}
    for plot in ("contour", "slice", "intermediate_values", "optimization_history"):
        assert getattr(optuna.visualization, f"plot_{plot}")(study).data


def test_a_dataframe_is_the_task_that_its_csv_file_is(tmp_path):
    file = task_file(tmp_path / "t.csv")
    first = quickly(tmp_path, tasks=[{"name": "t", "file": str(file)}])
    tasks = [{"name": "t", "file": pd.read_csv(file)}]
    planned = sweeper.sweep(SMALL | {"tasks": tasks}, "small", tmp_path / "out", True, dry_run=True)
    assert planned.complete
    assert planned.results.equals(first.results)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give either a space"),
        ({"model": "bart"}, "Give either a space"),
        ({"space": {"tasks": "trec"}, "model": "bart"}, "names its own models"),
        ({"space": "demo", "name": "../x"}, "plain name"),
        ({"space": "demo", "limit": 0}, "above 0"),
        ({"space": "demo", "inline": True, "workers": 2}, "one job at a time"),
        ({"space": {"extends": "demo", "sedes": 1}}, "did you mean `seeds`"),
    ],
)
def test_sweep_raises_for_bad_input_and_writes_nothing(tmp_path, arguments, message):
    with pytest.raises(sweeper.BadInput, match=message):
        sweeper.sweep(out=tmp_path / "out", **arguments)
    assert not list(tmp_path.iterdir())
