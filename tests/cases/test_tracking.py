"""What reaches MLflow, and whose runs and files are touched. The server is a real one."""

import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import requests
from mlflow import MlflowClient

import sweeper

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tracking")]  # one server for all

PRIVATE = "zanzibar"  # a word of every example
MODEL = {"architecture": "transformer", "layers": 1, "width": 8, "heads": 1, "feed_forward": 8}
SPACE = {
    "corpus": {"name": "synthetic", "limit": 20},
    "models": [
        {
            "name": "tiny",
            "scratch": MODEL,
            "finetune": {"epochs": 1, "search": {"learning_rate": 0.01}},
        }
    ],
    "tasks": [{"name": "mine", "file": "task.csv"}],
    "methods": ["mlp"],
    "representations": ["embeddings"],
    "search": {"learning_rate": 1e-9, "dropout": 0.1},  # so that there are mistakes to quote
    "probe": {"max_epochs": 2},
    "seeds": 2,
    "precision": "fp32",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--port {port} --workers 1 --backend-store-uri sqlite:///server.db".split()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        process = subprocess.Popen([sys.executable, "-m", "mlflow", "server", *flags], cwd=folder)
    try:
        while not answers(uri := f"http://127.0.0.1:{port}"):
            assert process.poll() is None
            time.sleep(0.2)
        yield uri
    finally:
        process.terminate()
        process.wait()


def answers(uri):
    try:
        return requests.get(f"{uri}/health", timeout=5).ok
    except requests.RequestException:
        return False


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    rows = [
        f"{PRIVATE} {('book', 'drop')[n % 2]} room {n},{('yes', 'no')[n % 2]}" for n in range(80)
    ]
    (folder / "task.csv").write_text("\n".join(["text,label", *rows]))
    (folder / "first.yaml").write_text(json.dumps(SPACE))
    assert sweeper.sweep(folder / "first.yaml", out=folder / "out", inline=True).complete
    return folder


@pytest.fixture
def run(finished):
    """Runs the space in an output folder whose store has every result already."""

    def run(name, out, **options):
        if not (out / "store").exists():
            shutil.copytree(finished / "out/store", out / "store")
        return sweeper.sweep(finished / "first.yaml", name, out, True, progress=True, **options)

    return run


def runs_by_role(client, experiment):
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return {run.data.tags["role"]: run for run in runs}


def attached(client, experiment, folder):
    summary = runs_by_role(client, experiment)["summary"].info.run_id
    folder.mkdir(exist_ok=True)
    files = Path(client.download_artifacts(summary, "", str(folder))).iterdir()
    return {file.name: file.read_bytes() for file in files}


def test_a_server_that_only_the_environment_names_is_named_and_gets_text_on_request(
    server, run, tmp_path, monkeypatch, capfd
):
    client, out = MlflowClient(server), tmp_path / "out"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.replace("//", "//me:hunter2@"))
    run("quiet", out, dry_run=True)
    assert server.replace("//", "//me:***@") in capfd.readouterr().out

    run("quiet", out)
    assert PRIVATE in (out / "quiet/report.html").read_text()
    assert "mean" in runs_by_role(client, "quiet")["cell"].data.metrics
    files = attached(client, "quiet", tmp_path / "unasked")
    assert "results.csv" in files and "report.zip" not in files
    assert not any(PRIVATE.encode() in content for content in files.values())

    run("quiet", out, text=True)
    assert PRIVATE.encode() in attached(client, "quiet", tmp_path / "asked")["report.html"]
    assert "hunter2" not in "".join(capfd.readouterr())
    assert not any(b"hunter2" in file.read_bytes() for file in out.rglob("*") if file.is_file())


def client_of(database, folder):
    """A client of a copy, because MLflow stays connected to a file that has been replaced."""
    return MlflowClient(f"sqlite:///{shutil.copy(database, folder / 'copy.db')}")


def execute(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    "damage",
    [
        # Killed between a migration and the record of it.
        "DELETE FROM runs; DELETE FROM experiments; DROP TABLE inputs; DELETE FROM alembic_version",
        "UPDATE alembic_version SET version_num = 'a_later_release'",
    ],
    ids=["half made", "newer"],
)
def test_a_database_that_mlflow_cannot_open_is_set_aside_and_rebuilt(
    finished, run, tmp_path, damage, capfd
):
    (out := tmp_path / "out").mkdir()
    execute(shutil.copy(finished / "out/mlflow.db", out), damage)
    run("first", out)
    said = capfd.readouterr().out
    assert "MLflow is behind" not in said and "mlflow.damaged-1.db" in said
    assert (out / "mlflow.damaged-1.db").exists()
    assert "report.html" in attached(
        client_of(out / "mlflow.db", tmp_path), "first", tmp_path / "a"
    )


def test_the_users_own_database_and_files_in_the_output_folder_stay_as_they_are(run, tmp_path):
    (out := tmp_path / "out").mkdir()
    own = MlflowClient(f"sqlite:///{out}/mlflow.db")
    elsewhere = (tmp_path / "elsewhere/artifacts/first").as_uri()
    own.create_run(own.create_experiment("first", elsewhere))
    (out / "artifacts/first").mkdir(parents=True)
    (out / "artifacts/first/report.html").write_text("mine")
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    run("first", out)
    assert {file: file.read_bytes() for file in before} == before
    assert "cell" in runs_by_role(client_of(out / "mlflow.sweeper.db", tmp_path), "first")


def test_each_output_folder_has_an_experiment_of_its_own_and_keeps_it_when_it_moves(
    server, run, tmp_path
):
    def state(name):
        experiment = client.get_experiment_by_name(name)
        runs = client.search_runs([experiment.experiment_id])
        return experiment.tags, {each.info.run_id: each.data.tags for each in runs}

    client = MlflowClient(server)
    client.create_run(client.create_experiment("shared"))
    strangers = state("shared")
    run("shared", tmp_path / "one", tracking_uri=server)
    assert state("shared") == strangers
    first = state("shared (2)")

    run("shared", tmp_path / "two", tracking_uri=server, set={"seeds": 1})
    shutil.copytree(tmp_path / "one", tmp_path / "copy")
    run("shared", tmp_path / "copy", tracking_uri=server, set={"seeds": 1})
    assert state("shared (2)") == first
    assert "report.zip" in attached(client, "shared (3)", tmp_path / "files")

    run("shared", (tmp_path / "one").rename(tmp_path / "moved"), tracking_uri=server)
    assert state("shared (2)")[1].keys() == first[1].keys()
    assert len(client.search_experiments(filter_string="name LIKE 'shared%'")) == 4


@pytest.mark.parametrize(
    "tags", [{"mlflow.sharedViewState.cells": "{}"}, {"sweeper.space": "first"}], ids=str
)
def test_an_experiment_that_an_earlier_release_made_is_still_ours(run, tmp_path, tags):
    (out := tmp_path / "out").mkdir()
    client = MlflowClient(f"sqlite:///{out}/mlflow.db")
    experiment = client.create_experiment("first", (out / "artifacts/first").as_uri(), tags)
    summary = client.create_run(experiment, tags={"sweeper.key": "summary", "role": "summary"})
    run("first", out)
    runs = runs_by_role(client, "first")
    assert (runs["summary"].info.run_id, runs["cell"].info.experiment_id) == (
        summary.info.run_id,
        experiment,
    )


def test_mlflow_gets_none_of_the_users_files_and_keeps_a_private_task_private(tmp_path):
    rows = [f"{PRIVATE} {n},{'ab'[n % 2]}" for n in range(40)]
    (task := tmp_path / "task.csv").write_text("\n".join(["text,label", *rows]))
    task.chmod(0o600)
    space, out = {"tasks": [{"name": "t", "file": task}], "corpus": None}, tmp_path / "out"
    folder = sweeper.sweep(space | {"models": ["majority"]}, "s", out, inline=True).folder
    (folder / "tables/salaries.csv").write_text("mine")
    sweeper.sweep(space | {"models": ["bag-of-words"]}, "s", out, inline=True)
    [archive] = out.glob("artifacts/s/*/artifacts/report.zip")
    names = zipfile.ZipFile(archive).namelist()
    assert "s/tables/accuracy.tex" in names and "s/tables/salaries.csv" not in names
    assert [file.stat().st_mode & 0o077 for file in (archive, out / "mlflow.db")] == [0, 0]
