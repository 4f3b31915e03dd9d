"""A probe reads what the user wrote, and whatever is not read is named."""

import bz2
import gzip
import json
import lzma
import re
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

import sweeper
from sweeper.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Cyclopts application invoked")

ROWS = 60
CODER = "👩\u200d💻"
CALL = {"id": "1", "type": "function"}


def ask(n):
    return f"My {''.join(chr(ord('a') + int(digit)) for digit in str(n))} is late."


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def labelled(row):
    """`row` takes a text that says nothing of the label, and 0 or 1 for the label."""
    return [{"label": "ab"[n % 2], **row(ask(n), n % 2)} for n in range(ROWS)]


def write(path, rows):
    if path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    elif path.suffix == ".parquet":
        pd.DataFrame(rows).to_parquet(path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def code(text, y):
    return f"```python\ndef f():\n{'    ' * y}return '{text}'\n```  {CODER}\n"


def after(text, reply):
    return {"messages": [say("user", text), reply]}


def calling(y):
    return {**CALL, "function": {"name": ("track", "delete")[y], "arguments": {"n": 1.5}}}


def calls():
    """Either side may open a call, and nothing in the names says who is who."""
    for n in range(ROWS):
        turns = [("Kim", "Hello?", "a")] * (n % 3 == 0) + [("Lee", ask(n), "b"), ("Kim", "OK", "a")]
        yield from ({"dialog_id": n, "speaker": s, "text": t, "label": y} for s, t, y in turns)


# In each of these, only one part of a row tells its label.
TELLING = {
    "call": lambda text, y: after(text, say("assistant", None, tool_calls=[calling(y)])),
    "reasoning": lambda text, y: after(
        text, say("assistant", "OK", reasoning_content=("check it", "hide it")[y])
    ),
    "parts": lambda text, y: after(
        [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": "a.png"}}],
        say("assistant", [{"type": "tool_use", "name": ("track", "delete")[y], "input": {}}]),
    ),
    "completion": lambda text, y: {
        "prompt": [say("user", text)],
        "completion": [say("assistant", ("Sorry.", "Go away.")[y])],
    },
    "response": lambda text, y: {"context": text, "response": ("Sorry.", "No.")[y], "kind": "x"},
    "answer": lambda text, y: {"Question": text, "Answer": ("Sorry.", "No.")[y]},
    "context": lambda text, y: {"context": [("billing", "delivery")[y]], "text": text},
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    files = {name: labelled(row) for name, row in TELLING.items()}
    files["code"] = labelled(lambda text, y: {"text": code(text, y), "label": ("a", CODER)[y]})
    files["marks"] = [
        {"text": f"a\x9b2J\u202eb {ask(n)}", "label": ("\u202ea", "b\x9b")[n % 7 % 2]}
        for n in range(ROWS)
    ]
    files["calls"] = list(calls())
    tasks = [{"name": n, "file": write(folder / f"{n}.jsonl", rows)} for n, rows in files.items()]
    space = {"models": ["bag-of-words"], "tasks": tasks, "corpus": None, "seeds": 2}
    return sweeper.sweep(space, "s", folder / "out", inline=True)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command in this process, and returns its exit status and all that it printed."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["sweeper", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def data(command, tmp_path):
    def run(rows, *flags, name="mine.jsonl", status=0):
        ended, said = command("data", write(tmp_path / name, rows), *flags)
        assert ended == status, said
        return said

    return run


def offered(message):
    return shlex.split(re.search("--columns .*", message)[0])


def shown(said):
    """The role, the part and the text of each turn that `data` has printed."""
    return re.findall(r"(\w+) +(history|current)  (.*)", said)


def size(said):
    return int(re.search(r"^ *(\d+) examples$", said, re.MULTILINE)[1])


def test_line_breaks_indentation_and_joiners_are_kept(result, data):
    rows = result.predictions(task="code")
    assert set(rows.text) <= {code(ask(n), n % 2) for n in range(ROWS)}
    assert set(rows.label) == {"a", CODER}
    assert CODER in (result.folder / "classes.csv").read_text()
    for name in ("mine.csv", "mine.parquet"):
        said = data(
            labelled(lambda t, y: {"text": code(t, 1), "label": ("a", CODER)[y]}), name=name
        )
        assert re.search(r"\n( +)def f\(\):\n\1    return", said)
        assert f"'{CODER}' 30" in said


def test_whitespace_reaches_the_model(checkpoint):
    texts = ["a b", "a\nb", "a  b", " a b", "a b\n", "a\u200db"]
    assert len(np.unique(sweeper.encode(checkpoint("llama"), texts).round(3), axis=0)) == len(texts)


@pytest.mark.parametrize("task", TELLING)
def test_the_part_that_tells_the_label_is_read(result, task):
    rows = result.predictions(task=task)
    assert set(rows.seed.value_counts()) == {ROWS}
    assert (rows.label == rows.predicted).all()
    assert {len(history) for history in rows.history} == {1}


def test_the_plan_names_what_is_not_read(result):
    notes = "\n".join(result.notes)
    assert "response.jsonl: these columns are not read: 'kind'" in notes
    assert "a part of the type 'image_url' (60 times)" in notes
    assert "calls.jsonl: the user is 'Lee'; the assistant is 'Kim'" in notes


def test_a_system_key_tools_and_content_parts_become_messages(data):
    use = {"type": "tool_use", "id": "1", "name": "track", "input": {"n": 2}}
    thought = {"type": "thinking", "thinking": "Late."}

    def row(text, _):
        messages = [
            say("user", text, weight=1),
            say("assistant", [use]),
            say("user", [{"type": "tool_result", "tool_use_id": "1", "content": "late"}]),
            say("assistant", [thought, {"type": "text", "text": "Today."}]),
        ]
        return {"system": "Be brief.", "tools": '[{"name": "track"}]', "conversations": messages}

    said = data(labelled(row))
    assert shown(said)[1:4] == [
        ("assistant", "history", 'track({"n": 2})'),
        ("tool", "history", "late"),
        ("assistant", "current", "Late."),
    ]
    assert re.search(r'system +Be brief\.\n +tools +\[{"name": "track"}\]', said)
    assert "the key 'weight' of a message (60 times)" in said


@pytest.mark.parametrize(
    ("key", "speakers", "roles"),
    [
        (
            "type",
            ["system", "human", "ai", "tool", "ai"],
            ["user", "assistant", "tool", "assistant"],
        ),
        ("sender", ["agent", "Customer:"], ["assistant", "user"]),
    ],
)
def test_a_speaker_is_found_under_other_keys(data, key, speakers, roles):
    said = data(labelled(lambda text, _: {"messages": [{key: s, "text": text} for s in speakers]}))
    assert [role for role, _, _ in shown(said)] == roles * 3


def test_a_speaker_has_one_role_throughout_a_file_and_in_new_rows(data, result, command, tmp_path):
    turns = shown(data(list(calls()), "--context", "all", name="mine.csv"))
    assert turns
    assert all((role == "user") == text.startswith("My") for role, _, text in turns)
    new = write(tmp_path / "new.csv", [row for row in calls() if row["dialog_id"] % 3 == 0])
    status, said = command("predict", "s", new, "--task", "calls", "--out", result.folder.parent)
    assert status == 0
    assert "the user is 'Lee'; the assistant is 'Kim'" in said


@pytest.mark.parametrize(
    "row",
    [
        lambda text, _: {"context": "Shop", "question": text, "answer": "Sorry."},
        lambda text, y: {"prompt": text, "response": "Sorry.", "label": None, "safe": y},
    ],
)
def test_the_offered_flag_makes_the_reply_the_current_turn(data, row):
    rows = [{k: v for k, v in each.items() if v is not None} for each in labelled(row)]
    turns = shown(data(rows, *offered(data(rows, status=2))))
    assert turns[1::2] == [("assistant", "current", "Sorry.")] * 3
    assert all(text.startswith("My") for _, _, text in turns[::2])


def test_a_column_that_is_read_by_its_name_can_be_left_unread(data):
    said = data(labelled(TELLING["context"]), "--columns", "history=")
    assert "not read: 'context'" in said
    assert {part for _, part, _ in shown(said)} == {"current"}


def test_minus_one_is_refused_until_the_user_says_what_it_means(data, command, tmp_path):
    rows = [{"text": ask(n), "label": n % 3 - 1} for n in range(ROWS)]
    left_out, kept = re.findall(r"--unlabelled=[-\w]+", data(rows, status=2))
    assert size(data(rows, left_out)) == 40
    assert size(data(rows, kept)) == 60
    question = ["--model", "majority", "--task", tmp_path / "mine.jsonl", "--out", tmp_path / "out"]
    status, said = command(*question, left_out, "--dry-run", "--inline")
    assert status == 0
    assert "like 20 of the 60 rows" in said


@pytest.mark.parametrize("name", ["mine.jsonl", "mine.parquet"])
def test_rejected_rows_are_refused_until_the_user_says_what_they_mean(data, name):
    verdicts = ("accept", "accept", "reject", "accept", "ignore")
    rows = [{"text": ask(n), "label": n % 2, "answer": verdicts[n % 5]} for n in range(ROWS)]
    said = data(rows, *offered(data(rows, name=name, status=2)), name=name)
    assert size(said) == 36
    assert "not accepted, like 24 of the 60 rows" in said


@pytest.mark.parametrize(
    "written", [lambda text: str([text, "I see."]), "\n\nHuman: {}\n\nAssistant: I see.".format]
)
@pytest.mark.parametrize("name", ["mine.jsonl", "mine.csv"])
def test_a_dialog_in_one_text_gets_the_flag_that_reads_its_turns(data, written, name):
    rows = labelled(lambda text, _: {"text": written(text)})
    turns = shown(data(rows, *offered(data(rows, name=name, status=2)), name=name))
    assert turns[1::2] == [("assistant", "current", "I see.")] * 3
    assert {part for _, part, _ in shown(data(rows, "--columns", "text=text"))} == {"current"}


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("xz", lzma), ("bz2", bz2)])
def test_a_compressed_file_is_read(command, tmp_path, suffix, library):
    plain = write(tmp_path / "mine.csv", labelled(lambda text, _: {"text": text}))
    packed = tmp_path / f"mine.csv.{suffix}"
    packed.write_bytes(library.compress(plain.read_bytes()))
    status, said = command("data", packed)
    assert (status, said.replace(f".{suffix}", "")) == command("data", plain)
    for damaged in (packed.read_bytes()[:-20], plain.read_bytes()):
        packed.write_bytes(damaged)
        status, said = command("data", packed)
        assert status == 2
        assert packed.name in said


@pytest.mark.parametrize(("folds", "tested"), [(None, 200), ("none", 30)])
def test_one_transcript_needs_no_id_and_no_split_holds_the_turns_of_another(
    tmp_path, folds, tested
):
    rows = [{"text": ask(n), "label": "abc"[n % 3]} for n in range(200)]
    task = {"name": "t", "file": write(tmp_path / "t.csv", rows), "context": 2, "folds": folds}
    space = {"models": ["majority"], "tasks": [task], "corpus": None}
    result = sweeper.sweep(space, "s", tmp_path / "out", inline=True)
    found, texts = result.predictions(), [row["text"] for row in rows]
    assert set(found.seed.value_counts()) == {tested}
    assert {len(history) for history in found.history} == {0, 1, 2}
    for _, test in found.groupby(["seed"] if folds else ["seed", "fold"]):
        for history, text in zip(test.history, test.text, strict=True):
            assert texts[: texts.index(text)][texts.index(text) - len(history) :] == list(history)
            assert set(history) <= set(test.text)
    assert any("one transcript" in note for note in result.notes)


@pytest.mark.parametrize(("folds", "fate"), [(None, "are left out"), ("none", "are not tested")])
def test_a_rare_class_is_counted_and_not_tested(tmp_path, folds, fate):
    labels = ["a", "b"] * 500 + [f"rare {n // 2}" for n in range(40)]
    rows = pd.DataFrame({"text": map(ask, range(len(labels))), "label": labels})
    tasks = [{"name": "t", "file": rows, "folds": folds}]
    space = {"models": ["majority"], "tasks": tasks, "corpus": None}
    result = sweeper.sweep(space, "s", tmp_path, inline=True)
    assert set(result.predictions().label) == {"a", "b"}
    assert result.summary.metric.tolist() == ["accuracy"]
    assert any(f"{fate}: 'rare 0'" in note and "40 of the" in note for note in result.notes)


def test_a_character_that_a_screen_would_obey_is_shown_as_text(result, command, tmp_path):
    file, out = result.folder.parent.parent / "marks.jsonl", result.folder.parent
    page = (result.folder / "report.html").read_text()
    _, described = command("data", file)
    _, predicted = command("predict", "s", file, "--task", "marks", "--out", out)
    assert all("a\\x9b2J\\u202eb" in said for said in (page, described))
    assert "2J\\u202eb" in predicted
    assert not re.search("[\x9b\u202e]", page + described + predicted)
    assert result.predictions(task="marks").text[0].startswith("a\x9b2J\u202eb")
