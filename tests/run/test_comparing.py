"""One model against another: the format, the metric, the baselines and the scale."""

import csv
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import probing
import pytest
import tiny
import torch
from inline import finish, plan_of, save
from sklearn import metrics
from spaces import SMALL, space, task_file

import sweeper
from sweeper.cli.clean import clean
from sweeper.run.listener import Listener
from sweeper.space import question, space_file, yaml_text
from sweeper.tracking.runs import runs_of
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.mlp import Mlp
from trainables.probes.target import Classes

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("comparing")]  # one fixture for all

TOPIC = {"name": "synthetic-topic", "limit": {"train": 120, "validation": 40, "test": 80}}


@pytest.fixture(scope="module")
def twins(checkpoint, tmp_path_factory):
    """The same weights, without a chat template and with one."""
    base = shutil.copytree(checkpoint("llama"), tmp_path_factory.mktemp("twins") / "base")
    (base / "chat_template.jinja").unlink()
    return [{"name": "base", "path": str(base)}, {"name": "chat", "path": str(checkpoint("llama"))}]


def quickly(folder, **changes):
    plan = finish(plan_of(space(folder, **{"corpus": None} | changes), folder / "out"))
    save(plan, folder / "out")
    return sweeper.load("small", folder / "out")


def test_twins_differ_under_their_own_formats_with_warnings_and_not_as_plain_text(
    twins, tmp_path, capsys
):
    models = [twins[0] | {"separator": "{eos}"}, twins[1]]
    keys = SMALL | {"models": models, "representations": ["states"]}
    unlike = sweeper.sweep(keys, "s", tmp_path, inline=True, progress=True)
    plan, page = capsys.readouterr().out, (unlike.folder / "report.html").read_text()
    assert unlike.summary.perplexity.nunique() == 2
    assert 'chat: "<|start|>user\\n' in plan
    assert "&lt;|start|&gt;assistant\n" in page
    assert "read the text differently: base against chat" in plan
    assert "Compared models read the text differently" in page
    for text in (plan, page, (unlike.folder / "tables/perplexity.md").read_text()):
        assert "an unfamiliar separator: base with" in text

    keys["models"] = twins
    alike = sweeper.sweep(keys, "s", tmp_path, inline=True, set="format=plain", progress=True)
    plan, page = capsys.readouterr().out, (alike.folder / "report.html").read_text()
    assert alike.summary.perplexity.nunique() == 1
    assert alike.comparisons.difference.tolist() == [0]
    assert "<|start|>" not in plan
    assert "format: plain`" not in plan
    assert "<code>format: plain" not in page
    assert "read the text differently" not in page


def test_the_format_chat_needs_a_template_and_changes_no_key(twins, tmp_path):
    with pytest.raises(sweeper.BadInput, match=r"`base`.*not a causal model with a chat template"):
        plan_of(space(tmp_path, models=twins, format="chat"), tmp_path)
    plans = [
        plan_of(space(tmp_path, models=twins[1:], format=f), tmp_path) for f in ("auto", "chat")
    ]
    assert len({plan.cells[0].features()[0].key for plan in plans}) == 1


def test_a_models_own_separator_outranks_the_spaces_format_and_contradicts_its_own():
    model = {"name": "m", "path": "a/b", "separator": "!"}
    keys = SMALL | {"format": "plain"}
    models = space_file.from_mapping(keys | {"models": [model, "bart", "transformer"]}).models
    assert [each.format for each in models] == ["auto", "plain", "auto"]
    with pytest.raises(sweeper.BadInput, match="both say"):
        space_file.from_mapping(keys | {"models": [model | {"format": "plain"}]})


@pytest.fixture(scope="module")
def compared(twins, tmp_path_factory):
    """The built-in space, on a task that only the history decides."""
    out = tmp_path_factory.mktemp("compared")
    changes = {"tasks": [TOPIC], "corpus": None, "metric": "macro_f1"}
    models = [model["path"] for model in twins]
    return sweeper.sweep("compare", out=out, inline=True, model=models, set=changes)


def test_compare_has_layers_and_both_baselines_for_the_models_put_into_it(compared):
    cells = compared.summary.query("model == 'base'")
    assert compared.complete
    assert {*compared.summary.model} == {"base", "llama", "bag-of-words", "majority"}
    assert {*zip(cells.representation, cells.perturbation, strict=True)} == {
        *((name, "none") for name in ("layer-0", "layer-1", "layer-0:last", "layer-1:last")),
        *product(("states", "states:last"), ("none", "no-history")),
    }
    pairs = compared.comparisons.groupby(["differs_in", "a", "b"]).size()
    assert pairs["model", "base", "llama"] == 6
    assert pairs["model", "base", "bag-of-words"] == 1
    assert pairs["perturbation", "none", "no-history"] == 5
    assert "Which model is better?" in (compared.folder / "report.html").read_text()


def test_words_find_what_only_the_history_tells_and_lose_it_without(compared):
    words = compared.summary.query("model == 'bag-of-words'").set_index("perturbation")["mean"]
    assert words["none"] > 65
    assert words["no-history"] < 40
    gaps = compared.comparisons.query("model == 'bag-of-words'")
    assert gaps.low.item() > 0
    cell = {"model": "bag-of-words", "perturbation": "none"}
    rows = compared.predictions(**cell).query("seed == 0")
    dialogs = [[*history, text] for history, text in zip(rows.history, rows.text, strict=True)]
    assert compared.predict(dialogs, **cell) == rows.predicted.tolist()


def test_without_history_the_features_are_those_of_the_current_turn_alone(twins, tmp_path):
    model = twins[0] | {"format": "plain"}
    keys = {"representations": "states", "perturbations": "no-history"}
    result = quickly(
        tmp_path, models=[model], **keys, probe={"standardize": False, "max_epochs": 5}
    )
    texts = result.predictions().query("seed == 0").text
    np.testing.assert_allclose(
        result.features()[0], sweeper.encode(model, texts, history=False), atol=1e-4
    )


def test_single_turns_have_no_history_to_lose(twins, tmp_path):
    tasks = [{"name": "own", "file": str(task_file(tmp_path / "own.csv"))}]
    both, alone = (
        plan_of(space(tmp_path, models=twins[:1], tasks=tasks, perturbations=asked), tmp_path)
        for asked in (["none", "no-history"], ["no-history"])
    )
    [plain], [without] = both.cells, alone.cells
    assert (plain.at.perturbation, without.at.perturbation) == ("none", "no-history")
    assert both.selection.left_out == ["own: `no-history`, since single turns have none to lose"]
    assert plain.features()[0].key == without.features()[0].key


def agrees_with_scikit_learn(result):
    keys = ["model", "method", "representation", "perturbation", "seed"]
    results, classes = result.results.set_index(keys), result.classes.groupby(keys)
    runs = result.predictions().groupby(keys)
    assert len(runs) == len(results) > 2
    for run, rows in runs:
        both = rows.label, rows.predicted
        expected = [
            metrics.accuracy_score(*both),
            metrics.f1_score(*both, average="macro"),
            metrics.matthews_corrcoef(*both),
        ]
        found = results.loc[run, ["test_accuracy", "test_macro_f1", "test_mcc"]]
        assert (found / 100).tolist() == pytest.approx(expected)
        own = classes.get_group(run)[["precision", "recall", "f1", "support"]] / [100, 100, 100, 1]
        np.testing.assert_allclose(
            own.T, metrics.precision_recall_fscore_support(*both, zero_division=0)
        )


def test_the_metrics_are_scikit_learns_on_the_exported_predictions(compared):
    agrees_with_scikit_learn(compared)
    summary, results = compared.summary, compared.results
    means = results.groupby(["model", "representation", "perturbation"]).test_macro_f1.mean()
    assert {*summary.metric} == {"macro_f1"}
    assert summary["mean"].tolist() == pytest.approx(means.tolist())
    assert {*summary.majority} == {*summary.query("model == 'majority'")["mean"]}


def test_an_older_folder_gets_them_from_its_predictions(tmp_path):
    out = shutil.copytree(
        Path(__file__).parents[1].joinpath("results/f676e6f") / "out", tmp_path / "out"
    )
    agrees_with_scikit_learn(sweeper.load("kept", out))


def test_the_metric_chooses_the_epoch_and_the_point_and_reaches_mlflow(twins, tmp_path):
    keys = {"methods": ["linear-adam"], "representations": ["layers:last"], "metric": "macro_f1"}
    keys |= {"models": twins[:1], "tasks": [TOPIC], "perturbations": ["none", "no-history"]}
    keys |= {"format": "plain", "seeds": 3, "probe": {"max_epochs": 30, "class_weight": "balanced"}}
    result = quickly(tmp_path, **keys)
    outcome, differs = result._outcome, 0
    for cell in outcome.cells:
        best = max(trial.val_score for trial in cell.search)
        assert next(t for t in cell.search if t.point == cell.winner).val_score == best
        for run in cell.replicates:
            assert run.val_score == max(epoch["val_macro_f1"] for epoch in run.curve)
            differs += run.val_accuracy < max(epoch["val_accuracy"] for epoch in run.curve)
    assert differs
    runs = {run.role: run for run in runs_of(outcome) if run.params.get("model") == "base"}
    assert runs["cell"].tags["metric"] == "macro_f1"
    assert runs["cell"].metrics["mean"] in result.summary["mean"].tolist()
    assert runs["replicate"].metrics["test_mcc"] in result.results.test_mcc.tolist()


@pytest.mark.parametrize("method", ["linear", "linear-adam"])
def test_balanced_class_weights_find_a_rare_class(method):
    rng = np.random.default_rng(0)

    def split(size):
        labels = (rng.random(size) < 0.05).astype(int)
        return rng.normal(labels[:, None] * 0.7, size=(size, 4)), labels

    data = {"train": split(1500), "test": split(1500), "method": method, "seeds": 1}
    keys = {
        "search": {"learning_rate": 3e-2},
        "metric": "accuracy" if method == "linear" else "mcc",
    }
    plain, balanced = (
        sweeper.probe(**data, **keys, probe={"class_weight": weight, "max_epochs": 30}).iloc[0]
        for weight in ("none", "balanced")
    )
    assert balanced.test_accuracy < plain.test_accuracy - 5
    assert balanced.test_mcc > 20


def test_the_weighted_loss_and_the_validation_metric_are_those_computed_by_hand():
    torch.manual_seed(0)
    inputs, probe = Vectors(torch.randn(8, 3), torch.device("cpu")), Mlp([3, 2], 0).eval()
    held, target = list("aabbxxyy"), Classes("ab")
    train, validation = (Labelled(inputs, target.encode(each)) for each in ("aaaaaabb", held))
    goal = probing.objective(train, validation, 8, metric="macro_f1", balanced=True)
    logits = probe.layers[0](inputs.features)
    each = torch.nn.functional.cross_entropy(logits, train.targets, reduction="none")
    torch.testing.assert_close(
        goal.loss(probe, np.arange(8)), 4 * (each[:6].mean() + each[6:].mean())
    )
    predicted = ["ab"[n] for n in logits.argmax(1)]
    epoch = goal.validate(probe)
    assert epoch["val_macro_f1"] == pytest.approx(
        100 * metrics.f1_score(held, predicted, average="macro")
    )


def test_features_are_standardized_by_default_and_so_are_those_of_new_dialogs(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "loud")
    scale = torch.tensor([300.0] + [1] * 15)
    tiny.edit_weights(folder, lambda t: t | {"model.norm.weight": t["model.norm.weight"] * scale})
    keys = {
        "models": [{"name": "m", "path": str(folder)}],
        "representations": ["embeddings", "states"],
    }
    raw = quickly(tmp_path, **keys, probe={"standardize": False, "max_epochs": 5})
    scaled = quickly(tmp_path, **keys, probe={"max_epochs": 20})
    train, test = (raw.features(split, representation="states")[0] for split in ("train", "test"))
    assert train.std(0).max() > 20
    expected = (test - train.mean(0)) / train.std(0)
    np.testing.assert_allclose(
        scaled.features(representation="states")[0], expected, rtol=0.01, atol=0.01
    )

    clean(out=tmp_path / "out")
    rows = scaled.predictions(representation="states").query("seed == 0")
    dialogs = [[*history, text] for history, text in zip(rows.history, rows.text, strict=True)]
    assert scaled.predict(dialogs, representation="states") == rows.predicted.tolist()
    assert not any((tmp_path / "out/store").glob("encode/*/*.npy"))


def asked(out, models, task="synthetic-intent", **keys):
    class Planned(Listener):
        def planned(self, plan, *_, **__):
            self.inputs = plan.inputs

    keys |= {"progress": (seen := Planned()), "dry_run": True, "inline": True}
    sweeper.sweep(model=models, task=task, out=out, **keys)
    return seen.inputs


def test_the_space_of_a_question_suits_its_models(twins, checkpoint, tmp_path):
    base, chat, bert = *(model["path"] for model in twins), checkpoint("bert")
    spaces = [asked(tmp_path, models).space for models in ([base], [chat], [bert], [chat, bert])]
    assert [each.format for each in spaces] == ["plain", "auto", "auto", "plain"]
    every_layer = ["embeddings", "layers", "states", "layers:last", "states:last"]
    for each in spaces:
        assert each.representations == every_layer
        assert [method.name for method in each.methods] == ["linear"]
        assert [model.name for model in each.models[-2:]] == ["bag-of-words", "majority"]


def test_a_template_that_the_weights_do_not_stop_at_marks_no_chat_model(twins, tmp_path):
    """As in Qwen's base models, whose template ends a turn with another token than their text."""
    folder = shutil.copytree(twins[1]["path"], tmp_path / "templated")
    tiny.edit_json(folder / "tokenizer_config.json", eos_token="<|endoftext|>")
    for name in ("config.json", "generation_config.json"):
        tiny.edit_json(folder / name, eos_token_id=0)
    assert asked(tmp_path, folder).space.format == "plain"
    lent = {"name": "lent", "path": folder, "tokenizer": twins[1]["path"]}
    keys = SMALL | {"models": [twins[1], lent], "format": "chat"}
    notes = sweeper.sweep(keys, out=tmp_path, inline=True, dry_run=True).notes
    assert any("an unfamiliar separator: lent with a chat template." in n for n in notes)


def test_overrides_reach_the_model_of_a_question(twins, tmp_path):
    bare = shutil.copytree(
        twins[0]["path"], tmp_path / "bare", ignore=shutil.ignore_patterns("tok*")
    )
    inputs = asked(tmp_path, bare, set={"models.bare.tokenizer": twins[1]["path"]})
    assert inputs.space.format == "auto"
    assert inputs.readings["bare"].text.startswith("<|start|>user")


def test_a_question_of_the_first_release_keeps_its_space(twins, tmp_path):
    file = tmp_path / "spaces/base-synthetic-intent.yaml"
    file.parent.mkdir()
    keys = {"models": [twins[0], "majority"], "tasks": [{"name": "synthetic-intent"}]}
    file.write_text(yaml_text.dump(keys | question.UNSEALED))
    inputs = asked(tmp_path, twins[0]["path"])
    assert (inputs.source, inputs.space.format) == (str(file), "auto")


def test_a_question_takes_columns_and_context(twins, tmp_path):
    rows = [(n // 4, f"turn {n}", "ab"[n % 2]) for n in range(200)]
    with (file := tmp_path / "turns.csv").open("w", newline="") as output:
        csv.writer(output).writerows([("chat", "sentence", "category"), *rows])
    keys = {"columns": "text=sentence,label=category,dialog_id=chat", "context": 1}
    [data] = asked(tmp_path, twins[0]["path"], file, **keys).prepared.values()
    assert (data.counts["train"], data.turns["train"]) == (200, 50 * 7)
    with pytest.raises(sweeper.BadInput, match="--columns is for a file"):
        asked(tmp_path, twins[0]["path"], columns="text=sentence")
