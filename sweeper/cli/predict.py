"""`predict`: a file of new examples with a trained probe's labels, as CSV."""

import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import count, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.cli.app import RUNS, app
from sweeper.display import terminal
from sweeper.errors import BadInput
from sweeper.report.text.escaping import one_line, shown
from sweeper.writing import write_whole
from trainables.data.records import turns_of
from trainables.permissions import allowed_by

if TYPE_CHECKING:
    from trainables.data.files.rows import Row

Column = tuple[str, list[Any]]  # a name, which need not be unique, and a value for each row

_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@app.command
def predict(
    space: str,
    file: Path,
    *,
    out: Path = RUNS,
    to: Path | None = None,
    columns: str = "",
    encoding: str = "",
    context: str = "",
    trust_code: bool = False,
    model: str | None = None,
    dialog_training: str | None = None,
    task: str | None = None,
    method: str | None = None,
    representation: str | None = None,
    perturbation: str | None = None,
    seed: int = 0,
    model_seed: int = 0,
) -> None:
    """Label new examples with a trained probe. Give as many coordinates as single out its cell.

    Parameters
    ----------
    space
        The sweep that trained the probe.
    file
        The examples, in any form of a task file. They need no labels, and are read as the probe's
        task was.
    to
        A CSV file for the result, in place of the standard output.
    columns
        The file's own names for our columns, where they differ from the task's: text=sentence.
    encoding
        The file's encoding, if it is neither UTF-8 nor the task's.
    context
        For a file with a row per turn, in place of the task's: `all`, or a number of earlier turns.
    trust_code
        Run the code of a probe or a model that the sweep's folder holds or names.
    seed
        Which replicate answers.
    """
    from sweeper.api.result import load
    from sweeper.space.coordinates import Coordinates
    from sweeper.space.data_spec import parse_columns, parse_context
    from trainables.data.files.columns import plain_name
    from trainables.data.files.new_rows import encoding_of, read_new_rows

    if to and to.exists() and file.exists() and to.samefile(file):
        raise BadInput(f"--to {to} would overwrite the examples. Choose another file.")
    given = (model, dialog_training, task, method, representation, perturbation)
    cell = {axis: at for axis, at in zip(Coordinates._fields, given, strict=True) if at is not None}
    result = load(space, out)
    reading = result._reading(**cell)
    encoding = encoding or encoding_of(file, reading)
    read = read_new_rows(
        file, reading, parse_columns(columns), encoding, parse_context(context), _note
    )
    dialogs = list(read.values())
    table = _make_room(_columns(list(read)), "predicted")
    names = {plain_name(name) for name, _ in table}
    if "history" not in names:
        table.append(("history", [turns_of(dialog)[:-1] for dialog in dialogs]))
    if "text" not in names:
        table.append(("text", [dialog[-1].text for dialog in dialogs]))
    labels = result.predict(
        dialogs, seed=seed, model_seed=model_seed, trust_code=trust_code, **cell
    )
    text = _as_csv([*table, ("predicted", labels)])
    if to:
        to.parent.mkdir(parents=True, exist_ok=True)
        write_whole(to, text, allowed_by([file], to.parent))
    else:
        terminal.console().out(shown(text), end="")


def _note(note: str) -> None:
    print(f"note: {one_line(note)}", file=sys.stderr)


def _columns(rows: Sequence["Row"]) -> list[Column]:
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


def _as_csv(table: list[Column]) -> str:
    text = io.StringIO()
    lines = zip(*([name, *values] for name, values in table), strict=True)
    csv.writer(text, lineterminator="\n").writerows(map(_for_sheet, line) for line in lines)
    return text.getvalue()


def _for_sheet(value: Any) -> str:
    """A cell's text, which neither a spreadsheet would run as a formula nor a terminal obey."""
    if isinstance(value, list | tuple | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=float)
    text = "" if value is None else _CONTROL.sub(" ", str(value).replace("\r\n", "\n"))
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if is_formula else text
