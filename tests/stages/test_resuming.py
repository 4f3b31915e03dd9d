"""Jobs that are stopped inside an epoch, against those that are left alone."""

import multiprocessing
import os
import signal

import pytest
import torch
from inline import finish, plan_of
from spaces import space

from trainables import worker
from trainables.models.budgets import STACKS_DECODERS
from trainables.store import checkpoints
from trainables.training import progress

ONE_POINT = {"learning_rate": 1e-2, "dropout": 0.3}
TRAINING = ["models.tiny.finetune.epochs=2", "models.tiny.finetune.search.dropout=0.3"]


def stored(out):
    files = (file for file in (out / "store").glob("*/*/*.safetensors"))
    return {file.relative_to(out): file.read_bytes() for file in files}


def figures(plan):
    names = ("curve", "test_accuracy", "codelength")
    jobs = plan.finished_jobs()
    return {key: [plan.results[jobs[key]].get(name) for name in names] for key in jobs}


def interrupting(monkeypatch, owner, name, every):
    """Returns the list of calls that went through."""
    real, calls, tried = getattr(owner, name), [], []

    def sometimes(*arguments, **options):
        tried.append(1)
        if len(tried) % every == 0:
            raise KeyboardInterrupt
        calls.append(1)
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, sometimes)
    return calls


def stubbornly(make_plan):
    for stops in range(60):
        try:
            return finish(make_plan()), stops
        except KeyboardInterrupt:
            pass
    pytest.fail("it gets no further")


@pytest.mark.parametrize("stacked", [False, True])
def test_trainings_and_snapshots_end_with_the_same_weights(tmp_path, monkeypatch, stacked):
    monkeypatch.setitem(STACKS_DECODERS, "cpu", stacked)
    settings = {"max_epochs": 2, "keep_weights": True}
    search = ONE_POINT | {"learning_rate": [1e-2, 1e-3]}
    file = space(tmp_path, methods=["msp"], search=search, probe=settings, seeds=1)
    overrides = [*TRAINING, *["models.tiny.finetune.snapshots=[0.5, 1.5]"] * (not stacked)]
    with monkeypatch.context() as patch:
        steps = interrupting(patch, torch.optim.Adam, "step", every=10**9)
        unbroken = finish(plan_of(file, tmp_path / "unbroken", overrides))
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda *_: True)
    again = interrupting(monkeypatch, torch.optim.Adam, "step", every=4)
    broken, stops = stubbornly(lambda: plan_of(file, tmp_path / "out", overrides))
    assert stops > 3
    assert len(steps) <= len(again) <= len(steps) + stops * (not stacked)
    assert figures(broken) == figures(unbroken)
    assert stored(tmp_path / "out") == stored(tmp_path / "unbroken") != {}
    assert not list((tmp_path / "out/store/checkpoints").rglob("*.safetensors"))


def test_a_description_length_carries_on_from_its_last_block(tmp_path, monkeypatch):
    file = space(tmp_path, search=ONE_POINT, mdl=True, seeds=1)
    unbroken = finish(plan_of(file, tmp_path / "unbroken"))
    interrupting(monkeypatch, checkpoints, "train_stack", every=3)
    broken, stops = stubbornly(lambda: plan_of(file, tmp_path / "out"))
    assert stops > 1
    assert figures(broken) == figures(unbroken)


def one_of_two(rank, job, folder):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2"}
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "LOCAL_WORLD_SIZE": "2"}
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    worker.run(worker.Bundle((job,), str(folder / "unbroken/store")))
    bundle = worker.Bundle((job,), str(folder / "out/store"))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "STEPS_BETWEEN_VOTES", 1)
        patch.setattr(checkpoints, "SECONDS_INSIDE_AN_EPOCH", 1e9 if rank == 0 else 0)
        interrupting(patch, torch.optim.Adam, "step", every=2)
        worker.run(bundle)
    torch.distributed.barrier()
    assert list((folder / "out").rglob("epoch-0-step-1.safetensors"))
    worker.run(bundle)


@pytest.mark.slow
@pytest.mark.isolated
def test_two_processes_carry_on_with_their_own_dropout(tmp_path):
    overrides = [*TRAINING, "models.tiny.finetune.batch_size=8"]
    for out in ("unbroken", "out"):
        [(job, _)] = plan_of(space(tmp_path), tmp_path / out, overrides).wanted()
    torch.multiprocessing.start_processes(one_of_two, (job, tmp_path), 2, start_method="fork")
    assert stored(tmp_path / "out") == stored(tmp_path / "unbroken") != {}


def test_a_process_that_is_killed_inside_an_epoch_ends_with_the_same_weights(tmp_path):
    overrides = [*TRAINING, "models.tiny.finetune.batch_size=2"]
    for out in ("unbroken", "out"):
        [(job, _)] = plan_of(space(tmp_path), tmp_path / out, overrides).wanted()
    bundle = worker.Bundle((job,), str(tmp_path / "out/store"))

    def doomed():
        checkpoints.Checkpoints.is_due = lambda _, steps: steps % 5 == 0
        at = "epoch 2, step 13 "
        with progress.listening(
            lambda news: at in news.text and os.kill(os.getpid(), signal.SIGKILL)
        ):
            worker.run(bundle)

    (process := multiprocessing.get_context("fork").Process(target=doomed)).start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    steps = []
    with progress.listening(lambda news: steps.append(news.text)):
        worker.run(bundle)
    assert steps[0].startswith("epoch 2, step 11 ")
    worker.run(worker.Bundle((job,), str(tmp_path / "unbroken/store")))
    assert stored(tmp_path / "out") == stored(tmp_path / "unbroken") != {}
