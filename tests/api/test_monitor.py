"""A probe as a monitor: its scores, other targets, other data, and its export."""

import json
import random
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from command import sweep
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy import stats
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import sweeper

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("monitor")]  # one fixture for all

WORDS = ["it", "please", "the", "room", "hi", "ok", "my", "table", "a", "now"]
PHRASES = [" ".join(words) for words in product(WORDS, repeat=3)]
random.Random(0).shuffle(PHRASES)
FAST = {
    "corpus": None,
    "representations": ["layer-1"],
    "search": {"learning_rate": 1e-2, "dropout": 0.1},
    "probe": {"max_epochs": 6},
    "seeds": 1,
    "precision": "fp32",
}


def traffic(phrases, seed):
    """One turn in six is rude, and most of those say so."""
    draw = random.Random(seed)
    rude = [n % 6 == 0 for n in range(len(phrases))]
    starts = [
        "zzz!!" if draw.random() < (0.85 if is_rude else 0.03) else "well" for is_rude in rude
    ]
    texts = [f"{start} {phrase}" for start, phrase in zip(starts, phrases, strict=True)]
    return pd.DataFrame({"said": texts, "label": np.where(rude, "rude", "fine")})


@pytest.fixture(scope="module")
def folder(tmp_path_factory, checkpoint):
    folder = tmp_path_factory.mktemp("monitor")
    shutil.copytree(checkpoint("llama"), folder / "model")
    first = traffic(PHRASES[:480], 0)
    first.to_csv(folder / "first.csv", index=False)
    pd.concat([traffic(PHRASES[480:900], 1), first[:20]]).to_csv(folder / "second.csv", index=False)
    return folder


def asked(folder, **changes):
    keys = {"task": folder / "first.csv", "test_on": folder / "second.csv", "out": folder / "runs"}
    keys |= {"columns": "text=said", "set": {"precision": "fp32"}, "inline": True}
    return sweeper.sweep(model=folder / "model", **keys | changes)


@pytest.fixture(scope="module")
def result(folder):
    return asked(folder, name="monitor")


@pytest.fixture(scope="module")
def exported(result, folder):
    return result.export(folder / "rude.safetensors")


def test_one_call_trains_on_one_file_and_tests_on_another_beside_both_baselines(result):
    assert result.complete
    best = result.best.set_index("task")
    assert list(best.index) == ["first", "first -> second"]
    assert best.representation.nunique() == 1
    assert best[["words", "zero_shot", "over_zero_shot_low", "false_alarms"]].notna().all(axis=None)
    assert (best.auroc_low < best.auroc).all()
    assert (best.auroc > 80).all()
    notes = " ".join(result.notes)
    assert "20 of the 440 test examples of second are left out" in notes
    assert "Which describes the last message: fine or rude?" in notes
    page = (result.folder / "report.html").read_text()
    assert all(part in page for part in ('id="transfer"', 'id="scores-roc"', "false alarms."))
    assert "<h1" in page and "Trained on " in page.partition("<h1")[2].partition("</h1>")[0]


def test_each_metric_is_scikit_learns_on_the_predictions(result):
    table = result.results.set_index(["model", "task", "representation", "seed"]).sort_index()
    for at, rows in result.predictions().groupby(list(table.index.names)):
        run, rude = table.loc[at], rows.label == "rude"
        assert run.test_auroc == pytest.approx(100 * metrics.roc_auc_score(rude, rows.p_rude))
        assert run.test_recall_at_1 == pytest.approx(100 * rows.alarm[rude].mean())
        assert run.test_false_alarms == pytest.approx(100 * rows.alarm[~rude].mean())
        assert np.allclose(rows.p_rude + rows.p_fine, 1)


def test_probabilities_keep_the_class_shares_despite_class_weights(result):
    rows = result.predictions(task="first", representation="layer-1")
    assert rows.p_rude.mean() == pytest.approx(1 / 6, abs=0.025)
    assert result.results.query("task == 'first'").test_false_alarms.mean() < 2


def test_nothing_is_chosen_on_the_other_file(result, folder):
    other = pd.read_csv(folder / "second.csv")
    other.assign(label=other.label[::-1].values).to_csv(folder / "flipped.csv", index=False)
    again = asked(folder, test_on=folder / "flipped.csv")
    answers = ["text", "predicted", "p_rude", "alarm"]
    pd.testing.assert_frame_equal(
        again.predictions(task="first -> flipped")[answers],
        result.predictions(task="first -> second")[answers],
    )


def test_labels_that_do_not_match_are_named(folder):
    other = pd.read_csv(folder / "second.csv")
    other.replace({"rude": "impolite"}).to_csv(folder / "renamed.csv", index=False)
    with pytest.raises(sweeper.BadInput, match=r"trained on 'fine', 'rude'.* 'fine', 'impolite'"):
        asked(folder, test_on=folder / "renamed.csv", dry_run=True)
    other.loc[1:5, "label"] = "spam"
    other.to_csv(folder / "wider.csv", index=False)
    notes = asked(folder, test_on=folder / "wider.csv", dry_run=True).notes
    assert any("first lacks these labels, so they count as errors: 'spam'" in n for n in notes)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tasks.first.positive=rud", "no training example has; did you mean `rude`"),
        ("tasks.first.test_on=third", "`third`, which is no other task"),
        ("tasks.second.target=number", "need the same `target`"),
        ("metric=spearman", "does not suit `target: classes`"),
    ],
)
def test_bad_keys_are_refused_before_any_training(folder, tmp_path, override, message):
    with pytest.raises(sweeper.BadInput, match=message):
        asked(folder, set=[override], out=tmp_path)
    assert not list(tmp_path.glob("store/encode"))


def test_an_export_gives_the_sweeps_scores_without_its_folder_ray_or_mlflow(
    result, exported, tmp_path
):
    [best] = result.best.query("task == 'first'").itertuples()
    rows = result.predictions(task="first -> second", representation=best.representation)
    rows = rows.query("seed == 0")
    rows.text.rename("said").to_csv(tmp_path / "new.csv", index=False)
    shutil.copy(exported, tmp_path / "p.safetensors")
    program = (
        "import sys; sys.modules.update(ray=None, mlflow=None);from sweeper.cli import main; main()"
    )
    command = [
        sys.executable,
        "-c",
        program,
        "predict",
        "p.safetensors",
        "new.csv",
        "--to",
        "o.csv",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    found = pd.read_csv(tmp_path / "o.csv")
    assert list(found) == ["said", "history", "text", "predicted", "p_fine", "p_rude", "alarm"]
    assert list(found.predicted) == list(rows.predicted)
    np.testing.assert_allclose(found.p_rude, rows.p_rude, atol=1e-4)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "o.csv", "p.safetensors"]


def test_the_command_exports_what_python_does(result, exported, tmp_path):
    sweep("export", "monitor", "--out", result.folder.parent, "--to", tmp_path / "p.safetensors")
    ours, theirs = (safe_open(f, "pt").metadata() for f in (exported, tmp_path / "p.safetensors"))
    assert ours == theirs
    assert not any(word in json.dumps(ours) for word in ("zzz", "please", "first"))


def test_a_loaded_probe_runs_its_model_only_as_far_as_its_layer(result, tmp_path):
    probe = sweeper.load_probe(result.export(tmp_path / "p.safetensors", representation="layer-1"))
    scores = probe.predict(["zzz!! hi", "well hi"], scores=True)
    assert (list(scores), probe.positive) == (["fine", "rude"], "rude")
    assert 0 < probe.threshold < 1
    ran = []
    for number, block in enumerate(probe._predictor.model.network.model.layers):
        block.register_forward_hook(lambda *_, number=number: ran.append(number))
    assert probe.predict(["zzz!! hi"]) == result.predict(["zzz!! hi"], representation="layer-1")
    assert ran == [0]


def test_a_copy_of_the_model_serves_and_other_weights_do_not(exported, folder, tmp_path):
    copy = shutil.copytree(folder / "model", tmp_path / "copy")
    assert sweeper.load_probe(exported, copy).predict(["well hi"])[0] in ("fine", "rude")
    weights = load_file(copy / "model.safetensors")
    save_file({name: 1.01 * own for name, own in weights.items()}, copy / "model.safetensors")
    with pytest.raises(sweeper.BadInput, match="has other files than the model"):
        sweeper.load_probe(exported, copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-10], "is cut, damaged or no safetensors file"),
        (lambda content: b"text,label", "is cut, damaged or no safetensors file"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "differs from its checksum"),
        (lambda content: content.replace(b'format\\":1', b'format\\":2'), "has format 2"),
        (lambda content: content.replace(b"sweeper_probe", b"someone_elses"), "is no probe"),
    ],
)
def test_a_cut_or_foreign_export_is_refused(exported, tmp_path, change, message):
    (tmp_path / "p.safetensors").write_bytes(change(exported.read_bytes()))
    with pytest.raises(sweeper.BadInput, match=message):
        sweeper.load_probe(tmp_path / "p.safetensors")


def test_export_keeps_other_files_and_the_tasks_words_to_itself(result, folder, tmp_path):
    with pytest.raises(sweeper.BadInput, match="exists and is no exported probe"):
        result.export(folder / "model/model.safetensors")
    with pytest.raises(sweeper.BadInput, match="would hold the words of its task"):
        result.export(tmp_path / "p.safetensors", model="bag-of-words")


def test_an_export_of_format_1_still_gives_its_scores():
    """The folder was written once, and must never be written anew."""
    kept = Path(__file__).with_name("export-1")
    expected = pd.read_csv(kept / "scores.csv")
    probe = sweeper.load_probe(kept / "probe.safetensors", kept / "model")
    found = probe.predict(expected.pop("text"), scores=True)
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_zero_shot_is_the_likelihood_of_each_labels_words_less_its_mean(result, folder, load):
    model = load("llama")
    tokenizer, network = model.tokenizer, model.network
    rows = result.predictions(task="first -> second", method="zero-shot").query("seed == 0")

    @torch.no_grad()
    def lead(text):
        question = f"User: {text}\n\nWhich describes the last message: fine or rude?"
        asking, totals = [{"role": "user", "content": question}], []
        for label in ("fine", "rude"):
            chat = [*asking, {"role": "assistant", "content": label}]
            ids = tokenizer.apply_chat_template(chat, return_tensors="pt").input_ids[:, :-1]
            logs = network(ids).logits[0, :-1].log_softmax(1).gather(1, ids[0, 1:, None])
            totals.append(float(logs.sum()))
        return totals[1] - totals[0]

    usual = np.mean([lead(text) for text in pd.read_csv(folder / "first.csv").said])
    leads = np.array([lead(text) for text in rows.text[:60]]) - usual
    assert stats.spearmanr(leads, rows.p_rude[:60]).statistic > 0.999
    assert list(rows.predicted[:60]) == ["rude" if own > 0 else "fine" for own in leads]


def graded(kind):
    """The count of exclamation marks is the number, and each of two words is a label."""
    draw = random.Random(0)
    for n, phrase in enumerate(PHRASES[:240]):
        marks, names = draw.randrange(6), [name for name in ("xxx", "777") if draw.random() < 0.4]
        label = marks / 2 if kind == "number" else names
        split = "train" if n < 160 else "validation" if n < 190 else "test"
        text = " ".join([phrase, "!" * marks] if kind == "number" else [phrase, *names])
        yield {"text": text.strip(), "label": label, "split": split}


@pytest.mark.parametrize("kind", ["number", "labels"])
def test_every_trained_method_learns_each_target_and_is_exported(checkpoint, tmp_path, kind):
    frame, methods = pd.DataFrame(graded(kind)), ["linear", "mlp", "attention", "msp"]
    tasks = [
        {"name": "t", "file": frame, "target": kind, "test_on": "u"},
        {
            "name": "u",
            "file": frame[-30:].assign(text=lambda f: "so " + f.text).drop(columns="split"),
        },
    ]
    tasks[1] |= {"target": kind, "test_only": True}
    models = [{"name": "m", "path": checkpoint("dialogpt")}, "bag-of-words", "majority"]
    keys = FAST | {
        "models": models,
        "tasks": tasks,
        "methods": methods,
        "probe": {"max_epochs": 25},
    }
    result = sweeper.sweep(keys | {"representations": "embeddings"}, out=tmp_path, inline=True)
    assert result.complete
    summary = result.summary.set_index(["model", "method", "task"])
    assert summary["mean"]["majority"].max() == 0
    assert summary["mean"].drop("majority").min() > 60
    assert (result.folder / f"figures/scores-{kind}.png").exists()
    for method in methods:
        rows = result.predictions(model="m", task="t", method=method)
        [run] = result.results.query(
            "model == 'm' and task == 't' and method == @method"
        ).itertuples()
        probe = sweeper.load_probe(result.export(tmp_path / "p.safetensors", method=method))
        if kind == "number":
            ours = [run.test_pearson, run.test_spearman]
            theirs = [f(rows.label, rows.predicted)[0] for f in (stats.pearsonr, stats.spearmanr)]
            np.testing.assert_allclose(probe.predict(rows.text), rows.predicted, atol=1e-3)
        else:
            true, said = map(
                MultiLabelBinarizer().fit(rows.label).transform, (rows.label, rows.predicted)
            )
            ours = [run.test_macro_f1, run.test_micro_f1, run.test_accuracy, run.test_auroc]
            theirs = [metrics.f1_score(true, said, average=kind) for kind in ("macro", "micro")]
            theirs += [metrics.accuracy_score(true, said)]
            theirs += [metrics.roc_auc_score(true, rows[["p_777", "p_xxx"]])]
            assert probe.predict(rows.text) == list(rows.predicted)
        assert ours == pytest.approx(100 * np.array(theirs))


def test_too_few_negatives_for_one_percent_give_no_alarm(folder, tmp_path):
    traffic(PHRASES[:60], 0).to_csv(tmp_path / "few.csv", index=False)
    few = asked(folder, task=tmp_path / "few.csv", test_on=[], out=tmp_path)
    probe = sweeper.load_probe(few.export(tmp_path / "few.safetensors"))
    assert (probe.positive, probe.threshold) == ("rude", None)
