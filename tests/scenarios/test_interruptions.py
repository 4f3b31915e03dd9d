"""One sweep that is stopped, killed and loses a worker, against one that is left alone."""

import shutil
import signal
import sqlite3

import psutil
from command import descendants, jobs, markers, mlflow_runs, start, still_running, sweep, until
from inline import finish, plan_of
from spaces import MODEL, space

from sweeper.collect import collect
from sweeper.runs import runs_of
from sweeper.summary.files import write_tables


def count_runs(out):
    try:
        with sqlite3.connect(f"file:{out}/mlflow.db?mode=ro", uri=True) as database:
            return database.execute("SELECT count(*) FROM runs").fetchone()[0]
    except sqlite3.Error:
        return 0


def test_a_sweep_gives_the_same_table_whatever_happens_to_it(tmp_path):
    file = space(
        tmp_path,
        methods=["mlp", "msp"],  # of very uneven lengths
        representations=["embeddings", "states"],
        search={"learning_rate": [1e-3, 3e-3, 1e-2], "dropout": [0.1, 0.3]},
    )
    unbroken = finish(plan_of(file, tmp_path / "unbroken"))
    write_tables([collect(unbroken)], tmp_path / "unbroken")
    total = len(unbroken.finished_jobs())
    out = tmp_path / "out"
    arguments = ("--space", file, "--out", out)

    first = start(*arguments, "--workers", 1)
    until(lambda: len(markers(out)) >= 3, first)
    second = sweep(*arguments, expect=2)
    assert "Another sweep is using" in second.stderr
    children = descendants(first)
    first.send_signal(signal.SIGINT)
    assert "the same command carries on" in first.communicate(timeout=60)[1]
    assert first.returncode == 130
    assert not still_running(children)
    kept = markers(out)

    # Killed while it writes to MLflow, after one of its workers was.
    killed = start(*arguments, "--workers", 2)
    runs_before = count_runs(out)
    worker = until(lambda: next(iter(_workers(killed)), None), killed)
    worker.kill()
    until(lambda: count_runs(out) >= runs_before + 3, killed)
    children = descendants(killed)
    killed.kill()
    killed.communicate()
    assert not still_running(children, 90)
    assert kept.items() <= markers(out).items()
    kept = markers(out)

    last = sweep(*arguments, "--workers", 2)
    assert jobs(last.stdout) == (total - len(kept), len(kept), 0)
    assert kept.items() <= markers(out).items()
    assert (out / "small/results.csv").read_text() == (
        tmp_path / "unbroken/results.csv"
    ).read_text()
    _, runs = mlflow_runs(out, "small")
    keys = sorted(run.data.tags["sweeper.key"] for run in runs)
    assert keys == sorted(run.key for run in runs_of(collect(unbroken)))
    assert {run.info.status for run in runs} == {"FINISHED"}


def _workers(driver):
    for process in descendants(driver):
        try:
            if "ImplicitFunc.train" in " ".join(process.cmdline()):
                yield process
        except psutil.Error:
            continue


def test_a_job_that_always_fails_costs_only_its_own_cells(tmp_path, checkpoint):
    shutil.copytree(checkpoint("bert"), tmp_path / "broken")
    (tmp_path / "broken/model.safetensors").write_text("not weights")
    broken = {"name": "broken", "path": "broken"}
    file = space(tmp_path, models=[broken, MODEL], search={"learning_rate": 1e-2, "dropout": 0.1})
    done = sweep("--space", file, "--limit", 30, cwd=tmp_path, expect=1)
    assert jobs(done.stdout) == (6, 0, 1)
    assert "Incomplete: broken" in done.stdout
    assert "SafetensorError" in done.stdout
    folder = tmp_path / "runs/small-limit-30"
    assert "Traceback" in (folder / "sweep.log").read_text()
    assert len((folder / "results.csv").read_text().splitlines()) == 1 + 2
    status = sweep("status", cwd=tmp_path).stdout
    assert "1 of 2 cells complete" in status
    assert "SafetensorError" in status
