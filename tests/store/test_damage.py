"""Damage is noticed, and the remedy that each message names works."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from command import mlflow_runs
from inline import Failed, finish, plan_of, save
from spaces import space

import sweeper
from sweeper.cli.status import status
from trainables.store.entries import Store


def run(out, **options):
    return sweeper.sweep(out.parent / "small.yaml", out=out, inline=True, **options)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    space(folder)
    return run(folder / "out")


@pytest.fixture
def out(sound, tmp_path):
    return shutil.copytree(sound.folder.parents[1], tmp_path / "copy") / "out"


def test_every_flipped_bit_of_a_result_is_noticed(tmp_path):
    store, figures = Store(str(tmp_path)), {"test_accuracy": 81.25, "curve": [{"loss": 1e-07}]}
    store.put("probe/a", figures)
    content = (file := tmp_path / "probe/a/result.json").read_bytes()
    assert store.result("probe/a") == figures | {"files": {}}
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        file.write_bytes(flipped)
        with pytest.raises(sweeper.StoreError, match="is damaged"):
            store.result("probe/a")


def test_the_result_of_another_job_is_damage(tmp_path):
    Store(str(tmp_path)).put("probe/a", {})
    shutil.copytree(tmp_path / "probe/a", tmp_path / "probe/b")
    with pytest.raises(sweeper.StoreError, match="is damaged"):
        Store(str(tmp_path)).result("probe/b")


@pytest.mark.parametrize(
    "pattern",
    [
        "format/result.json",
        "prepared/*/result.json",
        "examples/*/result.json",
        "examples/*/*.parquet",
        "finetune/*/result.json",
        "finetune/*/*.safetensors",
        "score/*/result.json",
        "encode/*/values.npy",
        "texts/*/places.npz",
        "probe/*/result.json",
        "probe/*/predictions.parquet",
        "probe/*/probe.safetensors",
    ],
)
def test_deleting_what_the_message_names_heals_the_store(sound, out, pattern):
    damaged = list(out.glob(f"store/{pattern}"))
    for file in damaged:
        file.write_bytes(file.read_bytes()[:-9])
    for _ in range(len(damaged) + 1):
        try:  # new jobs, so that every kind of entry is read
            save(finish(plan_of(out.parent / "small.yaml", out, ["seeds=3"])), out)
            result = sweeper.load("small", out)
            result.predictions()
            for seed in range(3):
                result.predict(["Hi"], seed=seed)
            break
        except (sweeper.StoreError, Failed) as error:
            shutil.rmtree(re.search("Delete (.*) and run the sweep again", str(error))[1])
    assert result.results[:2].equals(sound.results)
    store = Store(str(out / "store"))
    for file in damaged:
        assert store.folder(str(file.parent.relative_to(out / "store"))) == file.parent


def test_examples_that_were_deleted_are_rebuilt(sound, out):
    shutil.rmtree(out / "store/examples")
    assert run(out).predictions().equals(sound.predictions())


def test_a_record_that_is_cut_short_is_named_and_the_next_run_writes_it_anew(sound, out):
    file = out / "small/sweep.json"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(sweeper.BadInput, match=r"sweep\.json is damaged"):
        status(out=out)
    assert not run(out)._sweep.results.fresh
    assert sweeper.load("small", out).results.equals(sound.results)


@pytest.mark.parametrize("kept", [0.5, 0.00005])
def test_a_damaged_database_is_set_aside_and_rebuilt(sound, out, kept, capsys):
    content = (out / "mlflow.db").read_bytes()
    (out / "mlflow.db").write_bytes(rest := content[: int(kept * len(content))])
    run(out, progress=True)
    assert "mlflow.damaged-1.db" in capsys.readouterr().out
    assert (out / "mlflow.damaged-1.db").read_bytes() == rest
    assert len(mlflow_runs(out, "small")[1]) == len(mlflow_runs(sound.folder.parent, "small")[1])
    with closing(sqlite3.connect(out / "mlflow.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)


@pytest.mark.parametrize(
    "pins", ["{", "[]", {"precision": "fp16"}, {"precision": 32}, {"a/b@main": {"path": "a/b"}}]
)
def test_mistyped_pins_are_named(tmp_path, pins):
    models = [{"name": "m", "path": "a/b"}] if "a/b" in str(pins) else ["majority"]
    file = space(tmp_path, precision="auto", models=models)
    (tmp_path / "pins.json").write_text(pins if isinstance(pins, str) else json.dumps(pins))
    with pytest.raises(sweeper.BadInput, match=r"pins\.json cannot be used"):
        plan_of(file, tmp_path)
    (tmp_path / "pins.json").unlink()
    assert plan_of(file, tmp_path, ["models=[majority]"]).cells
