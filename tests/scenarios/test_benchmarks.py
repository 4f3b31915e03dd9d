import re
import subprocess
import sys
from pathlib import Path

import pytest
from inline import finish, plan_of
from spaces import space

from benchmarks import halving
from benchmarks.estimate import Step, makespan


@pytest.mark.slow
def test_every_benchmark_runs_at_tiny_size():
    command = [sys.executable, "-m", "benchmarks", "--tiny"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(" GB\n") == 3
    assert done.stdout.count("GB at its peak") == 4
    assert (
        len(re.findall(r"ours(, fp32)? +[\d.]+ s +[\d.]+x +(accuracy|perplexity) \d", done.stdout))
        == 6
    )


def test_the_estimate_waits_for_what_a_job_needs():
    first = Step([3, 1, 1])
    steps = [first, Step([2, 2], after=first), Step([1])]
    assert [makespan(steps, gpus) for gpus in (1, 2, 64)] == [10, 5, 5]


def test_the_replay_of_halving_is_what_halving_does(tmp_path):
    search = {"learning_rate": [1e-4, 1e-3, 1e-1], "dropout": [0, 0.2, 0.5]}
    file = space(tmp_path, search=search, probe={"max_epochs": 18, "patience": 3})
    [full] = finish(plan_of(file, tmp_path / "full")).cells
    [real] = finish(plan_of(file, tmp_path / "halved", ["search.prune=halving"])).cells
    replayed = halving._replayed(full)
    assert replayed.winner == real.study.winner
    assert halving._epochs(replayed) == halving._epochs(real.study) < halving._epochs(full.study)
