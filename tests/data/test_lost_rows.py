"""No row of a user's file disappears without a word."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from spaces import read_dialogs

from trainables.data.files import dialogs
from trainables.data.files.dataset import read_corpus, read_task
from trainables.data.records import DataError

ROWS = [[f"parcel {n} is late", ("post", "shop")[n % 2]] for n in range(40)]


def table(folder, rows, delimiter=",", header=("text", "label")):
    """As a script writes it that knows nothing of quoting."""
    path = folder / ("mine.tsv" if delimiter == "\t" else "mine.csv")
    path.write_text("".join(delimiter.join(row) + "\n" for row in filter(None, [header, *rows])))
    return path


def pairs(splits):
    return sorted([*e.turns, e.label] for examples in splits.values() for e in examples)


def with_quotation(rows, opens, closes):
    rows = [list(row) for row in rows]
    rows[opens][0], rows[closes][0] = f'"{rows[opens][0]}', f'{rows[closes][0]}"'
    return rows


@pytest.mark.parametrize("delimiter", ["\t", ",", ";", "|", ", "])
@pytest.mark.parametrize("closes", [4, 30])
@pytest.mark.parametrize("order", [1, -1], ids=["label last", "label first"])
def test_a_quotation_across_rows_is_refused_and_its_remedy_works(
    tmp_path, delimiter, closes, order
):
    rows, header = with_quotation(ROWS, 3, closes), ("text", "label")[::order]
    path = table(tmp_path, [row[::order] for row in rows], delimiter, header)
    with pytest.raises(DataError, match=rf"line 5: a quotation .* closes on line {closes + 2},"):
        read_task(path)
    path.write_text(path.read_text().replace('"parcel 3 is late', '"""parcel 3 is late"'))
    assert pairs(read_task(path)) == sorted(rows)


def test_a_quotation_is_noticed_whatever_it_swallows(tmp_path):
    whole_class = [*ROWS, *([f"fee {n}", "bank"] for n in range(5)), ROWS[0]]
    with pytest.raises(DataError, match="line 42: a quotation mark opens"):
        read_task(table(tmp_path, with_quotation(whole_class, 40, 45)))
    commas = [[text.replace(" is", ", it is"), label] for text, label in ROWS[:9]] + ROWS[9:]
    with pytest.raises(DataError, match="line 2: a quotation mark opens"):
        read_task(table(tmp_path, with_quotation(commas, 0, 8)))
    for delimiter in ",\t":
        path = table(tmp_path, with_quotation(ROWS, 3, 4), delimiter, ("history", "text"))
        with pytest.raises(DataError, match="line 5: a quotation mark opens"):
            read_corpus(path)


@pytest.mark.parametrize("delimiter", ",\t;")
@pytest.mark.parametrize("order", [1, -1], ids=["label last", "label first"])
@pytest.mark.parametrize(
    "text",
    [
        "Dear team,\n\nit is late.\nThanks, Ann",
        "Hi, Tom\nthanks, will do\nbye",
        "I tried the post, shop\nand depot",
        "Where?\nshop, I think\npost, you say",
        "it cost 1,200\nlast year",
        'she said "go"\r\nand went',
        "item\tprice\nlamp",
        "post\nshop\npost",
    ],
)
def test_a_real_cell_of_several_lines_is_one_example(tmp_path, delimiter, order, text):
    frame = pd.DataFrame([[text, "post"], *ROWS], columns=["text", "label"])
    frame.iloc[:, ::order].to_csv(tmp_path / "mine.csv", sep=delimiter, index=False)
    expected = [[text.replace("\r\n", "\n"), "post"], *ROWS]
    assert pairs(read_task(tmp_path / "mine.csv")) == sorted(expected)


def test_among_many_real_cells_of_a_corpus_only_a_long_run_of_rows_is_refused(tmp_path):
    real = [[f'"Hello\n{text}"', reply] for text, reply in ROWS]
    header, price = ("history", "text"), ['"It was 1,200\nor so"', "Yes"]
    splits = read_corpus(table(tmp_path, [*real, price], header=header))
    assert ["It was 1,200\nor so", "Yes", ""] in pairs(splits)
    with pytest.raises(DataError, match="line 82: a quotation mark opens"):
        read_corpus(table(tmp_path, real + with_quotation(ROWS, 0, 3), header=header))


@pytest.mark.parametrize(
    "above", [[["a lost parcel", "post"]], [["a fee", "bank"], ["a loan", "bank"]]]
)
def test_examples_above_the_header_are_refused(tmp_path, above):
    path = table(tmp_path, [["Tickets"], *above, ["text", "label"], *ROWS], header=None)
    with pytest.raises(DataError, match=rf"line 2: .* above the header on line {len(above) + 2}"):
        read_task(path)


def test_notes_above_the_header_are_no_examples(tmp_path):
    notes = [["Exported by", "Ann"], ["Rows", "40"], ["post", ""]]
    path = table(tmp_path, [*notes, ["text", "label"], *ROWS], header=None)
    assert pairs(read_task(path)) == sorted(ROWS)


def test_a_dialog_above_the_header_of_a_corpus_is_refused(tmp_path):
    rows = [[str(n), json.dumps(row)] for n, row in enumerate(ROWS)]
    path = table(tmp_path, [rows[0], ["id", "turns"], *rows[1:]], "\t", header=None)
    with pytest.raises(DataError, match=r"line 1: .* above the header on line 2"):
        read_corpus(path)


@pytest.mark.parametrize("header", ["Text,Label", '\ufeff"text","label"', "text,label,,"])
def test_the_headers_of_joined_files_make_no_class(tmp_path, header):
    rows = [[header], *ROWS[:10], [header], *ROWS[10:], [header]]
    assert pairs(read_task(table(tmp_path, rows))) == sorted(ROWS)


def test_a_row_that_may_be_a_header_or_an_example_is_refused(tmp_path):
    stickers = [[f"sticker {n}", "label"] for n in range(5)]
    with pytest.raises(DataError, match=r"line 47: this row repeats the header, but 'label'"):
        read_task(table(tmp_path, [*ROWS, *stickers, ["text", "label"]]))
    with pytest.raises(DataError, match="line 42: this is a second header"):
        read_task(table(tmp_path, [*ROWS, ["label", "text"], *(row[::-1] for row in ROWS)]))
    media = [*ROWS, *([word, "text"] for word in ("label", "note", "memo"))]
    assert pairs(read_task(table(tmp_path, media))) == sorted(media)


@pytest.mark.parametrize(
    ("odd", "label"),
    [
        ([["no id here", "post", "Ann"]] * 3, "Ann"),
        ([["7", "late", " again", "post", ""]], "again"),
    ],
)
def test_a_shifted_row_makes_no_class(tmp_path, odd, label):
    rows = [[str(n), *row, "Ann"] for n, row in enumerate(ROWS)]
    path = table(tmp_path, rows + odd, header=("id", "text", "label", "checked by"))
    with pytest.raises(DataError, match=rf"line 42: .* cells where most have 4.*'{label}'"):
        read_task(path)


def test_a_row_may_omit_its_empty_last_cells(tmp_path):
    short = [[f"hello {n}", "greeting"] for n in range(4)]
    rows = [[*row, "Yes?"] for row in ROWS] + short
    found = pairs(read_task(table(tmp_path, rows, header=("text", "label", "history"))))
    assert found == sorted([["Yes?", *row] for row in ROWS] + short)


@pytest.mark.parametrize("separator", ["\x0b", "\x0c", "\x1e", "\x85", "\u2028", "\u2029"])
def test_only_line_ends_end_a_row(tmp_path, separator):
    inside = [[text.replace(" ", separator), label] for text, label in ROWS]
    assert pairs(read_task(table(tmp_path, inside))) == sorted(inside)
    path = table(tmp_path, ROWS)
    path.write_text(path.read_text().replace("\nparcel 9", f"{separator}parcel 9"))
    with pytest.raises(DataError, match="line 10: 3 cells under a header of 2"):
        read_task(path)


def json_lines(folder, first):
    rest = (json.dumps({"text": text, "label": label}) for text, label in ROWS)
    (folder / "mine.jsonl").write_text("\n\ufeff".join([first, *rest]))
    return folder / "mine.jsonl"


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ('{"text": "one", "label": "post", "text": "two", "label": "shop"}', "text"),
        ('{"text": "one", "label": "post", "label": "shop"}', "label"),
        ('{"messages": [{"content": "one", "content": "two"}], "label": "post"}', "content"),
        (json.dumps({"turns": '[{"text": "one", "text": "two"}]', "label": "post"}), "text"),
    ],
)
def test_a_repeated_json_key_is_refused(tmp_path, line, key):
    with pytest.raises(DataError, match=f"line 1: one object has the key '{key}' twice"):
        read_task(json_lines(tmp_path, line))


def test_a_repeated_key_that_is_not_read_does_no_harm(tmp_path):
    path = json_lines(tmp_path, '{"id": 1, "id": 2, "text": "one", "label": "post"}')
    assert pairs(read_task(path)) == sorted([["one", "post"], *ROWS])


def test_lone_turns_are_counted_and_refused_if_they_are_most_of_a_corpus(tmp_path):
    lone = [["", f"anyone at {n}?"] for n in range(41)]
    path, notes = table(tmp_path, ROWS + lone[:3], header=("history", "text")), []
    splits = read_corpus(path, note=notes.append)
    assert sum(map(len, splits.values())) == 40
    assert "line 42: this row has a single turn, as do 3 of the 43 rows" in notes[0]
    with pytest.raises(DataError, match=r"line 42: .* 41 of the 81 rows .* needs two turns"):
        read_corpus(table(tmp_path, ROWS + lone, header=("history", "text")))


def under_a_cap(path, megabytes):
    script = f"""
import pathlib, resource
from trainables.data.files.dataset import read_task
resource.setrlimit(resource.RLIMIT_AS, ({megabytes} << 20,) * 2)
read_task(pathlib.Path({str(path)!r}))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=20
    )
    return done.stderr.splitlines()[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize("name", ["mine.csv", "mine.jsonl"])
def test_what_memory_cannot_hold_is_refused_before_it_is_read(tmp_path, name):
    path = tmp_path / name
    with path.open("w") as file:
        file.write("text,label\nhi,a\n")
        file.truncate(1 << 30)  # a hole, which takes no room on the disk
    assert f"DataError: {path}, line 3: this line has over 10,000,000" in under_a_cap(path, 4096)
    path.write_text("text,label\n" + "a,b\n" * 5_000_000)
    assert f"DataError: {path} is too large to read" in under_a_cap(path, 4096)


def test_long_lines_below_the_limit_are_read(tmp_path):
    rest = (json.dumps({"text": text, "label": label, "photo": ""}) for text, label in ROWS)
    path = tmp_path / "mine.jsonl"
    path.write_text("\n".join(rest).replace('""', json.dumps("x" * 6_000_000), 2))
    assert pairs(read_task(path)) == sorted(ROWS)


def test_running_out_of_memory_all_the_same_is_a_refusal(tmp_path, monkeypatch):
    monkeypatch.setattr(dialogs, "of_rows", lambda *_: bytes(1 << 60))
    for read in (read_task, read_corpus, read_dialogs):
        with pytest.raises(DataError, match=r"mine\.csv is too large to read"):
            read(table(tmp_path, ROWS))
