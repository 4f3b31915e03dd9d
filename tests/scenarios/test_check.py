"""What the command says before it trains anything."""

import hashlib
import http.server
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import pytest
from command import SWEEP, sweep
from inline import plan_of
from spaces import MODEL, space

from sweeper.display import terminal
from sweeper.errors import BadInput
from sweeper.inputs import check
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan.forecast import Forecast, disk_problems
from sweeper.space import space_file
from trainables.data.builtin.catalogue import TASKS
from trainables.data.records import Download
from trainables.store.entries import Store


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--help"], 0), (["spaces"], 0), (["--space", "demo", "--set", "sedes=1"], 2)],
)
def test_quick_answers_import_nothing_heavy(arguments, status):
    command = [sys.executable, "-X", "importtime", *SWEEP[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-2000:]
    lines = done.stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "cyclopts" in imported
    assert not imported & {"torch", "transformers", "ray", "mlflow", "optuna", "pandas", "numpy"}


@pytest.mark.parametrize(
    "arguments", [[], ["--spase", "demo"], ["--space", "dmeo"], ["--space", "demo", "--limit", "0"]]
)
def test_bad_usage_exits_2(tmp_path, arguments):
    done = sweep(*arguments, expect=2, cwd=tmp_path)
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_every_problem_is_listed_at_once_with_its_remedy(tmp_path, checkpoint):
    (tmp_path / "t.csv").write_text("text,class of it\nhello,a\n")
    models = [
        {"name": "absent", "path": "./nowhere"},
        {"name": "remote", "path": "nobody/no-such-model"},
        {"name": "mute", "path": str(checkpoint("bert")), "finetune": {}},
    ]
    file = space(tmp_path, models=models, tasks=["trec", {"name": "t", "file": "t.csv"}])
    cold = os.environ | {"HF_HOME": str(tmp_path / "hub")}
    done = sweep("--space", file, "--data-dir", "data", cwd=tmp_path, env=cold, expect=2)
    assert done.stderr.count("error: ") == 5
    for remedy in (
        "--set models.absent.path=",
        "--set models.remote.path=",
        "--set models.mute.finetune=null",
        TASKS["trec"].files[0].url,
        f"save it as {tmp_path / 'data/trec/train_5500.label'}",
        "t.csv",
    ):
        assert remedy in done.stderr


def test_a_dry_run_prints_the_plan_and_warns_of_a_paper_sized_one(tmp_path):
    huge = MODEL | {"scratch": {"architecture": "transformer", "width": 4096, "layers": 24}}
    file = space(tmp_path, models=[huge, "majority"], methods=["msp"], seeds=1000)
    done = sweep(
        "--space", file, "--dry-run", cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    for part in (
        "2 cells, 1,006 jobs, 0 of them reused",
        "GB of disk",
        "--space laptop",
        "--limit",
    ):
        assert part in done.stdout
    assert not (tmp_path / "runs/store/finetune").exists()


def test_a_disk_that_is_too_small_is_a_problem(tmp_path):
    def problems(**shape):
        model = MODEL | {"scratch": {"architecture": "transformer", **shape}}
        plan = plan_of(space(tmp_path, models=[model]), tmp_path)
        plan.advance()
        return disk_problems(Forecast(plan, gpu=False).tallies(), plan.results.store)

    assert not problems(width=8)
    assert "GB free" in problems(width=2**20, layers=1000)[0]


def test_a_folder_without_weights_is_refused(tmp_path, checkpoint):
    shutil.copytree(checkpoint("bart"), tmp_path / "model")
    (tmp_path / "model/model.safetensors").unlink()
    with pytest.raises(BadInput, match="has no weights"):
        plan_of(space(tmp_path, models=[{"name": "m", "path": "model"}]), tmp_path / "out")


def test_a_dataset_is_downloaded_on_first_use_and_marked_partial(tmp_path, monkeypatch, capsys):
    (tmp_path / "site").mkdir()
    text = "".join(
        f"{kind} question {n} ?\n" for n, kind in enumerate(["LOC:city", "HUM:ind"] * 15)
    )
    (tmp_path / "site/file").write_text(text)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/file"
    checksum = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
    files = tuple(Download(file.path, url, checksum) for file in TASKS["trec"].files)
    monkeypatch.setitem(TASKS, "trec", replace(TASKS["trec"], files=files))

    def gather():
        loaded = space_file.load(space(tmp_path, models=["majority"], tasks=["trec"]))
        inputs = SweepInputs(name="small", space=loaded)
        fetch = partial(terminal.fetch_with_bars, screen=terminal.console())
        folder = check.DataFolder(tmp_path / "data", fetch)
        store = Store(str(tmp_path / "store"))
        return check.gather(inputs, folder, store, Pins(tmp_path), bool), inputs

    problems, inputs = gather()
    assert not problems
    assert [data.partial for data in inputs.prepared.values()] == [True]
    assert "Downloaded trec/TREC_10.label" in capsys.readouterr().out
    server.shutdown()
    server.server_close()
    assert not gather()[0]  # the server is not needed again
    shutil.rmtree(tmp_path / "data")
    [problem] = gather()[0]
    assert "no connection" in problem
    assert url in problem


def test_data_shows_states_and_examples(tmp_path):
    listing = sweep("data", "--data-dir", tmp_path).stdout
    assert "not on disk (`data --fetch trec`); the publisher has 5,452 train" in listing
    assert "CC BY-NC-SA" in listing
    examples = sweep("data", "synthetic-topic", "--data-dir", tmp_path).stdout
    assert [examples.count(f"  {part}  ") for part in ("history", "current", "label")] == [6, 3, 3]


def test_one_corpus_name_cannot_stand_for_two_sets_of_test_dialogs(tmp_path):
    def plan(limit):
        finetune = MODEL["finetune"] | {"corpus": {"name": "synthetic", "limit": limit}}
        models = [MODEL, MODEL | {"name": "other", "finetune": finetune}]
        return plan_of(space(tmp_path, models=models), tmp_path / "out")

    assert len(plan({"train": 5, "test": 20}).cells) == 2
    with pytest.raises(BadInput, match="`tiny` and `other` would be scored on different dialogs"):
        plan(5)
