"""The demo as a user runs it, once, on a watched network."""

import ipaddress
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import namespaces
import pandas as pd
import pytest
from command import SWEEP, jobs, markers, mlflow_runs, sweep

from sweeper import tables

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("demo")]  # one fixture for all


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    network = folder / "network.json"
    watched = [*namespaces.UNSHARE, sys.executable, Path(__file__).with_name("lan.py"), network]
    # None of the tests' own precautions: the product has to take them itself.
    user = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("MLFLOW_", "HF_", "RAY_", "PYTEST_"))
    }
    user.pop("CI", None)  # MLflow keeps quiet where it sees this
    done = subprocess.run(
        [*(watched if namespaces.available() else []), *SWEEP, "--space", "demo"],
        cwd=folder,
        env=user | {"MLFLOW_RUN_ID": "0" * 32},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return SimpleNamespace(
        out=folder / "runs", network=network, stdout=done.stdout, stderr=done.stderr
    )


def test_it_listens_on_loopback_and_contacts_nobody(demo):
    if not demo.network.exists() and not os.environ.get("CI"):
        pytest.skip("needs Linux network namespaces, `unshare` and `ip`")
    seen = json.loads(demo.network.read_text())
    assert seen["instruments_work"]
    assert seen["packets"] == 0
    assert seen["listening"]
    for address in seen["listening"]:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def test_it_prints_the_plan_the_table_and_where_to_look(demo):
    run, reused, failed = jobs(demo.stdout)
    assert (reused, failed) == (0, 0)
    assert f"28 cells, {run} jobs" in demo.stdout
    for part in ("synthetic", "msp states", "±", "demo/report.html", "sweep.py ui", "replicate"):
        assert part in demo.stdout
    assert demo.stderr == ""
    assert "Ray instance" not in demo.stdout
    log = (demo.out / "demo/sweep.log").read_text()
    assert "Ray instance" in log
    assert "WARNING" not in log


def test_the_table_means_something(demo):
    summary = pd.read_csv(demo.out / "demo/summary.csv")
    assert set(summary.n) == {5}
    assert set(summary.method) == {"mlp", "prompt", "msp"}
    best = summary.groupby("task")["mean"].max()
    assert best.between(70, 95).all()  # chance is 25
    assert summary["mean"].std() > 10
    fit = (
        pd.read_csv(demo.out / "demo/results.csv").groupby(["dialog_training", "model"]).perplexity
    )
    assert (fit.first()["ordered"] < fit.first()["shuffled"]).all()
    correlations = pd.read_csv(demo.out / "demo/correlations.csv")
    assert correlations.query("method == 'mlp' and group == 'all'").pearson_r.notna().all()


def test_each_cell_has_its_search_and_five_replicates_in_mlflow(demo):
    _, runs = mlflow_runs(demo.out, "demo")
    children = Counter(
        (run.data.tags.get("mlflow.parentRunId"), run.data.tags["role"]) for run in runs
    )
    summary = tables.summary("demo", out=demo.out).set_index(
        axes := ["model", "dialog_training", "task", "method", "representation", "perturbation"]
    )
    for run in (run for run in runs if run.data.tags["role"] == "cell"):
        assert (children[run.info.run_id, "replicate"], children[run.info.run_id, "search"]) == (
            5,
            2,
        )
        row = summary.loc[tuple(run.data.params[axis] for axis in axes)]
        for metric in ("mean", "sd", "perplexity"):
            assert run.data.metrics[metric] == pytest.approx(row[metric])
    assert [children[None, role] for role in ("cell", "finetune", "summary")] == [28, 8, 1]
    assert {run.info.status for run in runs} == {"FINISHED"}


def test_running_it_again_trains_nothing_and_starts_no_ray(demo):
    before = markers(demo.out), (demo.out / "demo/results.csv").read_bytes()
    again = sweep("--space", "demo", "--out", demo.out)
    assert jobs(again.stdout) == (0, jobs(demo.stdout)[0], 0)
    assert (markers(demo.out), (demo.out / "demo/results.csv").read_bytes()) == before
    assert (demo.out / "demo/sweep.log").read_text().count("Ray instance") == 1
