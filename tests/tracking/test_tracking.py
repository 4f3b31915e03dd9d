"""Against real MLflow: its SQLite store, and its server."""

import math
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
import records
from command import mlflow_runs, sweep, track
from inline import finish, plan_of, save
from spaces import MODEL, space, task_file

from sweeper import tables
from sweeper.run.publish import Publisher
from sweeper.tracking import background
from sweeper.tracking.destination import Destination
from sweeper.tracking.runs import Run, runs_of
from sweeper.tracking.tracker import Tracker
from sweeper.tracking.writer import NOTE, Writer

pytestmark = pytest.mark.slow


def published(folder, *overrides, out=None, uri=None, **changes):
    out = out or folder / "out"
    plan = finish(plan_of(space(folder, **changes), out, overrides))
    (out / "small").mkdir(exist_ok=True)
    save(plan, out)
    publisher = Publisher(out / plan.inputs.name, Destination(uri))
    publisher.final()
    return publisher


def roles(runs, superseded=False):
    return Counter(r.data.tags["role"] for r in runs if ("superseded" in r.data.tags) == superseded)


def only(runs, role):
    [run] = (run for run in runs if run.data.tags["role"] == role)
    return run


def test_a_changed_space_supersedes_runs_and_changing_back_restores_them(tmp_path):
    published(tmp_path)
    client, runs = mlflow_runs(tmp_path / "out", "small")
    first = roles(runs)
    assert first == {"finetune": 1, "cell": 1, "search": 2, "replicate": 2, "summary": 1, "best": 1}
    replicate = next(run for run in runs if run.data.tags["role"] == "replicate")
    cell = only(runs, "cell").info
    children = (run.info for run in runs if "mlflow.parentRunId" in run.data.tags)
    assert (
        0 <= cell.end_time - cell.start_time - sum(c.end_time - c.start_time for c in children) < 5
    )
    assert len(client.get_metric_history(replicate.info.run_id, "curve/val_loss")) == 5

    published(tmp_path, "seeds=1")
    _, runs = mlflow_runs(tmp_path / "out", "small")
    assert roles(runs, superseded=True) == {"replicate": 1}
    assert only(runs, "cell").data.metrics["n"] == 1
    assert math.isnan(only(runs, "cell").data.metrics["sd"])

    published(tmp_path)
    _, runs = mlflow_runs(tmp_path / "out", "small")
    assert (roles(runs), roles(runs, superseded=True)) == (first, {})


def test_a_moved_folder_resumes_reports_and_opens_its_artifacts(tmp_path):
    before, after = tmp_path / "my runs é", tmp_path / "moved 100% ü"
    published(tmp_path, out=before)
    client, runs = mlflow_runs(before, "small")
    client.set_tag(only(runs, "cell").info.run_id, NOTE, "a good cell")
    client.set_experiment_tag(runs[0].info.experiment_id, NOTE, "for the paper")
    shutil.move(before, after)
    assert "0 jobs run" in sweep("--space", "small.yaml", "--out", after.name, cwd=tmp_path).stdout
    (after / "small/report.html").unlink()
    sweep("report", "small", "--out", after)
    client, runs = mlflow_runs(after, "small")
    copy = client.download_artifacts(
        only(runs, "summary").info.run_id, "report.html", str(tmp_path)
    )
    assert Path(copy).read_bytes() == (after / "small/report.html").read_bytes()
    assert len(runs) == 8
    assert only(runs, "cell").data.tags[NOTE] == "a good cell"
    assert client.get_experiment_by_name("small").tags[NOTE] == "for the paper"
    assert len(client.search_experiments(filter_string="name LIKE 'small%'")) == 2
    assert not before.exists()


def test_odd_names_stay_text_and_inside_the_output_folder(tmp_path):
    name, labels = "intent (v2)@en", ("a+b", "=1+1", "NA", "<b>")
    task_file(tmp_path / "t.csv", labels)
    models = [MODEL | {"name": "../x"}]
    changes = {"tasks": [{"name": name, "file": "t.csv"}], "methods": ["mlp", "msp"]}
    assert not published(tmp_path, models=models, **changes).tracker.trouble
    out = tmp_path / "out"
    assert {path.name for path in tmp_path.iterdir()} == {"out", "small.yaml", "t.csv"}
    assert not list(out.rglob("x*"))
    cell = next(run for run in mlflow_runs(out, "small")[1] if run.data.tags["role"] == "cell")
    assert (cell.data.params["task"], cell.data.params["model"]) == (name, "../x")
    assert set(tables.results(out=out).task) == {name}
    page = (out / "small/report.html").read_text()
    assert all(text in page for text in (name, "a+b", "=1+1", ">NA<", "&lt;b&gt;"))
    assert ",'=1+1," in (out / "small/tables/confusion.csv").read_text()
    assert name in (out / "small/tables/accuracy.tex").read_text()


def test_more_than_a_thousand_runs_are_all_found_again(tmp_path):
    runs = [Run(key=str(n), name=str(n), role="search") for n in range(1005)]
    writer = Writer("first", tmp_path / "many", Destination())
    for run in runs:  # left half written, as by a kill
        writer.client.create_run(writer.experiment, tags={"sweeper.key": run.key})
    Writer("second", tmp_path / "many", Destination()).sync(runs[:3] + runs[-3:])
    _, found = mlflow_runs(tmp_path, "many")
    assert Counter(run.info.status for run in found) == {"RUNNING": 999, "FINISHED": 6}


def test_two_spaces_share_one_report_and_one_correlation(tmp_path):
    published(tmp_path, "finetune.order=[ordered, shuffled]")
    other = space(tmp_path, "other", models=[MODEL | {"name": "b", "vocabulary": 20}])
    plan = finish(plan_of(other, tmp_path / "out"))
    (tmp_path / "out/other").mkdir()
    save(plan, tmp_path / "out")
    assert (
        "small+other/report.html"
        in sweep("report", "small", other, "--out", tmp_path / "out").stdout
    )
    assert set(tables.correlations("small", "other", out=tmp_path / "out").n) == {3}


def test_a_half_done_sweep_is_reported_and_clean_keeps_results(tmp_path):
    out = tmp_path / "out"
    finish(plan_of(space(tmp_path), out))
    plan = plan_of(space(tmp_path, methods=["mlp", "msp"]), out)
    (out / "small").mkdir()
    save(plan, out)
    assert "1 of 2 cells complete" in sweep("report", "--out", out).stdout
    assert "1 unfinished cell" in (out / "small/report.html").read_text()
    before = tables.summary(out=out)
    sweep("clean", "--out", out)
    assert not list(out.rglob("values.npy"))
    assert tables.summary(out=out).equals(before)
    assert list(before.state) == ["complete", "pending"]


def test_a_tracking_server_that_is_down_costs_no_result(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        publisher = published(tmp_path, uri=f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert publisher.tracker.trouble
    assert tables.summary(out=tmp_path / "out")["n"].tolist() == [2]


def test_a_cell_tells_its_tasks_caveats_from_its_corpuss_and_has_no_mean_once_it_has_failed():
    cells = [records.cell([70, 72]), records.cell([90, None], method="msp", state="failed")]
    outcome = records.outcome(cells, corpora=[records.data("dailydialog", limited=True)])
    complete, failed = (run for run in runs_of(outcome) if run.role == "cell")
    assert (complete.tags["data"], complete.tags["corpus"]) == ("complete", "limited")
    assert (complete.metrics["mean"], complete.metrics["perplexity"]) == (71, 20)
    assert "mean" not in failed.metrics


def test_a_cells_duration_is_that_of_its_jobs_and_a_mended_cell_has_no_failure(tmp_path):
    def tracked(**changes):
        cell = records.cell(**changes)
        track(records.outcome([cell]), tmp_path / "x")
        run = only(mlflow_runs(tmp_path, "x")[1], "cell")
        return run.info.end_time - run.info.start_time, run.data.tags.get("failure")

    assert tracked(seconds=1, state="failed", reason="no memory") == (1000, "no memory")
    assert tracked(seconds=63) == (63_000, None)


def test_a_deleted_cell_and_a_renamed_experiment_come_back_whole_and_once(tmp_path):
    published(tmp_path)
    client, before = mlflow_runs(tmp_path / "out", "small")
    cell = only(before, "cell").info
    client.delete_run(cell.run_id)
    client.rename_experiment(cell.experiment_id, "for the paper")
    client.set_experiment_tag(cell.experiment_id, "mlflow.note.content", "my notes")
    published(tmp_path)
    client, after = mlflow_runs(tmp_path / "out", "for the paper")
    assert {run.info.run_id for run in after} == {run.info.run_id for run in before}
    assert {each.name for each in client.search_experiments()} == {"Default", "for the paper"}
    assert client.get_experiment(cell.experiment_id).tags["mlflow.note.content"] == "my notes"
    other = Writer("other", tmp_path / "out/for the paper", Destination())
    assert other.client.get_experiment(other.experiment).name == "for the paper (2)"


def test_a_folder_remembers_that_its_report_quotes_no_text(tmp_path):
    task_file(tmp_path / "t.csv", ("yes", "no"))
    changes = {"tasks": [{"name": "t", "file": "t.csv"}], "search": {"learning_rate": 1e-9}}
    report = published(tmp_path, **changes).report
    assert "<blockquote>" in report.read_text()
    sweep("report", "--no-text", "--out", tmp_path / "out")
    published(tmp_path, "seeds=3", **changes)
    for copy in (tmp_path / "out").rglob("report.html"):
        assert "<blockquote>" not in copy.read_text()
    flags = ["--name", "small", "--out", "out", "--inline", "--text"]
    sweep("--space", "small.yaml", *flags, cwd=tmp_path)
    assert "<blockquote>" in report.read_text()
    assert f"<pre>sweeper --space {tmp_path / 'small.yaml'}</pre>" in report.read_text()


def test_a_sweep_goes_on_while_mlflow_is_locked_and_leaving_stops_the_writing(tmp_path):
    first, second = (records.outcome([records.cell(scores)]) for scores in ([70], [70, 72]))
    track(first, tmp_path / "x")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as reader:
        reader.execute("BEGIN EXCLUSIVE")
        started = time.monotonic()
        with Tracker(tmp_path / "x", Destination()) as tracker:
            tracker.update(second)
            tracker.update(second)
        assert time.monotonic() - started < 10  # SQLite waits for 30 seconds
    assert roles(mlflow_runs(tmp_path, "x")[1])["replicate"] == 1
    track(second, tmp_path / "x")
    assert roles(mlflow_runs(tmp_path, "x")[1])["replicate"] == 2


def test_a_finished_sweep_leaves_mlflow_alone_until_a_run_is_missing(tmp_path):
    def used():
        code = (
            f"import sys, psutil, sweeper; sweeper.sweep({str(space(tmp_path))!r}, "
            f"out={str(out)!r}, inline=True); "
            "print(*{'mlflow', 'ray', 'torch'} & sys.modules.keys(), "
            "*(child.cmdline()[-2] for child in psutil.Process().children()))"
        )
        root = Path(__file__).parents[2]
        return subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()

    out = tmp_path / "out"
    assert used() == ["torch", background.__name__]
    assert used() == []
    client, before = mlflow_runs(out, "small")
    client.delete_run(only(before, "summary").info.run_id)
    assert used() == [background.__name__]
    assert roles(mlflow_runs(out, "small")[1]) == roles(before)
