"""No class appears in a user's task by accident."""

import csv
from collections import Counter

import pytest

from sweeper.cli.data import data
from trainables.data.files.dataset import read_task
from trainables.data.records import DataError


def task(folder, labels, **held_out):
    """`labels` are the whole file, or its train split if another is given."""
    splits = {"train" if held_out else "": labels} | held_out
    rows = [(label, split) for split, part in splits.items() for label in part]
    with (folder / "mine.csv").open("w", newline="", encoding="utf-8") as file:
        numbered = ([f"request {n}", *row] for n, row in enumerate(rows))
        csv.writer(file).writerows([["text", "label", "split"], *numbered])
    return folder / "mine.csv"


def sizes(path):
    return Counter(example.label for part in read_task(path).values() for example in part)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(("1", same) for same in ("1.0", "01", "1e0", "+1", "1.", "10E-1", "１", "'1")),
        ("1", "[1]"),
        ("1", "(1,)"),
        ("1", "True"),
        ("-1", "−1.00"),
        ("0.5", ".50"),
        ("2.5", "2,5"),
        ("true", "TRUE"),
        ("refund", "['refund']"),
        ("refund", '"refund"'),
        ("refund", "b'refund'"),
        ("refund", "re\u00adfund"),
        ("late fee", "late_fee"),
    ],
)
def test_two_spellings_of_a_class_are_refused_with_both_lines(tmp_path, one, other):
    with pytest.raises(DataError) as error:
        read_task(task(tmp_path, ["0", one, other] * 8))
    assert f"line 4: the label {other!r} differs from {one!r} on line 3" in str(error.value)


@pytest.mark.parametrize(
    "several",
    [
        *("[0, 1]", "[0 1]", "(0, 1)", "{0, 1}", "[]", "set()", "[0. 1.]", "tensor([0, 1])"),
        *("['x', 'y']", '["x","y"]', "['x' 'y']", "[x, y]", "{x,y}", 'c("x", "y")'),
        *("0,1", "0 1", "1;0", "late|lost", "lost, late"),
    ],
)
def test_several_labels_in_a_cell_are_refused(tmp_path, several):
    with pytest.raises(DataError, match=r"line 6: the label .* is a list of labels"):
        read_task(task(tmp_path, ["0", "1", "late", "lost", several] * 5))


def test_the_same_labels_in_another_order_are_a_list(tmp_path):
    with pytest.raises(DataError, match="line 3: the label 'b;a' is a list"):
        read_task(task(tmp_path, ["a;b", "b;a"] * 8))


@pytest.mark.parametrize(
    ("classes", "missing"),
    [
        *((["late", "lost"], word) for word in ("nan", "NaN", "NULL", "<NA>", "#N/A", "\\N")),
        *((["0", "1"], word) for word in ("None", "NA", "n/a", "?", "-", "inf")),
        (["True", "False"], "None"),
    ],
)
def test_a_missing_value_is_no_class(tmp_path, classes, missing):
    with pytest.raises(DataError) as error:
        read_task(task(tmp_path, [*classes, missing] * 8))
    assert f"line 4: the label {missing!r} stands for a missing value" in str(error.value)


@pytest.mark.parametrize("labels", [["late", "lost", "None"], ["EU", "AS", "NA"], [".5", "!", "?"]])
def test_a_class_that_may_be_a_missing_value_is_read_with_a_warning(tmp_path, caplog, labels):
    assert sizes(task(tmp_path, labels * 8)) == dict.fromkeys(labels, 8)
    assert f"line 4: {labels[2]!r} is read as a class" in caplog.text


@pytest.mark.parametrize(
    "labels",
    [
        ["yes", "no", "yes/no"],
        ["a", "b", "a+b", "=1+1", "<b>"],
        ["-1", "1"],
        ["-2", "-1", "0", "1", "2"],
        ["01", "02", "10"],
        ["[0]", "[1]"],
        ["[laughs]", "(no answer)", "answer"],
        ["(0, 5]", "(5, 10]"],
        ["Food, hot", "Food, cold", "Food"],
        ["A", "A-", "A+", "C", "C++", "C#"],
        ["1", "1,5", "2", "4,5", "5"],
        ["9007199254740992", "9007199254740993"],
        [str(n / 2) for n in range(1, 11)],
        [f"{n}.0" for n in range(77)],
        [f"{chapter}.{section}" for chapter in range(1, 5) for section in range(1, 5)],
    ],
    ids=lambda labels: " ".join(labels[:3]),
)
def test_real_classes_stay_as_written(tmp_path, caplog, labels):
    assert sizes(task(tmp_path, labels * 8)) == dict.fromkeys(labels, 8)
    assert all("If they are ratings, give --target number" in note for note in caplog.messages)


@pytest.mark.parametrize(
    "scores",
    [
        [str(n / 10) for n in range(11)] * 8,
        [str(n / 5) for n in range(5, 26)] * 8,
        [f"{1 + n / 97:.3f}" for n in range(1, 60)],
        [f"0,{n}" for n in range(11, 40)] * 8,
    ],
)
def test_scores_are_no_classes_unless_they_are_renamed(tmp_path, scores):
    with pytest.raises(DataError, match=r"line \d: .* look like scores"):
        read_task(task(tmp_path, scores, test=scores))
    renamed = [f"c{score}" for score in scores]
    assert sizes(task(tmp_path, renamed, dev=renamed, test=renamed)) == Counter(renamed * 3)


@pytest.mark.parametrize("split", ["validation", "test"])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["-1"] * 20, "line 42: the {} label '-1' stands for a hidden label"),
        (["late", "lost", "?"], "line 44: the {} label '?' stands for a hidden label"),
        (["unknown"] * 3, "line 42: neither 'unknown' nor any other {} label occurs in train"),
        (["0", "1"] * 5, "line 42: neither '0' nor any other {} label occurs in train"),
        (["late"] * 20, "line 42: all 20 {} examples have the label 'late'"),
    ],
)
def test_hidden_labels_are_refused(tmp_path, split, labels, message):
    train = ["late", "lost"] * 20
    other = "dev" if split == "test" else "test"
    with pytest.raises(DataError) as error:
        read_task(task(tmp_path, train, **{split: labels, other: train}))
    assert message.format(split) in str(error.value)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (["-1", "1"] * 20, ["-1", "1"] * 5),
        (["late", "lost"] * 20, ["late", "lost", "other"]),
        (["late"] * 37 + ["lost"] * 3, ["late"] * 12),
    ],
)
def test_a_test_split_may_have_a_new_class_or_lack_a_rare_one(tmp_path, train, test):
    assert [e.label for e in read_task(task(tmp_path, train, test=test))["test"]] == test


def test_a_label_that_occurs_once_in_a_given_split_gets_a_note(tmp_path):
    notes, labels = [], ["late", "lost"] * 20
    read_task(task(tmp_path, [*labels, "lsot"], test=labels), note=notes.append)
    (note,) = notes
    assert "line 42: the label 'lsot' occurs only once." in note


def test_the_data_command_counts_the_classes(tmp_path, capsys):
    data(str(task(tmp_path, ["late"] * 20 + ["lost"] * 9)), data_dir=tmp_path)
    assert "2 classes: 'late' 20, 'lost' 9" in capsys.readouterr().out
    many = [f"c{n}" for n in range(30) for _ in range(40 - n)]
    data(str(task(tmp_path, many)), data_dir=tmp_path)
    assert "'c9' 31, ..., 'c20' 20" in " ".join(capsys.readouterr().out.split())
