"""Reading numbers and sets of labels, and reading a file part by part."""

import json

import pandas as pd
import pytest
from spaces import read_dialogs

from trainables.data.files import new_rows
from trainables.data.files.dataset import read_task
from trainables.data.records import DataError


def labels_in(folder, cells, target, suffix="csv", **keys):
    frame = pd.DataFrame(
        {"text": [f"turn {chr(97 + n)}" for n in range(len(cells))], "label": cells}
    )
    file = folder / f"task.{suffix}"
    if suffix == "csv":
        frame.to_csv(file, index=False)
    else:
        frame.to_json(file, orient="records", lines=True)
    read = read_task(file, target=target, keeps_whole=lambda _: True, **keys)
    return [example.label for example in read["train"]]


@pytest.mark.parametrize("cells", [["1.0", "2.0", "3.0"], ["1.0", "2.0", "2.0", "90.0"]])
def test_a_last_number_that_is_no_total_is_kept(tmp_path, cells):
    assert labels_in(tmp_path, cells, "number") == cells


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_total_is_refused_in_the_file_of_any_split(tmp_path, split):
    files = {name: tmp_path / f"{name}.csv" for name in ("train", "test")}
    for name, file in files.items():
        rows = "".join(f"{name} {chr(97 + n)},{n}\n" for n in range(20))
        file.write_text(f"text,label\n{rows}" + "Total,190\n" * (name == split))
    with pytest.raises(DataError, match=f"{split}.csv, line 22: 190 is the sum"):
        read_task(files, target="number")


def test_a_number_has_one_spelling(tmp_path):
    cells = ["3", "3.50", "3,5", "\N{MINUS SIGN}2", "-0", "1e2", " .5"]
    assert labels_in(tmp_path, cells, "number") == [
        "3.0",
        "3.5",
        "3.5",
        "-2.0",
        "0.0",
        "100.0",
        "0.5",
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "high"], "line 4: the label 'high' is not a number"),
        (["1", "nan", "2"], "line 3: the label 'nan' is not a number"),
        (["1", "2", "1e999"], "is not a number"),
        (["900", "1,200"], "may be a decimal one, or separate thousands"),
        (["2.5", "3", "2", "3.1", "10.62"], "line 6: 10.62 is the sum of all other labels"),
        (["2", "2.0"], "nothing to predict"),
        (["1", "2", "3", "-1"], "often marks a row that nobody has labelled"),
    ],
)
def test_what_is_no_number_is_refused(tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        labels_in(tmp_path, cells, "number")


@pytest.mark.parametrize(
    ("cells", "suffix"),
    [
        (["b; a", "a", "", "b"], "csv"),
        (["a,b", "a", "", "b|b"], "csv"),
        (["['b', 'a']", '["a"]', "[]", "('b',)"], "csv"),
        ([["a", "b"], ["a"], [], ["b"]], "jsonl"),
        ([["a", "b"], ["a"], None, ["b"]], "jsonl"),
    ],
)
def test_a_set_of_labels_has_one_spelling_and_may_be_empty(tmp_path, cells, suffix):
    found = labels_in(tmp_path, cells * 3, "labels", suffix)
    assert list(map(json.loads, found)) == [["a", "b"], ["a"], [], ["b"]] * 3


@pytest.mark.parametrize(
    ("third", "footer"),
    [("a", "```"), ("", "```"), ("a", "Exported on Monday,"), ("a", "Source: ours,\n8 rows,")],
)
def test_a_note_under_the_table_is_no_example_of_the_empty_set(tmp_path, third, footer):
    cells = ["a", "b", third, "a;b", "b", "a", "a", "b"]
    assert len(labels_in(tmp_path, cells, "labels")) == 8
    with (tmp_path / "task.csv").open("a") as file:
        file.write(f"{footer}\n")
    with pytest.raises(DataError, match="line 10: this row has no labels"):
        read_task(tmp_path / "task.csv", target="labels")


def test_a_last_row_may_have_the_empty_set(tmp_path):
    cells = ["a", "b"] * 3
    assert labels_in(tmp_path, [*cells, "[]"], "labels")[-1] == "[]"
    assert labels_in(tmp_path, [*cells, None], "labels", "jsonl")[-1] == "[]"
    assert labels_in(tmp_path, ["", *cells, ""], "labels")[-1] == "[]"
    assert labels_in(tmp_path, [*cells, *[""] * 4], "labels").count("[]") == 4


def test_an_empty_cell_is_unlabelled_where_the_empty_set_is_spelled_out(tmp_path):
    notes = []
    found = labels_in(tmp_path, ["a", "[]", "", "a;rare", "a"], "labels", note=notes.append)
    assert found == ['["a"]', "[]", '["a"]', '["a"]']
    assert "line 4: this row is unlabelled" in notes[0]
    assert "are left out: 'rare'" in notes[1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["[0, 1]", "[1, 1]"] * 3, "not a flag for each"),
        (["a", "A;b"] * 3, "differs from"),
        (["['a' 'b']"] * 3, "are no list"),
    ],
)
def test_sets_that_would_be_misread_are_refused(tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        labels_in(tmp_path, cells, "labels")


@pytest.mark.parametrize(
    ("cells", "suffix", "flag"),
    [
        ([n / 7 for n in range(20)], "csv", "--target number"),
        (list(range(20)), "csv", "--target number"),
        (["a", "b", "a;b"] * 3, "csv", "--target labels"),
        ([["a"], ["a", "b"]] * 3, "jsonl", "--target labels"),
    ],
)
def test_classes_that_look_like_another_target_get_its_flag(tmp_path, cells, suffix, flag):
    with pytest.raises(DataError, match=flag):
        labels_in(tmp_path, cells, "classes", suffix)


def test_a_split_of_numbers_covers_their_range(tmp_path):
    words = [f"{a} {b}" for a in "abcdefghij" for b in "abcdefghij"]
    pd.DataFrame({"text": words, "label": range(100)}).to_csv(tmp_path / "t.csv", index=False)
    test = read_task(tmp_path / "t.csv", target="number")["test"]
    assert sorted(float(example.label) // 20 for example in test) == sorted([*range(5)] * 3)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_file_gives_the_same_dialogs_part_by_part(tmp_path, monkeypatch, suffix):
    rows = [(f"d{n // 7}", "ab"[n % 7 % 2], f'say "{n}"\nand more') for n in range(90)]
    frame, file = (
        pd.DataFrame(rows, columns=["dialog_id", "speaker", "text"]),
        tmp_path / f"a.{suffix}",
    )
    save = {"csv": frame.to_csv, "parquet": frame.to_parquet}.get(suffix)
    save(file, index=False) if save else frame.to_json(file, orient="records", lines=True)
    whole = read_dialogs(file)
    monkeypatch.setattr(new_rows, "PART", 9)
    assert read_dialogs(file) == whole
    assert list(map(len, whole[:9])) == [1, 2, 3, 4, 5, 6, 7, 1, 2]
    task = new_rows.TaskReading({}, "utf-8", None, has_history=True, has_roles=True)
    assert max(map(len, new_rows.read_new_rows(file, task, {}, "utf-8", None, print))) < 20


def test_a_later_part_names_its_true_line_and_refuses_a_dialog_that_has_ended(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(new_rows, "PART", 10)
    lines = ["dialog_id,turn_id,text", *(f"{n // 2},{n % 2},hi" for n in range(80)), "0,2,late"]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    with pytest.raises(DataError, match="line 82: the dialog '0' began over 10 rows earlier"):
        read_dialogs(tmp_path / "a.csv")


def test_a_file_that_only_tests_keeps_its_rare_labels(tmp_path):
    file = tmp_path / "task.csv"
    frame = pd.DataFrame({"text": list("abcde"), "label": ["x", "x", "x", "x; rare", "rare"]})
    frame.to_csv(file, index=False)
    read = read_task(file, target="labels", test_only=True)["train"]
    assert sum("rare" in example.label for example in read) == 2
