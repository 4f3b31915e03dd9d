"""Datasets of the Hub, read by the real `datasets` library from a stand-in on loopback."""

import json
import subprocess
import sys

import datasets
import pandas as pd
import pytest
from loopback_hub import serving
from spaces import space

pytestmark = [pytest.mark.isolated, pytest.mark.slow]

FIRST, SECOND = "a" * 40, "b" * 40
CLASSES = ["book", "cancel"]
CARD = """---
configs:
- {config_name: en, data_files: [{split: train, path: en/train*}, {split: test, path: en/test*}]}
- {config_name: de, data_files: [{split: train, path: de/train*}]}
---
"""
# The libraries read HF_ENDPOINT when they are imported.
PREPARE = """
import json, sys
from pathlib import Path
from sweeper.space.data_spec import Task
from sweeper.inputs.datasets import prepare
from sweeper.inputs.pins import Pins
from trainables.store import examples
from trainables.data.records import DataError
from trainables.store.entries import Store
from trainables.data.records import Dialog, Message, dialog_of, turns_of

hosts = set()
sys.addaudithook(lambda event, args: event == "socket.getaddrinfo" and hosts.add(args[0]))
out, found = Path(sys.argv[1]), {}
store = Store(str(out / "store"))
for name, keys in json.loads(sys.argv[2]).items():
    try:
        [data] = prepare([Task(name=name, **keys)], out, store, Pins(out)).values()
        labels = sorted(set(examples.labels(store, data.data.train)))
        found[name] = [*data.counts.values(), labels, *data.notes]
    except DataError as error:
        found[name] = str(error)
assert hosts <= {"127.0.0.1"}, hosts
print(json.dumps(found))
"""


def publish(folder, commit=FIRST, hidden=(), **sizes):
    (folder / commit).mkdir(parents=True)
    (folder / "refs.json").write_text(json.dumps({"main": commit, "v1": FIRST}))
    for name, size in sizes.items():
        rows = {
            "text": [f"please {CLASSES[n % 2]} it {name} {'o' * n}k" for n in range(size)],
            "intent": [-1 if name in hidden else n % 2 for n in range(size)],
        }
        table = datasets.Dataset.from_dict(rows)
        path = folder / commit / f"{name}-00000-of-00001.parquet"
        path.parent.mkdir(exist_ok=True)
        table.cast_column("intent", datasets.ClassLabel(names=CLASSES)).to_parquet(path)
    return folder / commit


def python(server, *arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=server.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def prepare(server, out, **tasks):
    tasks = {name: {"columns": {"label": "intent"}} | keys for name, keys in tasks.items()}
    return json.loads(python(server, "-c", PREPARE, out, json.dumps(tasks)).stdout)


def test_a_sweep_reads_a_dataset_and_keeps_its_revision(tmp_path):
    repository, out = tmp_path / "hub/org/intents", tmp_path / "out"
    publish(repository, **{"data/train": 40, "data/test": 10})
    task = {"name": "intents", "dataset": "org/intents", "columns": {"label": "intent"}}
    file = space(tmp_path, models=["majority"], tasks=[task], corpus=None)
    with serving(tmp_path / "hub") as server:
        python(server, "sweep.py", "--space", file, "--out", out, "--inline")
        assert list(pd.read_csv(out / "small/summary.csv")["mean"]) == [50]
        assert json.loads((out / "pins.json").read_text())["org/intents@main (dataset)"] == FIRST

        publish(repository, SECOND, **{"data/train": 60, "data/test": 20})
        server.requests.clear()
        main = {"dataset": "org/intents"}
        found = prepare(server, out, same=main, limited=main | {"limit": 30})
        assert found == {"same": [36, 4, 10, CLASSES], "limited": [30, 4, 10, CLASSES]}
        assert server.requests == []

        found = prepare(server, tmp_path / "other", new=main, old=main | {"revision": "v1"})
        assert found == {"new": [54, 6, 20, CLASSES], "old": [36, 4, 10, CLASSES]}

    # The library would answer for a silent Hub with the revision that it read last.
    found = prepare(server, out, unseen=main | {"revision": "c" * 40})
    assert "cannot be loaded" in found["unseen"]


def test_subsets_splits_and_what_is_refused(tmp_path):
    hub = tmp_path / "hub"
    languages = publish(hub / "org/languages", **{"en/train": 40, "en/test": 10, "de/train": 100})
    (languages / "README.md").write_text(CARD)
    sizes = {"data/train": 40, "data/validation": 8, "data/test": 10}
    publish(hub / "org/contest", hidden=["data/test"], **sizes)
    publish(hub / "org/untested", **{"data/train": 40, "data/validation": 8})
    script = publish(hub / "org/scripted", **sizes) / "scripted.py"
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    contest = {"dataset": "org/contest"}
    with serving(hub) as server:
        found = prepare(
            server,
            tmp_path / "out",
            english={"dataset": "org/languages", "subset": "en"},
            german={"dataset": "org/languages", "subset": "de"},
            one_split={"dataset": "org/languages", "subset": "de", "folds": "none"},
            on_validation=contest | {"splits": {"train": "train", "test": "validation"}},
            on_train=contest | {"splits": {"train": "train"}},
            no_subset={"dataset": "org/languages"},
            hidden=contest,
            no_such_subset=contest | {"subset": "fr"},
            no_such_split=contest | {"splits": {"train": "train", "test": "dev"}},
            no_column=contest | {"columns": {}},
            no_revision=contest | {"revision": "v9"},
            untested={"dataset": "org/untested"},
            scripted={"dataset": "org/scripted"},
            absent={"dataset": "org/absent"},
        )
    assert found["english"] == [36, 4, 10, CLASSES]
    folded = "has no test split, so each seed cross-validates it in 5 folds."
    assert found["german"] == [100, 100, CLASSES, f"german {folded}"]
    assert found["one_split"] == [76, 9, 15, CLASSES]
    assert found["on_validation"] == [36, 4, 8, CLASSES]
    assert found["on_train"] == [40, 40, CLASSES, f"on_train {folded}"]
    for name, message in {
        "no_subset": "['en', 'de']",
        "hidden": "`splits: {train: train, test: validation}`",
        "no_such_subset": "'fr' not found",
        "no_such_split": "has no split `dev`",
        "no_column": "columns: {label: intent}",
        "no_revision": "cannot be found on the Hub",
        "untested": "`splits: {train: train, test: validation}`",
        "scripted": "scripts are no longer supported",
        "absent": "cannot be found on the Hub",
    }.items():
        assert message in found[name]
    assert not (tmp_path / "ran").exists()
