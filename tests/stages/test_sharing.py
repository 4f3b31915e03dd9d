"""What tasks with the same texts share, and how workers share an encoding."""

import numpy as np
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
from trainables.models.budgets import TOKENS_AT_ONCE
from trainables.stages import encode
from trainables.store import features


@pytest.fixture
def passes(monkeypatch):
    """The split of each pass of an encoder."""
    seen, write = [], encode.write
    monkeypatch.setattr(encode, "write", lambda *given: (seen.append(given[3]), write(*given)))
    return seen


def swept(folder, file, model):
    keys = {"methods": ["mlp", {"name": "linear", "probe": {"standardize": True}}, "msp"]}
    keys |= {"models": [{"name": "m", "path": str(model)}], "corpus": None, "seeds": 1}
    keys |= {"tasks": [{"name": "t", "file": str(file)}], "representations": "states"}
    return finish(plan_of(space(folder, **keys, probe={"max_epochs": 1}), folder / "out"))


def files(plan):
    folders = (plan.results.store.folder(cell.features(0).key) for cell in plan.cells)
    return [np.load(file) for folder in folders for file in sorted(folder.glob("*.npy"))]


def test_only_new_texts_are_encoded_and_a_new_test_split_repeats_no_search(
    checkpoint, passes, tmp_path
):
    model = checkpoint("dialogpt")
    swept(tmp_path, task_file(tmp_path / "a.csv"), model)
    assert passes == ["train", "validation", "test"]
    swept(tmp_path, task_file(tmp_path / "b.csv", labels=("p", "q")), model)
    assert passes[3:] == []

    changed = tmp_path / "c.csv"
    changed.write_text((tmp_path / "a.csv").read_text().replace("it test", "that test"))
    shared = swept(tmp_path, changed, model)
    assert passes[3:] == ["test"]
    ran = [job for key, job in shared.finished_jobs().items() if key in shared.results.fresh]
    assert [job.tested for job in ran if isinstance(job, Probe)] == [True] * 3
    alone = swept(tmp_path / "new", changed, model)
    assert table(shared).equals(table(alone))
    assert len(files(alone)) == 13
    for ours, theirs in zip(files(shared), files(alone), strict=True):
        assert np.array_equal(ours, theirs)


def test_another_training_split_standardizes_the_others_anew(checkpoint, tmp_path):
    model, changed = checkpoint("dialogpt"), tmp_path / "b.csv"
    swept(tmp_path, task_file(tmp_path / "a.csv"), model)
    changed.write_text((tmp_path / "a.csv").read_text().replace("it train", "that train"))
    both = (files(swept(folder, changed, model)) for folder in (tmp_path, tmp_path / "new"))
    assert all(map(np.array_equal, *both))


def dispatcher(folder, model, workers, tasks="synthetic-topic", **keys):
    keys = {"methods": ["msp", {"name": "mlp", "probe": {"standardize": True}}]} | keys
    keys |= {"models": [{"name": "m", "path": str(model)}], "corpus": None, "tasks": tasks}
    plan = plan_of(space(folder, **keys, representations="states"), folder / "out", limit=40)
    placement = Placement(plan.inputs.space, [Machine(workers, 0, 1e12)])
    return dispatch.Dispatcher(plan, Forecast(plan, gpu=False), placement, workers)


def encoded(dispatcher, lost=()):
    """Returns how many bundles were handed out at a time. The shares in `lost` fail."""
    rounds = []
    while isinstance((bundles := list(iter(dispatcher.next, None)))[0].jobs[0], Encode):
        rounds.append(len(bundles))
        for bundle in bundles:
            if bundle.share not in lost:
                worker.run(bundle)
            dispatcher.ended(bundle, {"error": "lost" * (bundle.share in lost)})
    return rounds


def what_probes_read(plan):
    for cell in plan.cells:
        job = cell.features(0)
        yield torch.tensor(plan.results[job]["truncated"])
        for split in SPLITS:
            inputs = features.read(plan.results.store.folder(job.key), split, torch.device("cpu"))
            yield from (
                [inputs.features] if job.pooled else inputs.batch(np.arange(len(inputs.spans)))
            )


@pytest.mark.parametrize("family", ["dialogpt", "bart"])
@pytest.mark.parametrize(("tokens", "lost"), [(300, ()), (300, (1,)), (10**6, ())])
def test_idle_workers_share_a_long_encoding_and_change_no_feature(
    checkpoint, tmp_path, monkeypatch, passes, family, tokens, lost
):
    monkeypatch.setitem(TOKENS_AT_ONCE, "cpu", tokens)  # the larger leaves two shares empty
    alone, shared = (dispatcher(tmp_path / name, checkpoint(family), 3) for name in "ab")
    assert encoded(alone) == [1]
    monkeypatch.setattr(dispatch, "SECONDS_IN_A_SHARE", 1e-9)
    passes.clear()
    assert encoded(shared, lost) == [3, 1]
    assert len(passes) == (9 if tokens == 300 else 3)
    pairs = zip(what_probes_read(alone.plan), what_probes_read(shared.plan), strict=True)
    assert all(torch.equal(*pair) for pair in pairs)
    assert not list((tmp_path / "b/out/store").glob("shares/*/*"))


def test_the_same_texts_are_not_encoded_side_by_side(checkpoint, tmp_path, passes):
    files = task_file(tmp_path / "a.csv"), task_file(tmp_path / "b.csv", labels=("p", "q"))
    tasks = [{"name": file.stem, "file": str(file)} for file in files]
    both = dispatcher(tmp_path, checkpoint("dialogpt"), 2, tasks)
    [first] = iter(both.next, None)
    worker.run(first)
    both.ended(first, {"error": ""})
    worker.run(second := both.next())
    assert isinstance(second.jobs[0], Encode)
    assert passes == list(SPLITS)
