"""Fuzz the reader of task and corpus files: anything but examples or a DataError is a fault.

pip install atheris
python -m tests.fuzz.task_reader -max_total_time=600 -timeout=10
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["trainables"]):
    from trainables.data.files.dataset import read_corpus, read_task
    from trainables.data.records import DataError

SUFFIXES = (".csv", ".tsv", ".jsonl")
COLUMNS = (
    {},
    {"text": "turns"},
    {"label": "split", "history": "text"},
    {"label": ""},
    {"turns": "text"},
    {"accepted": "answer", "speaker": ""},
)
CONTEXTS = (None, "all", 1)
ENCODINGS = ("utf-8", "utf-8", "cp1252", "utf-16")
FOLDER = tempfile.TemporaryDirectory()


def read(data):
    """The first four bytes choose how the rest is read."""
    if len(data) < 4:
        return
    path = Path(FOLDER.name, "task" + SUFFIXES[data[0] % len(SUFFIXES)])
    path.write_bytes(data[4:])
    reader, context = (read_task, read_corpus)[data[1] % 2], CONTEXTS[data[1] // 2 % len(CONTEXTS)]
    columns, encoding = COLUMNS[data[2] % len(COLUMNS)], ENCODINGS[data[3] % len(ENCODINGS)]
    try:
        splits = reader(path, columns, encoding, context=context)
    except DataError as error:
        assert str(path) in str(error)
        return
    assert splits["train"] and splits["test"]
    for examples in splits.values():
        for example in examples:
            assert example.turns[-1].strip() and example.dialog[-1].role != "system"
            for message in example.dialog:
                assert message.role in ("system", "user", "assistant", "tool")
                "".join(message).encode()
            assert bool(example.label.encode()) == (reader is read_task)


def seeds():
    splits = ["train"] * 4 + ["dev", "dev", "test", "test"]
    for labels in (("a", "b"), ("0", "1.5"), ("[0]", "true"), ("x;y", "None")):
        rows = [(f"hi {n}", labels[n % 2], split) for n, split in enumerate(splits)]
        chat = [{"role": "system", "content": "Go"}, {"role": "user", "content": [{"text": "Yo"}]}]
        call = {"name": "f", "arguments": {"n": 1.5}}
        parts = [{"type": "tool_use", **call}, {"thinking": "So"}, {"type": "tool_result"}]
        chat += [
            {"from": "gpt", "value": parts, "tool_calls": [{"function": call}], "reasoning": "Hm"},
            {"from": "function_call", "value": json.dumps(call)},
            {"type": "tool", "data": {"content": {"a": 1}, "tool_call_id": "1"}},
        ]
        beside = {"system": "Go", "tools": [call], "answer": "accept"}
        files = [
            "Title\ntext,label,split,history\n"
            + "".join(f"\"{text}\nho\",{y},{split},\"['a', 'b']\"\n" for text, y, split in rows),
            "label\tturns\tdialog_id\n"
            + "".join(f'{y}\t["{text}", "ho"]\t{text}\n' for text, y, _ in rows),
            "".join(
                json.dumps({"messages": [*chat, t], "label": y, **beside}) + "\n"
                for t, y, _ in rows
            ),
            "conv_id,turn,role,text,label\n"
            + "".join(f"{t},0,Ann,{t},{y}\n{t},1,bot,so {t},\n" for t, y, _ in rows),
            "prompt\tresponse\tlabel\n"
            + "".join(f'"Human: {t}\nAI: ho"\t{t}\t{y}\n' for t, y, _ in rows),
            "".join(json.dumps({"text": t, "label": y}) + "\n" for t, y, _ in rows * 3),
        ]
        for suffix, text in enumerate(files):
            yield from (bytes([suffix, reader, 0, 0]) + text.encode() for reader in range(4))


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as corpus:
        for n, seed in enumerate(seeds()):
            Path(corpus, str(n)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], read)
        atheris.Fuzz()
