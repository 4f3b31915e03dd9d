"""`predict`: a trained probe's labels for a file of new examples, as CSV."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from sweeper.commands import terminal
from sweeper.config.data_spec import parse_columns, parse_context
from sweeper.config.writing import write_whole
from sweeper.errors import BadInput
from sweeper.summary.tables.csv_files import as_csv
from trainables.data.files import read_dialogs


def run(
    predict: Callable[[Sequence[Sequence[str]]], list[str]],
    file: Path,
    to: Path | None,
    columns: str,
    encoding: str,
    context: str = "",
) -> None:
    """Write a row for each example, in the file's order."""
    if to and to.exists() and file.exists() and to.samefile(file):
        raise BadInput(f"--to {to} would overwrite the examples. Choose another file.")
    dialogs = read_dialogs(file, parse_columns(columns), encoding, context=parse_context(context))
    table = {
        "history": [json.dumps(turns[:-1], ensure_ascii=False) for turns in dialogs],
        "text": [turns[-1] for turns in dialogs],
        "predicted": predict(dialogs),
    }
    frame = pd.DataFrame(table)
    if frame.predicted.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():  # so that -1 is not escaped
        frame = frame.astype({"predicted": int})
    text = as_csv(frame)
    if to:
        write_whole(to, text)
    else:
        terminal.console().out(text, end="")
