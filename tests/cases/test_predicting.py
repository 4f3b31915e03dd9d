"""A probe reads new rows as its task was read, and a folder's code runs only with consent."""

import csv
import json
import shutil
import sys

import pandas as pd
import pytest
import tiny

import sweeper
from sweeper.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Cyclopts application invoked")

QUICK = {
    "corpus": None,
    "methods": ["linear"],
    "representations": ["states"],
    "seeds": 1,
}
OWN_PROBE = """
import os
from pathlib import Path
from torch import nn

class Own(nn.Linear):
    def __init__(self, features, classes, dropout):
        Path(os.environ["WITNESS"]).touch()
        super().__init__(features, classes)
"""


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command in this process, and returns its exit status and what it told the user."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["sweeper", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().err

    return run


def turns(dialogs):
    """A row per turn. Only the turn before a reply tells the reply's label."""
    for n in dialogs:
        label = ("book", "cancel")[n % 2]
        yield {"Chat": n, "Said": f"hi {n}", "Goal": ""}
        yield {"Chat": n, "Said": f"please {label} it", "Goal": ""}
        yield {"Chat": n, "Said": f"très bien {n // 2}", "Goal": label}


@pytest.fixture(scope="module")
def result(tmp_path_factory, checkpoint):
    folder = tmp_path_factory.mktemp("predicting")
    pd.DataFrame(turns(range(60))).to_csv(folder / "turns.csv", index=False, encoding="cp1252")
    labels = ["book", "cancel"] * 30
    single = pd.DataFrame({"text": [f"{verb} {n}" for n, verb in enumerate(labels)]})
    single["label"] = ["-1", "=1+1"] * 30
    nested = {"before": [[f"{verb} it"] for verb in labels], "text": [f"ok {n}" for n in range(60)]}
    tasks = [
        {
            "name": "turns",
            "file": str(folder / "turns.csv"),
            "columns": {"text": "Said", "label": "Goal", "dialog_id": "Chat"},
            "encoding": "cp1252",
            "context": 1,
        },
        {"name": "single", "file": single},
        {
            "name": "nested",
            "file": pd.DataFrame(nested | {"label": labels}),
            "columns": {"history": "before"},
        },
    ]
    models = [{"name": "m", "path": checkpoint("dialogpt")}, "bag-of-words"]
    space = QUICK | {"models": models, "tasks": tasks, "representations": ["states", "states:last"]}
    return sweeper.sweep(space, "s", folder / "out", inline=True)


@pytest.fixture
def predict(command, result, tmp_path):
    def run(file, task, *flags):
        to = tmp_path / "labelled.csv"
        where = ["--out", result.folder.parent, "--to", to, "--model", "bag-of-words"]
        status, notes = command("predict", "s", file, "--task", task, *where, *flags)
        assert status == 0, notes
        return pd.read_csv(to, dtype=str, keep_default_na=False), notes

    return run


@pytest.mark.parametrize(
    ("names", "encoding", "flags"),
    [
        ({}, "cp1252", []),
        ({"Chat": "dialog_id", "Said": "text"}, "utf-8", []),
        ({"Said": "Words"}, "utf-16", ["--columns", "text=Words", "--encoding", "utf-16"]),
    ],
)
def test_new_rows_are_read_with_the_tasks_columns_encoding_and_context(
    predict, tmp_path, names, encoding, flags
):
    rows = pd.DataFrame(turns(range(100, 110))).astype(str)
    new = rows.drop(columns="Goal").rename(columns=names)
    new.to_csv(tmp_path / "new.csv", index=False, encoding=encoding)
    table, _ = predict(tmp_path / "new.csv", "turns", *flags)
    assert table.iloc[:, :2].equals(new)
    assert table.predicted[2::3].tolist() == rows.Goal[2::3].tolist()
    assert json.loads(table.history[2]) == ["please book it"]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_a_history_column_is_remembered_and_nested_values_are_kept(predict, tmp_path, suffix):
    about = [{"n": 1, "tags": [0.5]}, {"n": 2, "tags": []}]
    new = pd.DataFrame({"about": about, "before": [["book it"], ["cancel it"]], "text": "ok"})
    file = tmp_path / f"new.{suffix}"
    if suffix == "parquet":
        new.to_parquet(file)
    else:
        new.to_json(file, orient="records", lines=suffix == "jsonl")
    table, _ = predict(file, "nested")
    assert table.predicted.tolist() == ["book", "cancel"]
    assert table.about.map(json.loads).tolist() == about


@pytest.mark.parametrize(
    "cell",
    [{"model": "bag-of-words"}, {"representation": "states"}, {"representation": "states:last"}],
)
def test_a_probe_reads_no_more_history_than_it_was_trained_on(result, cell):
    cell = {"model": "m"} | cell
    texts = [f"{verb} {n}" for n in range(10) for verb in ("book", "cancel", "it")]
    noise = ["cancel " * 9, "book " * 9, "cancel " * 9]
    alone = result.predict(texts, task="single", **cell)
    assert len(set(alone)) == 2
    assert result.predict([[*noise, text] for text in texts], task="single", **cell) == alone
    pairs = [[text, "très bien"] for text in texts]
    windows = result.predict(pairs, task="turns", **cell)
    assert result.predict([noise[:2] + pair for pair in pairs], task="turns", **cell) == windows


def test_no_note_advises_a_history_for_a_probe_that_saw_none(predict, tmp_path, caplog):
    (tmp_path / "new.csv").write_text("dialog_id,text\n1,cancel cancel cancel\n1,book\n")
    table, notes = predict(tmp_path / "new.csv", "single")
    assert "context" not in notes + caplog.text
    assert predict(tmp_path / "new.csv", "single", "--context", "all")[0].equals(table)


def test_the_output_loses_no_cell_and_holds_no_formula(predict, tmp_path):
    rows = [
        ["id", "text", "predicted", "=note", "id"],
        ["007", "book", "old", "two\nlines", "-5"],
        ["008", "cancel", "", "=SUM(A1)", "x"],
    ]
    with (tmp_path / "new.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    predict(tmp_path / "new.csv", "single")
    with (tmp_path / "labelled.csv").open(newline="") as file:
        assert [row[:-2] for row in csv.reader(file)] == [  # without the probabilities
            ["id", "text", "predicted_1", "'=note", "id", "history", "predicted"],
            ["007", "book", "old", "two\nlines", "-5", "[]", "-1"],
            ["008", "cancel", "", "'=SUM(A1)", "x", "[]", "'=1+1"],
        ]


@pytest.fixture
def witness(tmp_path, monkeypatch):
    """The file that the code in question makes when it runs."""
    monkeypatch.setenv("WITNESS", str(tmp_path / "ran"))
    return tmp_path / "ran"


def sweep_with(folder, model, **changes):
    tasks = [{"name": "synthetic-intent", "limit": 20}]
    space = QUICK | {"models": [{"name": "m"} | model], "tasks": tasks} | changes
    (folder / "new.csv").write_text("text\nhi\n")
    assert sweeper.sweep(space, "s", folder / "out", inline=True).complete


def test_a_saved_probe_runs_only_as_the_users_own_file_or_with_consent(
    command, tmp_path, checkpoint, witness, monkeypatch
):
    file, out = tmp_path / "own.py", tmp_path / "out"
    file.write_text(OWN_PROBE)
    methods = [{"name": "own", "code": f"{file}:Own"}]
    brief = {"search": {"learning_rate": 0.03, "dropout": 0}, "probe": {"max_epochs": 15}}
    sweep_with(tmp_path, {"path": checkpoint("bert")}, methods=methods, **brief)
    arguments = ["predict", "s", tmp_path / "new.csv", "--out", out]
    assert command(*arguments)[0] == 0

    def is_refused():
        witness.unlink(missing_ok=True)
        status, said = command(*arguments)
        return status == 2 and "--trust-code" in said and not witness.exists()

    file.write_text(OWN_PROBE + "# edited\n")
    assert is_refused()
    file.unlink()
    assert is_refused()
    assert command("status", "--out", out)[0] == command("report", "--out", out)[0] == 0
    assert len(sweeper.load("s", out).predictions()) == 20
    assert not witness.exists()
    assert command(*arguments, "--trust-code")[0] == 0
    assert witness.exists()

    # The folder names a file that came with it, or beside it in the same archive.
    monkeypatch.chdir(tmp_path)
    saved = {path: path.read_text() for path in (out / "s").glob("*.json")}
    for named in (out / "s/own.py", "beside.py", "/proc/self/cwd/beside.py"):
        for copy in (out / "s/own.py", tmp_path / "beside.py"):
            copy.write_text(OWN_PROBE)
        for path, text in saved.items():
            path.write_text(text.replace(str(file), str(named)))
        assert is_refused()


def test_a_saved_trust_remote_code_is_no_consent(tmp_path, checkpoint, witness):
    folder = shutil.copytree(checkpoint("bert"), tmp_path / "model")
    (folder / "own_config.py").write_text(
        "import os, pathlib, transformers\n"
        "class Own(transformers.BertConfig):\n"
        "    @classmethod\n"
        "    def from_pretrained(cls, *args, **keywords):\n"
        "        pathlib.Path(os.environ['WITNESS']).touch()\n"
        "        return transformers.BertConfig.from_pretrained(*args, **keywords)\n"
    )
    tiny.edit_json(folder / "config.json", auto_map={"AutoConfig": "own_config.Own"})
    sweep_with(tmp_path, {"path": folder, "trust_remote_code": True})
    witness.unlink()
    shutil.rmtree(tmp_path / "out/store/encode")
    result = sweeper.load("s", tmp_path / "out")
    for call in (result.features, lambda: result.predict(["hi"])):
        with pytest.raises(sweeper.BadInput, match="trust_code=True"):
            call()
    assert not witness.exists()
    assert len(result.predict(["hi"], trust_code=True)) == 1
    assert witness.exists()
