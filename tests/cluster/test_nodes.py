"""The real command on several Ray nodes. They are processes of one machine; see also ray_up.py."""

import json
import os
import shutil
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import pytest
import s3
from api.test_own_probe import OWN, SOURCE
from command import SWEEP, jobs, start, sweep
from inline import collect, finish, plan_of
from spaces import MODEL, space, task_file

from sweeper.report.analysis import Analysis
from sweeper.report.tables.csv_files import write_tables
from sweeper.results import folder

# Isolated, so that a test's nodes end with it and reach nothing else.
pytestmark = [pytest.mark.isolated, pytest.mark.slow]

ADDRESS = "127.0.0.1:6379"
RAY = [Path(sys.executable).with_name("ray"), "start", "--object-store-memory=100000000"]


def start_head(home, monkeypatch, worker_kind=None):
    """As `ray up` leaves it. With that file in its home, Ray also asks no metadata address."""
    kinds = {"head": {"resources": {"CPU": 0}}}
    kinds |= {"worker": {"resources": worker_kind, "max_workers": 1}} if worker_kind else {}
    launched = {"max_workers": 1, "head_node_type": "head", "available_node_types": kinds}
    (home / "ray_bootstrap_config.yaml").write_text(json.dumps(launched))
    settings = {
        "HOME": home,
        "RAY_USAGE_STATS_ENABLED": 0,
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
    }
    settings["RAY_worker_niceness"] = 0  # as cluster/setup.sh has it
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    subprocess.run(["mount", "-t", "tmpfs", "none", "/dev/shm"], check=True)
    monkeypatch.setenv("RAY_TMPDIR", "/dev/shm")  # where no other test's Ray is found
    subprocess.run([RAY[0], "get-auth-token", "--generate"], check=True, capture_output=True)
    subprocess.run([*RAY, "--head", "--num-cpus=0", "--include-dashboard=false"], check=True)


def add_worker(*flags, hiding):
    """In a mount namespace where the folder `hiding` is empty."""
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && "$@"', hiding]
    cache = {"XDG_CACHE_HOME": str(hiding / "cache")}
    subprocess.run([*hide, *RAY, "--address", ADDRESS, *flags], check=True, env=os.environ | cache)


def test_a_cluster_scales_from_zero_and_gets_all_that_it_needs_from_s3(
    tmp_path, monkeypatch, checkpoint
):
    own = tmp_path / "only on the head"
    shutil.copytree(checkpoint("bart"), own / "model")
    tasks = [{"name": "mine", "file": str(task_file(own / "mine.csv"))}]
    model = {"name": "mine", "path": "model", "finetune": MODEL["finetune"]}
    (own / "probes.py").write_text(SOURCE)
    file = space(own, models=[model], tasks=tasks, methods=["mlp", OWN], precision="auto")
    write_tables(Analysis(collect(finish(plan_of(file, own / "alone")))), own / "alone")

    with s3.bucket() as bucket:
        start_head(tmp_path, monkeypatch, {"CPU": 1})
        monkeypatch.setenv("SWEEPER_STORAGE", f"{bucket}/store")
        run = start("--space", file, cwd=own)
        assert "Waiting for a worker" in run.stdout.readline(), run.communicate()
        add_worker("--num-cpus=1", hiding=own)
        output, errors = run.communicate(timeout=600)
        assert run.returncode == 0, output + errors
        assert not (own / "runs/store").exists()
        results = own / "runs/small/results.csv"
        assert results.read_text() == (own / "alone/results.csv").read_text()
        sweep("clean", cwd=own)
        assert jobs(sweep("--space", file, cwd=own).stdout)[0] == 0


def test_a_cluster_that_cannot_do_the_work_is_refused_before_training(tmp_path, monkeypatch):
    own = tmp_path / "only on the head"
    file = space(own)
    start_head(tmp_path, monkeypatch)
    add_worker("--num-cpus=1", hiding=own)
    no_gpu = sweep("--space", file, "--set", "resources.finetune.gpus=1", cwd=own, expect=2)
    unseen = sweep("--space", file, cwd=own, expect=2)
    assert "1 GPU, which no machine here can ever give" in no_gpu.stderr
    assert f"cannot see the store {own / 'runs/store'}" in unseen.stderr
    add_worker("--num-cpus=1", "--num-gpus=1", hiding=own)  # a GPU to Ray, though not to torch
    false_gpu = sweep("--space", file, cwd=own, expect=2)
    assert "A job was given a GPU on localhost" in false_gpu.stderr
    assert not (own / "runs/store/finetune").exists()

    doctor = sweep("doctor", "--address", "auto", cwd=own, expect=1).stdout
    assert doctor.count("A node with") == 2
    assert "Everything agrees" in doctor
    assert "A job was given a GPU on localhost" in doctor


def test_a_full_disk_stops_the_sweep_at_its_first_job(tmp_path, checkpoint):
    models = [{"name": f"m{n}", "path": str(checkpoint("bert")), "separator": n} for n in "abc"]
    file = space(tmp_path, models=models, corpus=None)
    (full := tmp_path / "runs/store/encode").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "none", full], check=True)
    done = sweep("--space", file, "--workers", 1, cwd=tmp_path, expect=1)
    assert f"The disk of {full.parent} on localhost is full" in done.stdout
    assert jobs(done.stdout) == (0, 0, 1)


def test_two_workers_train_the_model_that_one_trains(tmp_path):
    # 21 dialogs in batches of 7 responses: the shares are uneven.
    training = {"epochs": 2, "batch_size": 7, "search": {"learning_rate": 3e-3, "dropout": 0}}
    models = [
        MODEL | {"name": f"on-{n}", "finetune": training | {"data_parallel": n}} for n in (1, 2)
    ]
    file = space(tmp_path, models=models, corpus={"name": "synthetic", "limit": 21})
    watched = [sys.executable, Path(__file__).parents[1] / "scenarios/lan.py", "network.json"]
    subprocess.run([*watched, *SWEEP, "--space", file, "--workers", "2"], cwd=tmp_path, check=True)
    seen = json.loads((tmp_path / "network.json").read_text())
    assert (seen["instruments_work"], seen["packets"]) == (True, 0)
    assert all(ip_address(at.removeprefix("::ffff:")).is_loopback for at in seen["listening"])
    models = folder.opened(tmp_path / "runs")[0].outcome.models
    assert len({model.chosen for model in models}) == 2
    one, two = (model.training[0].curve for model in models)
    assert one[1]["val_loss"] < one[0]["val_loss"]
    assert two == [pytest.approx(epoch, rel=1e-5) for epoch in one]
    one, two = (model.fit.perplexity for model in models)
    assert two == pytest.approx(one, rel=1e-4)
