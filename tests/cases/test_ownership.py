"""We delete and overwrite only what is ours, and leave text and passwords to those who had them."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import sweeper

pytestmark = pytest.mark.slow

SWEEP = [sys.executable, str(Path(__file__).parents[2] / "sweep.py")]
BASELINE = {"models": ["majority"], "tasks": ["synthetic-intent"], "corpus": None}
QUICK = {"seeds": 1}
SECRET = "quetzal"


def command(*arguments):
    done = subprocess.run([*SWEEP, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def written(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    return file


def contents(*folders):
    return {file: file.read_bytes() for f in folders for file in f.rglob("*") if file.is_file()}


@pytest.fixture
def tickets(tmp_path):
    things = [first + second for first in "bdfgklmn" for second in ("ar", "et", "ix", "on", "ug")]
    rows = [(f"{verb} the {SECRET} {t}", verb) for verb in ("book", "cancel") for t in things]
    with (tmp_path / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return tmp_path / "tickets.csv"


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_clean_frees_our_entries_and_leaves_the_users_files(tmp_path, checkpoint, tickets):
    disk = tmp_path / "disk"
    for file in checkpoint("bert").iterdir():
        (disk / "checkpoints/mine").mkdir(parents=True, exist_ok=True)
        (disk / "checkpoints/mine" / file.name).write_bytes(file.read_bytes())
    for name in ("checkpoints/mine", f"uploads/{'ab' * 32}", "encode", "running/today"):
        written(disk / name / "result.json", {"accuracy": 0.9})
    theirs = contents(disk)
    model, out = disk / "checkpoints/mine", tmp_path / "out"
    sweeper.sweep(model=model, task=tickets, out=out, storage=disk, set=QUICK, inline=True)
    assert list(disk.glob("encode/*/*.npy"))
    command("clean", "--out", out)
    assert contents(disk).items() >= theirs.items()
    assert not list(disk.glob("encode/*/*.npy"))


def test_a_first_run_leaves_a_folder_of_the_users_alone(tmp_path):
    for name in ("results.csv", "figures/layers-mine.png", "sweep.json"):
        written(tmp_path / "s" / name, "mine")
    theirs = contents(tmp_path / "s")
    file = written(tmp_path / "s.yaml", BASELINE)
    first, again = (sweeper.sweep(file, out=tmp_path, inline=True) for _ in range(2))
    assert contents(tmp_path / "s") == theirs
    assert first.folder == again.folder
    assert (first.folder / "report.html").exists()
    assert any(f"`{first.name}`" in note for note in first.notes)
    with pytest.raises(sweeper.BadInput, match="no sweep wrote"):
        sweeper.sweep(file, name="s", out=tmp_path, inline=True)


def test_two_spaces_of_one_name_keep_a_folder_each(tmp_path):
    def run(folder, **options):
        return sweeper.sweep(tmp_path / folder / "s.yaml", out=tmp_path, inline=True, **options)

    written(tmp_path / "a/s.yaml", BASELINE)
    written(tmp_path / "b/s.yaml", BASELINE | {"tasks": ["synthetic-topic"]})
    names = [run(folder).name for folder in "ab"]
    assert [sweeper.load(name, tmp_path).summary.task[0] for name in names] == [
        "synthetic-intent",
        "synthetic-topic",
    ]
    assert [run(folder, dry_run=True).name for folder in "ab"] == names

    # Neither moving, widening nor editing makes it another sweep.
    written(tmp_path / "moved/s.yaml", BASELINE)
    assert run("moved", dry_run=True).name == "s"
    wider = {"seeds": 7, "tasks": ["synthetic-intent", "synthetic-topic"]}
    assert run("a", dry_run=True, set=wider).name == "s"
    written(tmp_path / "a/s.yaml", BASELINE | {"metric": "mcc"})
    assert run("a", dry_run=True).name == "s"


def test_a_question_with_other_settings_leaves_the_first_answer(tmp_path, checkpoint, tickets):
    def ask(representation):
        changes = QUICK | {"representations": [representation]}
        return sweeper.sweep(
            model=checkpoint("bert"), task=tickets, out=tmp_path, set=changes, inline=True
        )

    first = ask("states")
    report, labels = (first.folder / "report.html").read_bytes(), first.predict(["book it"])
    second = ask("embeddings")
    assert (first.folder / "report.html").read_bytes() == report
    kept = sweeper.load(first.name, tmp_path)
    assert kept.predict(["book it"], representation="states") == labels
    assert "embeddings" in set(sweeper.load(second.name, tmp_path).summary.representation)


class Vault(LocalFileSystem):
    """A remote store that asks for a password. Only its network is missing."""

    protocol = "vault"

    def __init__(self, password, **_):
        assert password == "hunter2"
        super().__init__(auto_mkdir=True)

    @staticmethod
    def _get_kwargs_from_urls(path):
        return {"password": fsspec.utils.infer_storage_options(path).get("password")}

    @classmethod
    def _strip_protocol(cls, path):
        return fsspec.utils.infer_storage_options(str(path))["path"]


def test_the_password_of_a_store_is_saved_nowhere(tmp_path, monkeypatch):
    fsspec.register_implementation("vault", Vault, clobber=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    uri, out = f"vault://me:hunter2@host{tmp_path}/disk", tmp_path / "out"
    result = sweeper.sweep(BASELINE, "s", out, inline=True, storage=uri)
    assert [file for file, content in contents(tmp_path).items() if b"hunter2" in content] == []
    with pytest.raises(sweeper.BadInput, match="SWEEPER_STORAGE"):
        sweeper.load("s", out)
    monkeypatch.setenv("SWEEPER_STORAGE", uri)
    assert sweeper.load("s", out).summary.equals(result.summary)


@pytest.mark.parametrize("private", ["file", "folder"])
def test_private_text_stays_private(tmp_path, checkpoint, tickets, usual_umask, private):
    source, out = tmp_path / "home/tickets.csv", tmp_path / "out"
    written(source, tickets.read_text())
    source.chmod(0o600) if private == "file" else source.parent.chmod(0o700)
    sweeper.sweep(model=checkpoint("bert"), task=source, name="s", out=out, set=QUICK, inline=True)
    if private == "file":
        command("report", "--out", out)
    holding = [
        file
        for file, content in contents(out).items()
        if file.suffix in (".parquet", ".npy", ".safetensors", ".html")
        or SECRET.encode() in content.replace(b" ", b"").replace(b"#", b"")
    ]
    assert {file.suffix for file in holding} >= {".parquet", ".html", ".json"}
    assert [file for file in holding if file.stat().st_mode & 0o077] == []


def test_public_text_stays_public_and_predictions_follow_their_files(
    tmp_path, tickets, usual_umask
):
    space = BASELINE | {"tasks": [{"name": "tickets", "file": tickets}]}
    tickets.chmod(0o644)
    result = sweeper.sweep(space, "s", tmp_path, inline=True)
    assert (result.folder / "report.html").stat().st_mode & 0o777 == 0o644
    existing, new = written(tmp_path / "existing.csv", ""), tmp_path / "new.csv"
    existing.chmod(0o600)
    command("predict", "s", tickets, "--out", tmp_path, "--to", existing)
    tickets.chmod(0o600)
    command("predict", "s", tickets, "--out", tmp_path, "--to", new)
    assert [file.stat().st_mode & 0o777 for file in (existing, new)] == [0o600, 0o600]
    assert SECRET in existing.read_text()
