"""`predict`: a file of new examples with a trained probe's labels, as CSV."""

import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count, zip_longest
from pathlib import Path
from typing import Any

from sweeper.display import terminal
from sweeper.errors import BadInput
from sweeper.report.text.escaping import one_line
from sweeper.space.data_spec import parse_columns, parse_context
from sweeper.writing import write_whole
from trainables.data.files.columns import plain_name
from trainables.data.files.new_rows import TaskReading, encoding_of, read_new_rows
from trainables.data.files.rows import Row
from trainables.data.records import turns_of
from trainables.permissions import allowed_by

Column = tuple[str, list[Any]]  # a name, which need not be unique, and a value for each row

_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def run(
    predict: Callable[[Sequence[Any]], list[str]],
    task: TaskReading,
    file: Path,
    to: Path | None,
    columns: str,
    encoding: str,
    context: str,
) -> None:
    """Write the file's rows in their order, each with its predicted label."""
    if to and to.exists() and file.exists() and to.samefile(file):
        raise BadInput(f"--to {to} would overwrite the examples. Choose another file.")
    encoding = encoding or encoding_of(file, task)
    read = read_new_rows(
        file, task, parse_columns(columns), encoding, parse_context(context), _note
    )
    dialogs = list(read.values())
    table = _make_room(_columns(list(read)), "predicted")
    names = {plain_name(name) for name, _ in table}
    if "history" not in names:
        table.append(("history", [turns_of(dialog)[:-1] for dialog in dialogs]))
    if "text" not in names:
        table.append(("text", [dialog[-1].content for dialog in dialogs]))
    table.append(("predicted", predict(dialogs)))
    text = io.StringIO()
    lines = zip(*([name, *values] for name, values in table), strict=True)
    csv.writer(text, lineterminator="\n").writerows(map(_for_sheet, line) for line in lines)
    if to:
        to.parent.mkdir(parents=True, exist_ok=True)
        write_whole(to, text.getvalue(), allowed_by([file], to.parent))
    else:
        terminal.console().out(text.getvalue(), end="")


def _note(note: str) -> None:
    print(f"note: {one_line(note)}", file=sys.stderr)


def _columns(rows: Sequence[Row]) -> list[Column]:
    """Every column that any row has. Two of one name stay apart."""
    columns: dict[tuple[str, int], list[Any]] = {}
    for number, row in enumerate(rows):
        seen: Counter[str] = Counter()
        for name, value in zip_longest(row.header, row.cells[: len(row.header)]):
            seen[name] += 1
            if (name, seen[name]) not in columns:
                columns[name, seen[name]] = [None] * len(rows)
            columns[name, seen[name]][number] = value
    return [(name, values) for (name, _), values in columns.items()]


def _make_room(table: list[Column], ours: str) -> list[Column]:
    """Rename a column that has the name of ours, as the output of an earlier `predict` does."""
    names = {name for name, _ in table}
    if ours not in names:
        return table
    free = next(name for n in count(1) if (name := f"{ours}_{n}") not in names)
    _note(f"The file's own column `{ours}` is kept as `{free}`.")
    return [(free if name == ours else name, values) for name, values in table]


def _for_sheet(value: Any) -> str:
    """A cell's text, which neither a spreadsheet would run as a formula nor a terminal obey."""
    if isinstance(value, list | tuple | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=float)
    text = "" if value is None else _CONTROL.sub(" ", str(value).replace("\r\n", "\n"))
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if is_formula else text
