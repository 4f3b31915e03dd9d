"""Whole plans with real training, run in this process."""

import json
import math
import shutil
import subprocess
import sys
import zipfile
from collections import Counter

import pytest
import tiny
import torch
import transformers
from inline import collect, finish, plan_of
from probing import represent
from spaces import MODEL, space, table, task_file

from sweeper.display import plan_text
from sweeper.plan.forecast import Forecast, stage_of
from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from trainables import worker
from trainables.data.records import dialog_of, turns_of
from trainables.models.text.tokens import tokenize
from trainables.probes.methods import METHODS
from trainables.stages.fitting import Fitting
from trainables.store import checkpoints, examples
from trainables.training.learner import Learner

PROBES = [name for name, method in METHODS.items() if not method.is_baseline]


def swept(folder, *overrides, out="out", **changes):
    return finish(plan_of(space(folder, **changes), folder / out, overrides, data=folder / "data"))


def ran(plan):
    return Counter(
        stage_of(job) for key, job in plan.finished_jobs().items() if key in plan.results.fresh
    )


@pytest.mark.parametrize("family", tiny.ALL)
def test_every_family_goes_through_every_method(tmp_path, checkpoint, family):
    generates = family in tiny.GENERATORS
    finetune = {"epochs": 1, "search": {"learning_rate": 1e-3}} if generates else None
    plan = swept(
        tmp_path,
        "search.learning_rate=1e-2",
        models=[{"name": "m", "path": str(checkpoint(family)), "finetune": finetune}],
        corpus={"name": "synthetic", "limit": 6},
        tasks=[{"name": "synthetic-topic", "limit": 12}],
        methods=PROBES,
        representations=["states"],
        probe={"max_epochs": 1},
        seeds=1,
    )
    results = table(plan)
    expected = PROBES if family in tiny.TRANSFORMERS else ["linear", "linear-adam", "mlp"]
    assert set(results.method) == set(expected) - {"zero-shot"} | (
        {"zero-shot"} if generates else set()
    )
    assert results.test_accuracy.between(0, 100).all()
    assert (results.perplexity > 1).all() == generates
    if generates:  # and transformers loads it as an ordinary folder
        folder = plan.results.store.folder(plan.subjects[0].models[0].key)
        config = transformers.AutoConfig.from_pretrained(folder)
        assert (
            config.model_type
            == transformers.AutoConfig.from_pretrained(checkpoint(family)).model_type
        )


def test_a_finished_space_runs_nothing_and_the_forecast_counted_its_jobs(tmp_path):
    changes = {"methods": ["mlp", "msp"], "representations": ["embeddings", "states"]}
    plan = plan_of(space(tmp_path, **changes), tmp_path / "out")
    plan.advance()
    tallies = Forecast(plan, gpu=False).tallies()
    expected = {stage: tally.left for stage, tally in tallies.items() if tally.left}
    assert expected == {"fine-tune": 1, "score": 1, "encode": 4, "search": 8, "replicate": 8}
    assert ran(finish(plan)) == expected
    assert not plan_of(space(tmp_path, **changes), tmp_path / "out").advance()


def test_the_table_does_not_depend_on_the_order_or_company_of_jobs(tmp_path):
    file = space(tmp_path, methods=["mlp", "msp"], representations=["embeddings", "states"])
    usual = finish(plan_of(file, tmp_path / "a"))
    singly = finish(plan_of(file, tmp_path / "b"), lambda jobs: jobs[-1:])
    assert table(usual).equals(table(singly))


def test_a_wider_search_runs_only_what_is_new(tmp_path):
    def with_rates(*rates):
        task = {"name": "t", "file": str(task_file(tmp_path / "t.csv"))}
        overrides = f"search.learning_rate={list(rates)}", "probe.max_epochs=20"
        # Enough dialogs for the vocabulary to hold the task's verbs.
        return swept(tmp_path, *overrides, "corpus.limit=200", tasks=[task])

    with_rates(1e-4)
    loser = with_rates(1e-9, 1e-4)
    assert ran(loser) == {"search": 1}
    winner = with_rates(1e-9, 1e-4, 1e-2)
    assert winner.cells[0].study.winner.learning_rate == 1e-2
    assert table(winner).val_accuracy.min() >= 75
    assert ran(winner) == {"search": 1, "replicate": 2}


def test_spaces_share_their_models_whatever_they_call_them(tmp_path):
    swept(tmp_path)
    assert ran(swept(tmp_path, name="other", models=[MODEL | {"name": "renamed"}])) == {}


def test_test_labels_change_no_choice(tmp_path):
    def choices(name, scramble_test):
        file = task_file(tmp_path / f"{name}.csv", scramble_test=scramble_test)
        plan = swept(
            tmp_path,
            "search.dropout=[0.1, 0.5]",
            out=name,
            tasks=[{"name": "t", "file": str(file)}],
            methods=["mlp", "msp"],
        )
        cells = collect(plan).cells
        runs = [run for cell in cells for run in (*cell.search, *cell.replicates)]
        return [(run.point, run.best_epoch, run.curve) for run in runs], table(plan).test_accuracy

    (true, scores), (scrambled, other_scores) = choices("a", False), choices("b", True)
    assert true == scrambled
    assert (scores + other_scores == 100).all()  # every label was flipped


def test_a_search_runs_without_the_test_split(tmp_path):
    plan = plan_of(space(tmp_path, methods=["mlp", "msp"]), tmp_path / "out")
    store, searched = plan.results.store, 0
    while jobs := [job for job, _ in plan.wanted() if stage_of(job) != "replicate"]:
        if all(stage_of(job) == "search" for job in jobs):
            store.remove(plan.cells[0].task.data.test)
            searched = len(jobs)
        for job in jobs:
            worker.run(worker.Bundle((job,), store.uri))
        plan.results.ran(jobs, "")
    assert searched == 4
    assert all(cell.study.winner for cell in plan.cells)


def test_replicates_use_other_seeds_than_the_search(tmp_path):
    [cell] = collect(swept(tmp_path, seeds=5)).cells
    assert len({run.seed for run in cell.replicates} - {run.seed for run in cell.search}) == 5
    assert len({run.val_loss for run in cell.replicates}) == 5
    assert {run.point for run in cell.replicates} == {cell.winner}


def test_a_loss_that_turns_nan_marks_its_trial_and_no_more(tmp_path):
    rates = "search.learning_rate=[1e-2, 1e30]"
    plan = swept(tmp_path, rates, f"models.tiny.finetune.{rates}", methods=["mlp", "msp"])
    outcome = collect(plan)
    for runs in (outcome.models[0].training, *(cell.search for cell in outcome.cells)):
        assert [(run.point.learning_rate, run.diverged) for run in runs] == [
            (1e-2, False),
            (1e30, True),
        ]
    assert frames.summary(Analysis(outcome))["mean"].notna().all()


def test_a_diverged_replicate_leaves_its_cell_incomplete_and_is_in_no_mean(tmp_path):
    plan = swept(tmp_path)
    (_, first), (_, second) = plan.cells[0].replicates
    plan.results.store.put(first.key, {"diverged": True, "curve": [], "seconds": 0})
    [row] = frames.summary(Analysis(collect(swept(tmp_path)))).to_dict("records")
    assert (row["state"], row["n"]) == ("failed", 1)
    assert row["mean"] == pytest.approx(plan.results[second]["test_accuracy"])


def test_an_fp32_job_after_a_bf16_job_equals_one_in_a_new_process(tmp_path):
    settings = {"methods": ["msp"], "seeds": 1, "search": {"learning_rate": 1e-2, "dropout": 0.1}}
    low = table(swept(tmp_path, out="low", **settings | {"precision": "bf16"}))
    after = table(swept(tmp_path, out="after", **settings))
    script = (
        "import sys, pathlib, inline; "
        "inline.finish(inline.plan_of(sys.argv[1], pathlib.Path(sys.argv[2])))"
    )
    path = f"import sys; sys.path = {sys.path!r}; "
    subprocess.run(
        [sys.executable, "-c", path + script, tmp_path / "small.yaml", tmp_path / "new"], check=True
    )
    new = swept(tmp_path, out="new", **settings)
    assert not new.results.fresh
    assert after.equals(table(new))
    assert after.perplexity[0] != low.perplexity[0] == pytest.approx(after.perplexity[0], rel=0.05)


def test_an_edited_task_file_or_checkpoint_runs_again_and_a_resaved_one_does_not(tmp_path):
    file, folder = task_file(tmp_path / "t.csv"), tiny.save("bert", tmp_path / "model")
    changes = {
        "models": [{"name": "m", "path": "model"}],
        "tasks": [{"name": "t", "file": "t.csv"}],
    }
    everything = ran(swept(tmp_path, **changes))
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b",", b";"))
    assert ran(swept(tmp_path, **changes)) == {}
    file.write_bytes(file.read_bytes().replace(b"train 7", b"train 77"))
    assert ran(swept(tmp_path, **changes)) == everything
    tiny.save("bert", folder, seed=1)
    assert ran(swept(tmp_path, **changes)) == everything


def test_an_interrupted_job_goes_on_from_its_last_epoch(tmp_path, monkeypatch):
    epochs = "models.tiny.finetune.epochs=4"
    unbroken = table(swept(tmp_path, epochs, out="unbroken"))
    record, recorded = Learner.record, []

    def until_the_third(learner, epoch):
        if "val_accuracy" not in epoch:
            recorded.append(len(learner.curve) + 1)
            if recorded == [1, 2, 3]:
                raise KeyboardInterrupt
        record(learner, epoch)

    monkeypatch.setattr(checkpoints, "SECONDS_AT_RISK", 0)
    monkeypatch.setattr(Learner, "record", until_the_third)
    with pytest.raises(KeyboardInterrupt):
        swept(tmp_path, epochs)
    assert table(swept(tmp_path, epochs)).equals(unbroken)
    assert recorded == [1, 2, 3, 3, 4]
    assert not list((tmp_path / "out/store/checkpoints").rglob("*.safetensors"))


@pytest.mark.parametrize("method", ["mlp", "msp"])
def test_halvings_survivor_has_the_curve_that_it_has_in_the_full_grid(tmp_path, method):
    rates = "search.learning_rate=[1e-5, 1e-3, 1e-2]"
    changes = {"methods": [method], "probe": {"max_epochs": 6, "patience": 6}}
    [full] = collect(swept(tmp_path, rates, out="full", **changes)).cells
    [halved] = collect(swept(tmp_path, rates, "search.prune=halving", **changes)).cells
    assert sorted(len(run.curve) for run in halved.search) == [2, 2, 6]
    assert not list((tmp_path / "out/store/checkpoints").rglob("*.safetensors"))
    for ours, theirs in zip(halved.search, full.search, strict=True):
        for epoch, same in zip(ours.curve, theirs.curve, strict=False):
            assert epoch == pytest.approx(same, rel=1e-5)


def test_model_seeds_and_shuffling_give_models_of_their_own(tmp_path):
    plan = swept(tmp_path, "models.tiny.finetune.seeds=2", "finetune.order=[ordered, shuffled]")
    results = table(plan)
    assert len(results) == 8
    assert results.groupby(["dialog_training", "model_seed"]).perplexity.first().nunique() == 4
    assert set(frames.correlations(Analysis(collect(plan))).n) == {
        2
    }  # a model's seeds are one point


def test_the_score_is_reported_with_and_without_dialogs_seen_in_training(tmp_path, checkpoint):
    old, new, other = ["Hi", "OK"], ["Hi", "é"], ["a", "b"]
    parts = [
        ("train", old),
        ("validation", old),
        ("validation", other),
        ("test", old),
        ("test", new),
    ]
    lines = [json.dumps({"split": split, "turns": turns}) for split, turns in parts]
    (tmp_path / "c.jsonl").write_text("\n".join(lines))
    model = {"name": "m", "path": str(checkpoint("dialogpt")), "separator": "{eos}"}
    plan = swept(tmp_path, models=[model], corpus={"name": "c", "file": "c.jsonl"})
    validation = plan.inputs.data(plan.inputs.scoring_corpus(plan.subjects[0].spec)).data.validation
    assert list(examples.dialogs(plan.results.store, validation)) == [dialog_of(other)]

    tokenizer = transformers.AutoTokenizer.from_pretrained(model["path"])
    network = transformers.AutoModelForCausalLM.from_pretrained(model["path"])

    def nats(turns):
        ids = torch.tensor([tokenizer.encode("<|endoftext|>".join([*turns, ""]))])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < 2, -100)
        return network(ids, labels=labels).loss.item() * (ids.shape[1] - 2)

    fit, total = collect(plan).models[0].fit, nats(old) + nats(new)
    assert fit.perplexity == pytest.approx(math.exp(total / 5), rel=1e-4)
    assert fit.perplexity_unseen == pytest.approx(math.exp(nats(new) / 3), rel=1e-4)
    assert fit.bits_per_byte == pytest.approx(total / math.log(2) / 4, rel=1e-4)
    assert (fit.unknown_share, fit.loses_case) == (0, False)


def test_pretraining_comes_first_and_both_orders_share_it(tmp_path):
    lines = [json.dumps({"turns": [f"lobsters live {n}", "lobsters are blue"]}) for n in range(30)]
    (tmp_path / "text.jsonl").write_text("\n".join(lines))
    pretrain = MODEL["finetune"] | {"corpus": {"name": "text", "file": "text.jsonl"}, "warmup": 2}
    plan = swept(
        tmp_path, "finetune.order=[ordered, shuffled]", models=[MODEL | {"pretrain": pretrain}]
    )
    assert ran(plan)["fine-tune"] == 3
    assert {model.group for model in collect(plan).models} == {"pretrained"}
    folder = plan.results.store.folder(plan.subjects[0].models[0].key)
    assert {"lobsters", "chef"} <= transformers.AutoTokenizer.from_pretrained(
        folder
    ).get_vocab().keys()


def test_the_baselines(tmp_path):
    (tmp_path / "data/glove").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "data/glove/glove.6B.zip", "w") as archive:
        vectors = {"book": 5, "cancel": -5, "please": 0}
        archive.writestr(
            "glove.6B.50d.txt", "".join(f"{w}{f' {x}' * 50}\n" for w, x in vectors.items())
        )
    plan = swept(
        tmp_path,
        models=["majority", {"name": "glove-mini", "vectors": "glove.6B.50d"}],
        corpus="synthetic",
        tasks=[{"name": "t", "file": str(task_file(tmp_path / "t.csv"))}],
    )
    scores = table(plan).groupby("model").test_accuracy.agg(list)
    assert scores["majority"] == [50]
    assert min(scores["glove-mini"]) >= 80
    said = "\n".join(plan_text.lines(plan, {}, 1, gpu=False))
    assert "glove.6B.50d is not the publisher's" in said


@pytest.mark.parametrize("family", ["rnn", "rnn-attn", "transformer"])
@pytest.mark.parametrize("is_raw", [False, True])
def test_vectors_are_standardized_by_the_training_split_unless_that_is_turned_off(
    tmp_path, checkpoint, load, family, is_raw
):
    plan = swept(
        tmp_path,
        *["probe.standardize=false"] * is_raw,
        models=[{"name": "m", "path": str(checkpoint(family))}],
        corpus=None,
        representations=["embeddings", "states", "combined"],
    )
    store, model = plan.results.store, load(family)
    model.network.eval()

    def raw(key, name):
        dialogs = list(tokenize(model.tokenizer, map(turns_of, examples.dialogs(store, key))))
        sources = [model.layout.source(turns) for turns in dialogs]
        with torch.no_grad():
            history = any(len(turns) > 1 for turns in dialogs)
            return represent(model, sources, [name], has_history=history)[name].pooled

    for cell in plan.cells:
        job, name = cell.replicates[0][1], cell.at.representation
        train, expected = raw(job.train, name), raw(job.test, name)
        if not is_raw:
            expected = (expected - train.mean(0)) / (train.var(0, correction=0) + 1e-5).sqrt()
        stored = Fitting([job], store).test.inputs.features
        torch.testing.assert_close(stored, expected, atol=1e-3, rtol=1e-3)


def test_perturbations_change_what_they_should(tmp_path):
    plan = swept(
        tmp_path,
        representations=["embeddings", "layer-0"],
        perturbations=["none", "shuffled-words", "random-embeddings"],
    )
    loss = {cell.coordinates[-2:]: cell.search[0].val_loss for cell in collect(plan).cells}
    assert loss["embeddings", "shuffled-words"] == pytest.approx(
        loss["embeddings", "none"], rel=1e-5
    )
    assert loss["layer-0", "shuffled-words"] != pytest.approx(loss["layer-0", "none"], rel=1e-5)
    assert loss["embeddings", "random-embeddings"] != pytest.approx(
        loss["embeddings", "none"], rel=1e-5
    )


def test_features_are_encoded_again_only_when_a_probe_needs_them(tmp_path):
    before = table(swept(tmp_path))
    shutil.rmtree(tmp_path / "out/store/encode")
    again = swept(tmp_path)
    assert ran(again) == {}
    assert table(again).equals(before)
    assert ran(swept(tmp_path, seeds=3)) == {"encode": 1, "replicate": 1}
