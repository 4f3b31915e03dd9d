"""A random task, saved in any supported form, is read back as it was or is refused."""

import csv
import io
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trainables.data.files.dataset import read_task
from trainables.data.records import DataError

WORDS = ["hi", "Où", "你好", "🙂", "it's", "a, b", "1;2", "x|y", "C:\\new", "#", '5"', '"so"', "NA"]
LABELS = ["post", "shop", "no", "NA", "a+b", "=1+1", "0", "é", "late, lost"]
# What could end a cell or a row, or pass for a header, a label or a list.
TRAPS = ['"', '""', ",", "\t", ";", "\n", "\r\n", "\u2028", " ", "[", "post", "shop", "label", "0"]
FORMS = ["text", "history", "turns", "messages"]
# Each is a suffix, a delimiter and a way to quote. Scripts write TSV without any quoting.
WRITERS = [
    (".jsonl", None, None),
    *((".csv", d, q) for d in ",;|" for q in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)),
    (".tsv", "\t", csv.QUOTE_MINIMAL),
    (".tsv", "\t", csv.QUOTE_NONE),
]
QUICK = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def tasks(texts, labels):
    return st.fixed_dictionaries(
        {
            "texts": st.lists(texts, min_size=1, max_size=4),
            "labels": st.lists(st.sampled_from(labels), min_size=2, max_size=3, unique=True),
            "form": st.sampled_from(FORMS),
            "writer": st.sampled_from(WRITERS),
            "lists": st.sampled_from([json.dumps, repr]),
            "end": st.sampled_from(["\n", "\r\n", "\r"]),
            "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
            "names": st.sampled_from([str.lower, str.upper, "my {}".format]),
            "title": st.booleans(),
            "has_split": st.booleans(),
            "draw": st.randoms(use_true_random=True),
        }
    )


def examples_of(task):
    """(turns, label, split). A number at a random place keeps the examples apart."""
    for n in range(18):
        length = 1 if task["form"] == "text" else task["draw"].randint(1, 3)
        turns = []
        for text in task["draw"].choices(task["texts"], k=length):
            cut = task["draw"].randint(0, len(text))
            turns.append(f"{text[:cut]}n{n}{text[cut:]}")
        if task["writer"][2] == csv.QUOTE_NONE:
            turns = [" ".join(turn.split()) for turn in turns]
        split = ("train", "validation", "test")[n // 6] if task["has_split"] else None
        yield turns, task["labels"][n % len(task["labels"])], split


def record_of(turns, label, split, form):
    roles = ["user", "assistant"] * len(turns)
    fields = {
        "text": {"text": turns[-1]},
        "history": {"history": turns[:-1], "text": turns[-1]},
        "turns": {"turns": turns},
        "messages": {"messages": [{"role": roles[i], "content": t} for i, t in enumerate(turns)]},
    }
    return fields[form] | {"label": label} | ({"split": split} if split else {})


def text_of(records, task):
    _, delimiter, quoting = task["writer"]
    fields = task["draw"].sample(list(records[0]), len(records[0]))
    header = [task["names"](field) for field in fields]
    rows = [[record[field] for field in fields] for record in records]
    if delimiter is None:
        objects = (dict(zip(header, row, strict=True)) for row in rows)
        return [json.dumps(each, ensure_ascii=task["title"]) for each in objects]
    rows = [[task["lists"](c) if isinstance(c, list) else c for c in row] for row in rows]
    lines = ["Our requests", ""] * task["title"]
    for row in (header, *rows):
        if quoting == csv.QUOTE_NONE:
            lines.append(delimiter.join(row))
        else:
            csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
            lines.append(line.getvalue().removesuffix("\r\n"))
    return lines


def read_back(task):
    """What was written and what was read, as multisets of examples."""
    examples = list(examples_of(task))
    records = [record_of(*example, task["form"]) for example in examples]
    columns = {f: task["names"](f) for f in records[0] if task["names"](f).startswith("my")}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "task" + task["writer"][0])
        path.write_bytes(task["end"].join(text_of(records, task)).encode(task["encoding"]))
        splits = read_task(path, columns, task["encoding"].removesuffix("-sig"))

    def spelled(turns):
        # Without quoting, a text that is all in quotes cannot be told from a quoted cell.
        ignored = '"' if task["writer"][2] == csv.QUOTE_NONE else ""
        if task["writer"][1] is None:  # JSON holds every text exactly
            return tuple(turns)
        return tuple(re.sub("\r\n?", "\n", turn.replace(ignored, "")).strip() for turn in turns)

    written = Counter((spelled(turns), label, split) for turns, label, split in examples)
    read = Counter(
        (spelled(example.turns), example.label, split if task["has_split"] else None)
        for split, part in splits.items()
        for example in part
    )
    return written, read


SENTENCES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=3).map(" ".join)
ORDINARY = st.lists(SENTENCES, min_size=1, max_size=2).map(" \n".join).map("Well {}".format)


@QUICK
@given(tasks(ORDINARY, LABELS))
def test_an_ordinary_task_is_never_refused(task):
    if task["writer"][2] == csv.QUOTE_NONE:
        task["texts"] = [text.replace('"so"', "so") for text in task["texts"]]
    written, read = read_back(task)
    assert read == written


def test_a_treacherous_task_is_read_as_it_was_or_refused():
    outcomes = Counter()

    @QUICK
    @given(tasks(st.lists(st.sampled_from(TRAPS), max_size=6).map("".join), LABELS))
    def check(task):
        try:
            written, read = read_back(task)
        except DataError as error:
            assert ", line " in str(error)
            outcomes["refused"] += 1
        else:
            assert read == written
            outcomes[task["writer"]] += 1

    check()
    assert all(outcomes[writer] for writer in WRITERS)
    assert outcomes["refused"] < outcomes.total() / 5
