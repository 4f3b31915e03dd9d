"""Running the real command, with real Ray and MLflow."""

import re
import subprocess
import sys
import time
from pathlib import Path

import psutil

from sweeper.report.analysis import Analysis
from sweeper.tracking.destination import Destination
from sweeper.tracking.tracker import ATTACHED, Tracker

SWEEP = [sys.executable, str(Path(__file__).parent.parent / "sweep.py")]


def sweep(*arguments, expect=0, **options):
    done = subprocess.run(
        [*SWEEP, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*SWEEP, *map(str, arguments)], **pipes | options)


def jobs(output):
    """(run, reused, failed)"""
    return tuple(
        map(int, re.search(r"(\d+) jobs run, (\d+) reused, (\d+) failed", output).groups())
    )


def until(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def still_running(processes, seconds=30):
    _, alive = psutil.wait_procs(processes, timeout=seconds)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def markers(out):
    """When each job's result was written."""
    stages = ("finetune", "score", "encode", "probe")
    files = (file for stage in stages for file in out.glob(f"store/{stage}/*/result.json"))
    return {file: file.stat().st_mtime_ns for file in files}


def track(outcome, folder):
    """Writes an outcome's runs to the database beside `folder`, with a stand-in for the tables."""
    folder.mkdir(exist_ok=True)
    for name in ATTACHED:
        (folder / name).touch()
    with Tracker(folder, Destination()) as tracker:
        tracker.finish(Analysis(outcome))
    assert not tracker.trouble


def mlflow_runs(out, experiment, uri=None):
    from mlflow import MlflowClient

    from sweeper.tracking.database import uri_of

    client = MlflowClient(uri or uri_of(out / "mlflow.db"))
    ids = [client.get_experiment_by_name(experiment).experiment_id]
    return client, client.search_runs(ids, max_results=5000)
