"""A question with no options: a task without a test split, and the best probe as a procedure."""

import csv
import json
import random

import numpy as np
import pandas as pd
import pytest
import torch
from inline import collect, finish, plan_of
from records import cell, data, findings, outcome, replicate

import sweeper
from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.space import question
from trainables.data.folds import folds_of
from trainables.probes.inputs import Labelled
from trainables.probes.ladders import LADDERS
from trainables.stages import cross_validation
from trainables.stages.fitting import Fitting

RUDE, KIND = ("stupid", "useless", "awful"), ("thanks", "please", "hello", "good", "fine")


def rows(count=120):
    """Dialogs of three turns. One turn in eight is rude, which one of its words gives away."""
    draw = random.Random(0)
    for n in range(count):
        is_rude = n % 8 == 0
        filler = " ".join("".join(draw.choices("abcdefgh", k=4)) for _ in range(3))
        text = f"{filler} {draw.choice(RUDE if is_rude else KIND)}"
        yield [text, "rude" if is_rude else "kind", f"dialog {n // 3}"]


def saved(folder, given):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "rude.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "label", "dialog_id"], *given])
    return folder / "rude.csv"


def asked(model, file):
    space = question.save([str(model)], [str(file)], file.parent)
    return Analysis(collect(finish(plan_of(space, file.parent))))


def written(folder, model, task=None, **keys):
    """The plan of a hand-written space."""
    task = {"name": "rude", "file": str(saved(folder, rows()))} | (task or {})
    models = [{"name": "m", "path": str(model)}]
    space = {"corpus": None, "models": models, "tasks": [task], "representations": ["states"]}
    (folder / "own.yaml").write_text(json.dumps(space | {"seeds": 2, "precision": "fp32"} | keys))
    return plan_of(folder / "own.yaml", folder)


@pytest.fixture(scope="module")
def answer(checkpoint, tmp_path_factory):
    return asked(checkpoint("llama"), saved(tmp_path_factory.mktemp("question"), rows()))


def test_a_question_tests_every_example_of_a_rare_class_by_macro_f1(answer):
    [task] = answer.tasks.values()
    assert (task.metric, task.folds, task.test_labels().count("rude")) == ("macro_f1", 5, 15)
    assert all(own.outcome.probe.balanced for own in answer.probes)


def test_a_question_probes_each_layer_once_under_both_poolings(answer):
    [probe] = answer.best_probes
    layers = [*(f"layer-{n}" for n in range(probe.leader.model.layers)), "states"]
    names = {own.at.representation for own in answer.probes if not own.is_baseline}
    assert names == {"embeddings", *layers, *(f"{name}:last" for name in layers)}


def test_the_answer_leads_with_the_best_probe_beside_the_words_and_the_majority(answer):
    [row] = frames.best(answer).to_dict("records")
    assert row["low"] < row["mean"] <= row["high"]
    assert row["words"] > 80 > 50 > row["majority"]
    assert row["over_words"] == pytest.approx(row["mean"] - row["words"])
    assert row["over_words_low"] < row["over_words"] < row["over_words_high"]
    for figure in ("mean", "low", "high", "words"):
        assert f"{row[figure]:.1f}" in findings(answer)[0]


def test_all_cells_share_their_folds_and_each_seed_draws_others(answer):
    draws = {tuple(tuple(run.folds()) for run in own.scored) for own in answer.probes}
    [by_seed], [task] = draws, answer.tasks.values()
    assert len(set(by_seed)) == 3
    for folds in by_seed:
        table = pd.DataFrame({"fold": folds, "dialog": task.test_dialogs()})
        assert table.groupby("dialog").fold.nunique().tolist() == [1] * 40
        assert table.fold[np.equal(task.test_labels(), "rude")].value_counts().tolist() == [3] * 5


def test_a_shuffled_file_gives_the_same_table(answer, checkpoint, tmp_path):
    again = asked(checkpoint("llama"), saved(tmp_path, random.Random(1).sample([*rows()], 120)))
    for table in (frames.summary, frames.best, frames.comparisons):
        pd.testing.assert_frame_equal(table(again), table(answer))


def test_every_method_is_cross_validated(checkpoint, tmp_path):
    methods = ["linear", "linear-adam", "mlp", "msp", "prompt"]
    keys = {"search": {"learning_rate": 1e-2, "dropout": 0.1}, "probe": {"max_epochs": 2}}
    plan = written(tmp_path, checkpoint("bart"), {"folds": 3}, methods=methods, seeds=1, **keys)
    runs = {own.at.method: own.scored for own in Analysis(collect(finish(plan))).probes}
    assert set(runs) == set(methods)
    for [run] in runs.values():
        assert (len(run.predictions()), len(run.by_fold), set(run.folds())) == (120, 3, {0, 1, 2})


@pytest.mark.parametrize(
    ("keys", "reason"),
    [({"methods": ["mlp", "msp"]}, "as large as the decoder"), ({"mdl": True}, "`mdl` needs")],
)
def test_the_plan_says_why_a_task_keeps_one_split(checkpoint, tmp_path, keys, reason):
    sweep = collect(written(tmp_path, checkpoint("bart"), **{"methods": ["mlp"]} | keys))
    assert sweep.tasks[0].folds == 0
    assert any(reason in note for note in sweep.notes)


def test_scrambling_a_fold_changes_no_point_or_epoch_that_adam_chose_for_it(checkpoint, tmp_path):
    keys = {"search": {"learning_rate": [1e-3, 1e-1], "dropout": 0.1}, "probe": {"max_epochs": 8}}
    plan = finish(written(tmp_path, checkpoint("bert"), methods=["mlp"], seeds=1, **keys))
    [(_, job)] = plan.cells[0].replicates
    fitting, folds = Fitting([job], plan.results.store), np.arange(120) % 5
    before = cross_validation._fold_by_fold(job, folds, fitting)
    inputs, labels, held = fitting.train.inputs, fitting.train.targets, torch.tensor(folds == 2)
    fitting.train = Labelled(inputs, torch.where(held, 1 - labels, labels))
    after = cross_validation._fold_by_fold(job, folds, fitting)
    assert after.by_fold[2] == before.by_fold[2]
    assert torch.equal(after.logits[held], before.logits[held])
    assert not torch.equal(after.logits[~held], before.logits[~held])


def test_each_fold_takes_the_layer_that_was_best_on_the_other_folds():
    """Each layer is right on one fold alone, and so is never the best on that fold's others."""
    labels, folds, cells = ["a", "b"] * 30, np.arange(60) % 3, []
    for layer in range(3):
        predicted = np.where(folds == layer, labels, labels[::-1]).tolist()
        by_fold = [{"val_accuracy": 50.0 * (n != layer), "val_loss": 1} for n in range(3)]
        reads = {"predictions": predicted.copy, "folds": folds.tolist, "by_fold": by_fold}
        cells.append(
            cell(replicates=[replicate(100 / 3, **reads)], representation=f"layer-{layer}")
        )
    [probe] = Analysis(outcome(cells, tasks=[data("trec", labels, folds=3)])).best_probes
    assert (probe.scored.mean, probe.among) == (0, 3)


def test_a_dialog_that_outweighs_a_fold_leaves_no_fold_empty():
    groups = [0] * 40 + list(range(1, 13))
    folds = folds_of(["a", "b"] * 26, groups, 5, seed=0)
    assert sorted(np.bincount(folds))[-1] == 40
    assert np.bincount(folds).min() >= 2


def test_a_few_huge_features_do_not_hide_the_others(checkpoint, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=200)
    features = rng.normal(size=(200, 10)) + 4 * np.outer(labels, np.eye(10)[0])
    parts = (slice(100), slice(100, 150), slice(150, 200))
    plain, dominated = (
        sweeper.probe(*((own[part], labels[part]) for part in parts)).test_accuracy.mean()
        for own in (features, features * ([1] + [1e4] * 9))
    )
    assert dominated == plain > 90
    plan = finish(written(tmp_path, checkpoint("bert"), methods=["linear"]))
    assert all(job.standardize for _, job in plan.cells[0].replicates)


def test_a_default_search_does_not_end_at_its_edge(checkpoint, tmp_path):
    keys = {"methods": ["linear-adam"], "probe": {"max_epochs": 2}, "seeds": 1}
    plan = finish(written(tmp_path, checkpoint("bert"), {"folds": "none"}, **keys))
    [found] = collect(plan).cells
    assert max(trial.point.learning_rate for trial in found.search) > 5e-4
    for name, ladder in LADDERS.items():
        tried, won = [getattr(t.point, name) for t in found.search], getattr(found.winner, name)
        assert min(tried) < won < max(tried) or won in (ladder[0], ladder[-1])


def test_a_cell_is_not_compared_with_itself_under_another_name(checkpoint, tmp_path):
    keys = {"representations": ["layers", "states"], "perturbations": ["none", "no-history"]}
    plan = written(tmp_path, checkpoint("bert"), methods=["linear"], **keys)
    places = [own.coordinates for own in collect(plan).cells]
    layers = json.loads((checkpoint("bert") / "config.json").read_text())["num_hidden_layers"]
    assert [at.representation for at in places] == [
        *(f"layer-{n}" for n in range(layers)),
        "states",
    ]
    assert {at.perturbation for at in places} == {"none"}
