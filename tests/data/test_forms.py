"""Parquet, JSON arrays, workbooks, chat logs and a file per split, held to what CSV gives."""

import json
import re
import shlex

import datasets
import openpyxl
import pandas as pd
import pytest
from spaces import read_dialogs, space

from sweeper.api.plain import dialogs_in
from sweeper.errors import BadInput
from sweeper.inputs.datasets import prepare, request_id
from sweeper.space import space_file
from sweeper.space.data_spec import Task, parse_columns
from trainables.data.files import table
from trainables.data.files.dataset import read_task
from trainables.data.records import DataError
from trainables.store.entries import Store

FRAME = pd.DataFrame({"text": [f'Café, "no." {n}' for n in range(40)], "label": [0, 1] * 20})
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.parquet": pd.DataFrame.to_parquet,
    "floats.parquet": lambda frame, path: frame.astype({"label": float}).to_parquet(path),
    "kinds.parquet": lambda frame, path: frame.astype({"label": "category"}).to_parquet(path),
    "a.json": lambda frame, path: frame.to_json(path, orient="records"),
    "pretty.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "a.xlsx": pd.DataFrame.to_excel,
    "inset.xlsx": lambda frame, path: frame.to_excel(path, startrow=3, startcol=2),
}


@pytest.fixture
def save(tmp_path):
    def save(frame, name="a.csv"):
        WRITERS[name](frame, tmp_path / name)
        return tmp_path / name

    return save


def labels(examples):
    return [example.label for example in examples]


def numbered(path, numbers, names=("no", "yes")):
    rows = {"text": [f"{path.stem} {n}" for n in range(len(numbers))], "label": numbers}
    dataset = datasets.Dataset.from_dict(rows)
    dataset.cast_column("label", datasets.ClassLabel(names=list(names))).to_parquet(path)
    return path


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False)
    return path


@pytest.mark.parametrize("name", list(WRITERS)[1:])
def test_every_kind_of_file_gives_the_same_splits(save, name):
    assert read_task(save(FRAME, name)) == read_task(save(FRAME))


@pytest.mark.parametrize(
    ("name", "place"),
    [("a.parquet", "row 5"), ("a.json", "item 5"), ("inset.xlsx", "sheet 'Sheet1', row 9")],
)
def test_a_message_names_the_row(save, name, place):
    frame = FRAME.assign(label=FRAME.label.where(FRAME.index != 4))
    with pytest.raises(DataError, match=f"{name}, {place}: there is no label"):
        read_task(save(frame, name))


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.json"])
def test_half_a_file_is_refused(save, name):
    path = save(FRAME, name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match=r"is damaged|is not JSON"):
        read_task(path)


def test_an_array_may_be_one_long_line(save, monkeypatch):
    monkeypatch.setattr(table, "MAX_LINE", 100)
    assert read_task(save(FRAME, "a.json")) == read_task(save(FRAME))


def test_each_parquet_file_names_its_own_classes(tmp_path):
    train = numbered(tmp_path / "train.parquet", [0, 1] * 10 + [-1])
    test = numbered(tmp_path / "test.parquet", [0, 0, 1], names=("yes", "no"))
    notes = []
    splits = read_task({"train": train, "test": test}, note=notes.append)
    assert sorted(labels(splits["train"] + splits["validation"])) == ["no"] * 10 + ["yes"] * 10
    assert labels(splits["test"]) == ["yes", "yes", "no"]
    assert "train.parquet, row 21: this row has no label, like 1 of" in notes[0]
    with pytest.raises(DataError, match=r"test split has a label.*validation file as `test`"):
        read_task({"train": train, "test": numbered(test, [-1] * 3)})


def test_sheets_are_splits_if_they_are_named_so(tmp_path):
    path, notes = tmp_path / "a.xlsx", []
    about = pd.DataFrame({"About": ["Our tickets"]})
    workbook(path, Notes=about, Train=FRAME[:30], Test=FRAME[30:])
    assert [len(part) for part in read_task(path, note=notes.append).values()] == [27, 3, 10]
    assert "left out: 'Notes'" in notes[0]
    with pytest.raises(DataError, match="sheet 'test', row 1: no column 'label'"):
        read_task(workbook(path, train=FRAME, test=FRAME[["text"]]))
    with pytest.raises(DataError, match="several sheets: 'May', 'June'"):
        read_task(workbook(path, May=FRAME[:20], June=FRAME[20:]))


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    path = workbook(tmp_path / "a.xlsx", tickets=FRAME.sort_values("label"))
    expected, book = read_task(path), openpyxl.load_workbook(path)
    book.active.merge_cells("B2:B21")
    book.save(path)
    assert read_task(path) == expected


CALL = {"name": "look_up", "arguments": "{}"}
SHAREGPT = [
    {"from": " System ", "value": "Be brief."},
    {"from": "gpt", "value": "Yes?"},
    {"from": "function_call", "value": json.dumps(CALL)},
    {"from": "observation", "value": "42"},
    {"from": "human", "value": "Help"},
]
OPENAI = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": "Yes?"},
    {"role": "assistant", "content": None, "function_call": CALL},
    {"role": "function", "name": "look_up", "content": "42"},
    {"role": "user", "content": "Help"},
]


@pytest.mark.parametrize("record", [{"conversations": SHAREGPT}, {"messages": OPENAI}])
@pytest.mark.parametrize("writer", ["json", "pandas", "datasets"])
def test_chat_logs_keep_their_speakers(tmp_path, record, writer):
    path = tmp_path / "a.json"
    path.write_text(json.dumps([record]))
    if writer == "pandas":
        pd.DataFrame([record]).to_parquet(path := tmp_path / "a.parquet")
    if writer == "datasets":
        dataset = datasets.Dataset.from_json(str(path), cache_dir=str(tmp_path))
        dataset.to_parquet(path := tmp_path / "a.parquet")
    [dialog] = dialogs_in(read_dialogs(path))  # as `predict` hands them on
    assert [(message.role, message.text) for message in dialog] == [
        ("system", "Be brief."),
        ("assistant", "Yes?"),
        ("assistant", "look_up({})"),
        ("tool", "42"),
        ("user", "Help"),
    ]


def test_conversations_do_not_displace_a_text(save):
    assert read_task(save(FRAME.assign(conversations=3), "a.json")) == read_task(save(FRAME))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.json", "inset.xlsx"])
@pytest.mark.parametrize("columns", [("sentence", "category"), ("Was gesagt", "Team's")])
def test_the_flag_in_a_message_can_be_pasted(save, name, columns):
    frame = FRAME.set_axis(columns, axis=1).assign(year=2024)
    with pytest.raises(DataError) as error:
        read_task(path := save(frame, name))
    [flag] = shlex.split(re.search("--columns (.*)", str(error.value))[1])
    assert parse_columns(flag) == {"text": columns[0], "label": columns[1]}
    assert read_task(path, parse_columns(flag)) == read_task(save(FRAME))


def test_a_column_of_lists_is_guessed_as_turns_and_an_example_as_no_header(save, tmp_path):
    frame = pd.DataFrame({"dialog": [["Hi", "Yo"]] * 2, "label": [0, 1]})
    with pytest.raises(DataError, match=r"--columns turns=dialog\n.*columns: \{turns: dialog\}"):
        read_task(save(frame))
    FRAME.to_csv(tmp_path / "bare.csv", header=False, index=False)
    with pytest.raises(DataError, match="looks like an example"):
        read_task(tmp_path / "bare.csv")


def test_a_file_per_split_is_found_from_the_space_and_known_by_content(save, tmp_path):
    store = Store(str(tmp_path / "store"))

    def prepared(train, test):
        task = {"name": "t", "file": {"test": test, "train": train}}
        tasks = space_file.load(space(tmp_path, tasks=[task])).tasks
        [found] = prepare(tasks, tmp_path, store).values()
        return list(found.counts.values())

    save(FRAME[:30], "a.parquet")
    save(FRAME[30:])
    assert prepared("a.parquet", "a.csv") == [27, 3, 10]
    assert prepared("a.csv", "a.parquet") == [9, 1, 30]
    save(FRAME[34:])
    assert prepared("a.parquet", "a.csv") == [27, 3, 6]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"file": {"train": "a.csv", "dev": "b.csv"}}, "file: `dev` is not a split"),
        ({"file": {"train": "a.csv", "validation": "b.csv"}}, "give `train` and `test`"),
        ({"file": {"train": "a.csv", "test": "./a.csv"}}, "the same examples"),
        ({"file": ["a.csv", "b.csv"]}, "one per split"),
        ({"file": "a.csv", "dataset": "org/a"}, "both given"),
        ({"file": "a.csv", "columns": {"lable": "x"}}, "lable"),
        ({"file": "a.csv", "subset": "en"}, "`subset` is for a `dataset`"),
        ({"file": "a.csv", "context": True}, "context: should be `all` or a number"),
        ({"dataset": "https://hub/datasets/org/a"}, "a Hub id such as org/name"),
        ({"name": "trec", "context": 2}, "is built in"),
    ],
)
def test_a_mistake_in_naming_data_gets_one_message(tmp_path, keys, message):
    with pytest.raises(BadInput) as error:
        space_file.load(space(tmp_path, tasks=[{"name": "t", **keys}]))
    [problem] = error.value.problems
    assert message in problem


def test_only_the_keys_that_change_the_examples_change_the_request():
    usual = request_id(Task(name="t", file="a.csv"))
    assert request_id(Task(name="t", file="a.csv", metric="mcc")) == usual
    assert request_id(Task(name="t", file="a.csv", context=0)) != usual
    assert request_id(Task(name="t", file="a.csv", unlabelled=-1)) != usual
