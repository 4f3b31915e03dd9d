"""Sweeps that are stopped, killed or lose workers, against one that is left alone."""

import math
import os
import random
import shutil
import signal
import sqlite3
import time
from contextlib import closing, suppress

import psutil
import pytest
from command import descendants, jobs, markers, mlflow_runs, start, still_running, sweep, until
from inline import collect, finish, plan_of
from safetensors.torch import load_file, save_file
from spaces import MODEL, space

from sweeper.report.analysis import Analysis
from sweeper.report.tables.csv_files import write_tables
from sweeper.tracking.best import best_runs
from sweeper.tracking.runs import runs_of

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("KILLS", 3))  # `make fault-test` has 100
ONE_POINT = {"learning_rate": 1e-2, "dropout": 0.1}


def count_runs(out):
    try:
        with closing(sqlite3.connect(f"file:{out}/mlflow.db?mode=ro", uri=True)) as database:
            return database.execute("SELECT count(*) FROM runs").fetchone()[0]
    except sqlite3.Error:
        return 0


def busy_workers(driver):
    found = []
    for process in descendants(driver):
        with suppress(psutil.Error):
            if "ImplicitFunc.train" in " ".join(process.cmdline()):
                found.append(process)
    return found


def is_agent(process):
    """Ray's agents run no job, and take a minute to notice that their driver is gone."""
    with suppress(psutil.Error):
        return "agent" in " ".join(process.cmdline()[:3]).lower()
    return False


def test_a_sweep_gives_the_same_table_whenever_it_is_killed(tmp_path):
    file = space(
        tmp_path,
        methods=["mlp", "msp"],  # of very uneven lengths
        representations=["embeddings", "states"],
        search={"learning_rate": [1e-3, 3e-3, 1e-2], "dropout": [0.1, 0.3]},
        models=[MODEL | {"name": f"m{n}", "vocabulary": 60 + n} for n in range(2 + KILLS // 5)],
    )
    unbroken = finish(plan_of(file, tmp_path / "unbroken"))
    write_tables(Analysis(collect(unbroken)), tmp_path / "unbroken")
    total, out = len(unbroken.finished_jobs()), tmp_path / "out"
    arguments = ("--space", file, "--out", out, "--workers", 2)

    # The last kill hits the driver while it writes to MLflow. There can be only one such, since
    # all the runs that are missing are added in one transaction.
    draw = random.Random(0)
    victims = draw.sample(["worker", "driver"] * KILLS, KILLS - 3)
    victims = ["worker", "driver", *victims, "tracking"]
    moments = sorted(draw.randrange(total * 2 // 3) for _ in victims)
    driver, kept, agents = start(*arguments), {}, []
    for victim, moment in zip(victims, moments, strict=True):
        due, runs = max(moment, len(kept) + 1), count_runs(out) + draw.randint(1, 5)
        if victim == "tracking":
            until(lambda runs=runs: count_runs(out) >= runs, driver)
        else:
            until(lambda due=due: len(markers(out)) >= due, driver)
            time.sleep(draw.uniform(0, 0.1))
        if victim == "worker":
            draw.choice(until(lambda driver=driver: busy_workers(driver), driver)).kill()
        else:
            children = descendants(driver)
            agents += filter(is_agent, children)
            driver.kill()
            driver.wait()
            assert not still_running([child for child in children if child not in agents], 90)
            driver = start(*arguments)
        assert kept.items() <= markers(out).items()  # no finished job was run again
        kept = markers(out)
        print(f"killed the {victim} at {len(kept)} of {total} jobs, {count_runs(out)} MLflow runs")

    output, errors = driver.communicate(timeout=900)
    assert driver.returncode == 0, output + errors
    assert jobs(output) == (total - len(kept), len(kept), 0)
    assert kept.items() <= markers(out).items()
    results = (out / "small/results.csv").read_text()
    assert results == (tmp_path / "unbroken/results.csv").read_text()
    _, runs = mlflow_runs(out, "small")
    keys = sorted(run.data.tags["sweeper.key"] for run in runs)
    outcome = collect(unbroken)
    assert keys == sorted(run.key for run in [*runs_of(outcome), *best_runs(Analysis(outcome))])
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert not still_running(agents, 90)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_of_two_sweeps_on_one_folder_one_is_refused_and_a_signal_stops_the_other(tmp_path, stop):
    file = space(tmp_path, methods=["msp"], seeds=200)
    both = [start("--space", file, "--workers", 1, cwd=tmp_path) for _ in range(2)]
    while all(process.poll() is None for process in both):
        time.sleep(0.1)
    running, refused = sorted(both, key=lambda process: process.poll() is not None)
    assert refused.returncode == 2
    assert "Another sweep is using" in refused.communicate()[1]

    until(lambda: len(markers(tmp_path / "runs")) >= 3, running)
    assert "A sweep is running" in sweep("status", cwd=tmp_path).stdout
    children = descendants(running)
    running.send_signal(stop)
    assert "the same command carries on" in running.communicate(timeout=60)[1]
    assert running.returncode == 130
    assert not still_running(children)


def test_a_job_that_always_loses_its_worker_is_given_up(tmp_path):
    driver, killed = start("--space", space(tmp_path, search=ONE_POINT), cwd=tmp_path), set()
    while driver.poll() is None:
        with suppress(psutil.Error):
            for worker in busy_workers(driver):
                worker.kill()
                killed.add(worker.pid)
        time.sleep(0.1)
    assert driver.returncode == 1
    assert "its worker was lost 4 times" in driver.communicate()[0]
    assert len(killed) == 4


def test_a_job_that_always_fails_costs_only_its_own_cells(tmp_path, checkpoint):
    shutil.copytree(checkpoint("bert"), tmp_path / "broken")
    weights = load_file(tmp_path / "broken/model.safetensors")
    save_file(
        {name: w * math.nan for name, w in weights.items()}, tmp_path / "broken/model.safetensors"
    )
    broken = {"name": "broken", "path": "broken"}
    file = space(tmp_path, models=[broken, MODEL], search=ONE_POINT)
    done = sweep("--space", file, "--limit", 30, cwd=tmp_path, expect=1)
    assert jobs(done.stdout) == (6, 0, 1)
    assert "Incomplete: broken" in done.stdout
    assert "not numbers" in done.stdout
    folder = tmp_path / "runs/small-limit-30"
    assert "Traceback" in (folder / "sweep.log").read_text()
    assert len((folder / "results.csv").read_text().splitlines()) == 1 + 2
    status = sweep("status", cwd=tmp_path).stdout
    assert "1 of 2 cells complete" in status
    assert "not numbers" in status
