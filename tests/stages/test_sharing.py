"""What tasks with the same texts share, and how workers share an encoding."""

import csv
import random

import pytest
import torch
from inline import finish, plan_of
from spaces import space, table, task_file

from sweeper.plan.forecast import Forecast
from sweeper.run import dispatch
from sweeper.run.resources import Machine, Placement
from trainables import worker
from trainables.data.records import SPLITS
from trainables.jobs import Encode, Probe
from trainables.stages import encode
from trainables.store import texts
from trainables.store.features import Encoded


@pytest.fixture
def read(monkeypatch):
    """Each dialog that reaches a model."""
    seen, real = [], encode.sources_of
    monkeypatch.setattr(encode, "sources_of", lambda *given: seen.extend(given[1]) or real(*given))
    return seen


def swept(folder, file, model):
    keys = {"methods": [{"name": "mlp", "probe": {"standardize": False}}, "linear", "msp"]}
    keys |= {"models": [{"name": "m", "path": str(model)}], "corpus": None, "seeds": 1}
    keys |= {"tasks": [{"name": "t", "file": str(file)}], "representations": "states"}
    return finish(plan_of(space(folder, **keys, probe={"max_epochs": 1}), folder / "out"))


def test_the_same_texts_in_another_order_with_other_labels_and_splits_are_not_read_again(
    checkpoint, read, tmp_path, monkeypatch
):
    monkeypatch.setattr(texts, "FEWEST_CHARACTERS", 500)
    model, draw = checkpoint("dialogpt"), random.Random(0)
    first = swept(tmp_path, task_file(tmp_path / "a.csv"), model)
    assert len(first.cells[0].task.chunks) > 2
    assert len(read) == len(set(read)) == 100

    said = [row["text"] for row in csv.DictReader((tmp_path / "a.csv").read_text().splitlines())]
    rows = [(text, draw.choice("pqr"), draw.choice(SPLITS)) for text in draw.sample(said, 100)]
    with (other := tmp_path / "b.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label", "split"), *rows])
    shared = swept(tmp_path, other, model)
    assert len(read) == 100
    assert table(shared).equals(table(swept(tmp_path / "new", other, model)))


def test_a_new_test_split_repeats_no_search(checkpoint, tmp_path):
    model, changed = checkpoint("dialogpt"), tmp_path / "b.csv"
    swept(tmp_path, task_file(tmp_path / "a.csv"), model)
    changed.write_text((tmp_path / "a.csv").read_text().replace("it test", "that test"))
    shared = swept(tmp_path, changed, model)
    ran = [job for key, job in shared.finished_jobs().items() if key in shared.results.fresh]
    assert [job.tested for job in ran if isinstance(job, Probe)] == [True] * 3
    assert table(shared).equals(table(swept(tmp_path / "new", changed, model)))


def dispatched(folder, model, workers, tasks="synthetic-topic"):
    """Run the encodings. Returns the plan, and how many bundles were handed out at a time."""
    keys = {"methods": ["msp", "mlp"], "representations": "states", "tasks": tasks}
    keys |= {"models": [{"name": "m", "path": str(model)}], "corpus": None}
    plan = plan_of(space(folder, **keys), folder / "out", limit=100)
    placement = Placement(plan.inputs.space.resources, 1, [Machine(workers, 0, 1e12)])
    work = dispatch.Work(Forecast(plan, gpu=False).wanted, plan.results)
    dispatcher, rounds = dispatch.Dispatcher(work, placement, workers), []
    while isinstance((bundles := list(iter(dispatcher.next, None)))[0].jobs[0], Encode):
        rounds.append(len(bundles))
        for bundle in bundles:
            worker.run(bundle)
            dispatcher.ended(bundle, {"error": ""})
    return plan, rounds


@pytest.mark.parametrize("family", ["dialogpt", "bart"])
def test_idle_workers_share_a_long_encoding_and_change_no_feature(
    checkpoint, tmp_path, monkeypatch, family
):
    monkeypatch.setattr(texts, "FEWEST_CHARACTERS", 5000)
    alone, rounds = dispatched(tmp_path / "a", checkpoint(family), 3)
    assert rounds == [1]
    monkeypatch.setattr(dispatch, "SECONDS_WORTH_A_WORKER", 1e-9)
    shared, rounds = dispatched(tmp_path / "b", checkpoint(family), 3)
    assert rounds == [3]
    for cell in alone.cells:
        ours, theirs = (
            Encoded.of(plan.results.store, cell.features()[0], cell.task.texts, "train")
            for plan in (alone, shared)
        )
        assert torch.equal(ours.vectors(), theirs.vectors())


def test_the_same_texts_are_not_encoded_side_by_side(checkpoint, tmp_path, read):
    files = task_file(tmp_path / "a.csv"), task_file(tmp_path / "b.csv", labels=("p", "q"))
    tasks = [{"name": file.stem, "file": str(file)} for file in files]
    _, rounds = dispatched(tmp_path, checkpoint("dialogpt"), 2, tasks)
    assert (rounds, len(read)) == ([1], 100)
