"""Whole cells with a pruned search, and with decoder probes in stacks."""

import numpy as np
import pytest
from inline import collect, finish, plan_of
from spaces import space

import sweeper
from sweeper.plan import pruning
from sweeper.run import ray_runtime, sweep
from sweeper.run.bundles import bundled
from sweeper.tracking.runs import runs_of
from trainables import worker
from trainables.models.budgets import STACKS_DECODERS
from trainables.probes.msp import method as msp
from trainables.store import checkpoints
from trainables.training.batches import of_every_class
from trainables.training.stacking import StackObjective

GRID = {"learning_rate": [1e-4, 1e-3, 1e-2], "dropout": [0, 0.1, 0.2]}


def pretrained(folder, model, **keys):
    models = [{"name": "m", "path": str(model)}]
    return space(folder, models=models, corpus=None, representations="states", **keys)


@pytest.fixture
def teams(monkeypatch):
    """Of each training: how many probes, whether as a stack, and on how many examples."""
    seen, train = [], checkpoints.train_resumably

    def noted(jobs, learners, objective, *rest):
        seen.append((len(jobs), isinstance(objective, StackObjective), objective.terms))
        train(jobs, learners, objective, *rest)

    monkeypatch.setattr(checkpoints, "train_resumably", noted)
    return seen


def test_a_sample_has_every_class_in_its_share():
    targets = np.repeat([0, 1, 2], [900, 99, 1])
    chosen = of_every_class(targets, 100)
    assert np.bincount(targets[chosen]).tolist() == [90, 10, 1]
    assert len(set(chosen)) == len(chosen)


@pytest.mark.parametrize("method", ["mlp", "msp"])
def test_a_large_task_is_ranked_on_a_sample(checkpoint, tmp_path, monkeypatch, teams, method):
    monkeypatch.setattr(pruning, "LARGE_TASK", 60)
    monkeypatch.setattr(pruning, "LEAST_SAMPLE", 15)
    keys = {"search": GRID | {"prune": "auto"}, "probe": {"max_epochs": 1}, "methods": method}
    plan = plan_of(pretrained(tmp_path, checkpoint("bart"), **keys), tmp_path / "out")
    counted = plan.most_jobs()
    [cell] = collect(finish(plan)).cells
    assert len(plan.finished_jobs()) == counted == 1 + 5 + 2 + 2
    examples = [count for probes, _, count in teams for _ in range(probes)]
    assert max(examples[:5]) < 25
    assert examples[5:] == [60] * 4
    assert sorted(trial.pruned for trial in cell.search) == [False] * 2 + [True] * 3
    assert cell.winner in [trial.point for trial in cell.search if not trial.pruned]
    assert sum("(pruned on 15 examples)" in run.name for run in runs_of(collect(plan))) == 3


@pytest.mark.parametrize(
    ("method", "stackable", "memory", "expected"),
    [
        ("msp", True, 1e12, [9, 2]),
        ("prompt", True, 1e12, [9, 2]),
        ("msp", True, 2.4e6, [5, 4, 2]),
        ("msp", True, 1e3, [1] * 11),
        ("msp", False, 1e12, [1] * 11),
    ],
)
def test_a_gpus_stacks_are_as_large_as_its_memory_allows(
    checkpoint, tmp_path, monkeypatch, teams, method, stackable, memory, expected
):
    monkeypatch.setitem(STACKS_DECODERS, "cpu", True)
    monkeypatch.setattr(msp, "gpu_memory", lambda: memory)
    if not stackable:
        monkeypatch.setattr(msp, "can_be_stacked", lambda *_: False)
    search = GRID | {"dropout": [0, 1e-9, 2e-9]}  # so that both ways take the same steps
    keys = {"search": search, "methods": method, "probe": {"max_epochs": 2}}
    file = pretrained(tmp_path, checkpoint("dialogpt"), **keys)
    plan = plan_of(file, tmp_path / "out")
    while bundles := bundled(((job, 1) for job, _ in plan.wanted()), on_gpu=True):
        for jobs in bundles:
            worker.run(worker.Bundle(tuple(jobs), plan.results.store.uri))
            plan.results.ran(jobs, "")
    assert [(probes, stacked) for probes, stacked, _ in teams] == [(n, n > 1) for n in expected]
    monkeypatch.setitem(STACKS_DECODERS, "cpu", False)
    alone = finish(plan_of(file, tmp_path / "alone"))
    for key, job in alone.finished_jobs().items():
        if key.startswith("probe/"):
            ours, theirs = (each.results[job]["val_loss"] for each in (plan, alone))
            assert ours == pytest.approx(theirs, rel=1e-3)


def test_only_a_small_question_does_without_ray(checkpoint, tmp_path, monkeypatch):
    def refused(*_, **__):
        raise InterruptedError

    monkeypatch.setattr(ray_runtime, "local", refused)
    asked = {"model": checkpoint("bart"), "task": "synthetic-intent", "limit": 40}
    asked |= {"set": {"probe.max_epochs": 1}}
    assert sweeper.sweep(**asked, out=tmp_path / "small").complete
    with pytest.raises(InterruptedError):
        sweeper.sweep(**asked, out=tmp_path / "workers", workers=2)
    monkeypatch.setattr(sweep, "SECONDS_WORTH_RAY", 1e-6)
    with pytest.raises(InterruptedError):
        sweeper.sweep(**asked, out=tmp_path / "large")
