import re
import subprocess
import sys
from pathlib import Path

import pytest
from inline import finish, plan_of, save
from spaces import space

from benchmarks import pruning
from benchmarks.estimate import Step, makespan
from sweeper.results.folder import opened


@pytest.mark.slow
def test_every_benchmark_runs_at_tiny_size():
    command = [sys.executable, "-m", "benchmarks", "--tiny"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(" GB\n") == 3
    assert done.stdout.count("GB at its peak") == 4
    ours = re.findall(
        r"ours +[\d.]+ s +[\d.]+x +(test accuracy|accuracy|macro_f1|perplexity) \d", done.stdout
    )
    assert len(ours) == 7
    assert done.stdout.count("GFLOP/s") == 5
    assert done.stdout.count(" calls 0 waits") == 6


def test_the_estimate_waits_for_what_a_job_needs():
    first = Step([3, 1, 1])
    steps = [first, Step([2, 2], after=first), Step([1])]
    assert [makespan(steps, gpus) for gpus in (1, 2, 64)] == [10, 5, 5]


@pytest.mark.parametrize("prune", ["auto", "halving"])
def test_pruning_a_finished_grid_is_what_a_pruned_sweep_does(tmp_path, prune):
    search = {"learning_rate": [1e-4, 1e-3, 1e-1], "dropout": [0, 0.2, 0.5]}
    file = space(tmp_path, search=search, probe={"max_epochs": 18, "patience": 3})
    save(finish(plan_of(file, tmp_path / "full")), tmp_path / "full")
    [sweep] = opened(tmp_path / "full")
    [full] = sweep.outcome.cells
    [real] = finish(plan_of(file, tmp_path / "pruned", [f"search.prune={prune}"])).cells
    found = pruning.side(full, sweep, prune)
    assert found.scores == [real.results[job]["test_accuracy"] for _, job in real.replicates]
    curves = (real.results[job]["curve"] for jobs in real.study.jobs.values() for job in jobs)
    assert found.epochs == sum(map(len, curves)) < pruning.side(full, sweep, "none").epochs
