"""Users' own task and corpus files."""

import json

import pytest

from trainables.data.files.dataset import read_corpus, read_task
from trainables.data.files.dialogs import MAX_CHARACTERS, MAX_TURNS
from trainables.data.records import DataError, Example, dialog_of

CLEAN = """\
text,label,split
Où est le café,NA,train
good day,01,train
你好,None,validation
bye now,NA,test
"""
EXPECTED = {
    "train": [Example(dialog_of(["Où est le café"]), "NA"), Example(dialog_of(["good day"]), "01")],
    "validation": [Example(dialog_of(["你好"]), "None")],
    "test": [Example(dialog_of(["bye now"]), "NA")],
}
SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "header spelling": CLEAN.replace("text,label", '"TEXT", Label '),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "title": 'Our "tickets, 2024\nlabel\n\n' + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "repeated header": CLEAN.replace("bye", "text,label,split\nbye"),
    "split names": CLEAN.replace("train", "Train").replace("validation", "dev"),
    "valid": CLEAN.replace("validation", "valid"),
    "invisible characters": CLEAN.replace(",01", ",\x1b[32m01\x1b[0m\0\u200b"),
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="mine.csv", encoding="utf-8"):
        if isinstance(content, list):
            content, name = "".join(json.dumps(row) + "\n" for row in content), "mine.jsonl"
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return save


def filler(n=20):
    return [{"text": f"line {i}", "label": "ab"[i % 2]} for i in range(n)]


def everything(splits):
    return [example for examples in splits.values() for example in examples]


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_table_as_people_save_it(save, how):
    assert read_task(save(SAVED_AS[how])) == EXPECTED


def test_a_cell_keeps_its_lines_whatever_ends_them_and_a_label_has_one_spelling(save):
    table = CLEAN.replace("good day", '"  good\n    day"').replace("NA", "é")
    expected = read_task(save(table))
    assert expected["train"][0].turns == ("  good\n    day",)
    assert read_task(save(table.replace("\n", "\r\n").replace(",é", ",e\u0301"))) == expected


def test_another_encoding_must_be_named(save):
    assert read_task(save(CLEAN, encoding="utf-16"), encoding="utf-16") == EXPECTED
    with pytest.raises(DataError, match=r"mine\.csv, line 2: this is not utf-8.*`encoding`"):
        read_task(save(CLEAN.replace("你好", "hi"), encoding="cp1252"))
    with pytest.raises(DataError, match="'utf-9' is not a text encoding"):
        read_task(save(CLEAN), encoding="utf-9")


@pytest.mark.parametrize("cell", ['"No" I said', '"""No"" I said"'])
def test_a_tsv_file_may_or_may_not_quote(save, cell):
    path = save(CLEAN.replace(",", "\t").replace("good day", cell), "mine.tsv")
    assert read_task(path)["train"][0].turns == ('"No" I said',)


@pytest.mark.parametrize(
    "form",
    [
        {"turns": ["Hi", "Yes?", "Help"]},
        {"history": ["Hi", "Yes?"], "text": "Help"},
        {"History": '["Hi", "Yes?"]', "text": "Help", "turns": None},
        {"history": "['Hi', 'Yes?']", "text": "Help"},
        {"history": "('Hi', 'Yes?')", "text": "Help"},
        {"context": ["Hi", "Yes?"], "text": "Help"},
        {"history": "\n\nHuman: Hi\n\nAssistant: Yes?", "text": "Help"},
        {"turns": "User: Hi\nAI: Yes?\nUser: Help"},
        {
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "Hi"},
                {"role": "assistant", "content": "Yes?"},
                {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Help"}]},
            ]
        },
    ],
)
def test_every_form_gives_the_same_turns(save, form):
    splits = read_task(save([form | {"label": "a"}, *filler()]))
    assert (("Hi", "Yes?", "Help"), "a") in [(e.turns, e.label) for e in everything(splits)]


def test_plain_history_is_one_turn_and_may_be_empty(save):
    table = "history,text,label\n[laughs] Hi,Yo,a\n" + "".join(
        f",{row['text']},{row['label']}\n" for row in filler()
    )
    examples = everything(read_task(save(table)))
    assert Example(dialog_of(["[laughs] Hi", "Yo"]), "a") in examples
    assert Example(dialog_of(["line 1"]), "b") in examples


def test_json_labels_stay_as_written(save):
    rows = [{"text": f"line {i}", "label": [0, 1.5, False][i % 3]} for i in range(21)]
    assert {e.label for e in everything(read_task(save(rows)))} == {"0", "1.5", "false"}


def test_columns_can_be_named(save):
    path = save(CLEAN.replace("text,label,split", "Turns,User Intent,fold,label,text"))
    assert read_task(path, {"text": "turns", "label": "user_intent", "split": "fold"}) == EXPECTED
    with pytest.raises(DataError, match="no column 'chat'"):
        read_task(save(CLEAN), {"dialog_id": "chat"})


def test_without_a_split_dialogs_stay_whole(save):
    rows = [row | {"dialog_id": i // 4} for i, row in enumerate(filler(80))]
    splits = read_task(save(rows))
    assert {split: len(examples) for split, examples in splits.items()} == {
        "train": 64,
        "validation": 4,
        "test": 12,
    }
    assert not {e.group for e in splits["train"]} & {e.group for e in splits["test"]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "has no examples"),
        ("text,label\n", "has no examples"),
        ("Tickets\ntext,intent\nhi,a\n", "line 2: no column 'label' among 'text', 'intent'"),
        ("text,label,Label\nhi,a,b\n", "line 1: there are two columns 'label'"),
        ('text,label\n"two\nlines",a\nho,\n', "line 4: there is no label"),
        ("text,label\nhi,a\n,b\n", "line 3: there is no `text`"),
        ("text,label\nhi, there,a\n", "line 2: 3 cells under a header of 2"),
        ('text,label\nhi,a\n"ho,b\nhu,b\n', "line 3: cannot read this row"),
        ("text,label\nhi,a\nho,a\n", "line 2: this and every other label is 'a'"),
        ("text,label\nhi,Yes\nho,yes\n", "line 3: the label 'yes' differs from 'Yes' on line 2"),
        ("text,label\nhi,yes\nho,yes.\n", "line 3: the label 'yes.' differs from 'yes'"),
        ("text,label\n1,a\n2,a\n3,a\n4,b\n", "line 5: the label 'b' is too rare"),
        ("text,label\n" + "hi,a\nho,b\n" * 5, "no example can be spared"),
        ("turns,label\n['hi' 'ho'],a\n", "line 2: `turns` is not a list"),
        (f"turns,label\n[0x{'f' * 5000}],a\n", "line 2: `turns` is not a list"),
        ("history,text,label\nNA,hi,a\n", "line 2: the history 'NA' stands for a missing value"),
        (CLEAN.replace("test", "holdout"), "line 5: 'holdout' is not a split"),
        (CLEAN.replace("validation", ""), "line 4: this row has no split"),
        (CLEAN.replace("test", "dev"), "is in the test split"),
        (CLEAN.replace("01", "NA"), "every training example has the label 'NA'"),
    ],
    ids=lambda value: value[:40],
)
def test_a_broken_table_is_refused_with_its_line(save, table, message):
    path = save(table)
    with pytest.raises(DataError) as error:
        read_task(path)
    assert str(error.value).startswith(str(path))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "hi",}', "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('"hi"', "not a JSON object"),
        ('{"text": "hi", "label": NaN}', "no label"),
        ('{"text": "hi", "label": ["a", "b"]}', "several values"),
        ('{"text": "hi", "turns": ["ho"], "label": "a"}', "both `text` and `turns`"),
        ('{"turns": ["hi", " "], "label": "a"}', "last turn is empty"),
        ('{"turns": [["hi"]], "label": "a"}', "a turn is not text"),
        ('{"text": "\\ud83d", "label": "a"}', "half of an emoji"),
        (json.dumps({"text": "x" * (MAX_CHARACTERS + 1), "label": "a"}), "Shorten"),
        (json.dumps({"turns": ["x"] * (MAX_TURNS + 1), "label": "a"}), "Shorten"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_json_line_is_refused_with_its_line(save, line, message):
    with pytest.raises(DataError, match=rf"mine\.jsonl, line 3: .*{message}"):
        read_task(save('{"text": "fine", "label": "a"}\n\n' + line, "mine.jsonl"))


def test_files_of_other_kinds_are_refused(save, tmp_path):
    with pytest.raises(DataError, match=r"Cannot read .*absent\.csv"):
        read_task(tmp_path / "absent.csv")
    with pytest.raises(DataError, match=r"Save it as \.csv"):
        read_task(save("PK", "mine.docx"))


def test_a_corpus_needs_no_labels_and_leaves_out_lone_turns(save):
    dialogs = [{"turns": [f"Is it {i}?", "Yes."]} for i in range(20)]
    splits = read_corpus(save([*dialogs, {"turns": ["Anyone?"]}]))
    assert {split: len(examples) for split, examples in splits.items()} == {
        "train": 15,
        "validation": 2,
        "test": 3,
    }
    assert set(everything(splits)) == {Example(dialog_of(dialog["turns"])) for dialog in dialogs}
    with pytest.raises(DataError, match=r"line 1: .* two turns"):
        read_corpus(save([{"turns": ["Anyone?"]}]))
