"""Reading the rows that a probe is to label, in the way that its task was read."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainables.data.files.column_guess import synonyms
from trainables.data.files.columns import plain_name
from trainables.data.files.file_rows import rows_of
from trainables.data.files.lines import read_lines
from trainables.data.files.rows import Note, Row
from trainables.data.files.turn_rows import TURN_FIELDS, Context, dialogs_of, with_history
from trainables.data.files.turns import FORMS, dialog_in
from trainables.data.records import (
    DataError,
    Dialog,
    dialog_of,
    turns_of,
)


@dataclass(frozen=True)
class TaskReading:
    """How a probe's task was read, and what its training examples held."""

    columns: Mapping[str, str]
    encoding: str
    context: Context | None
    has_history: bool
    has_roles: bool  # whether any example was more than a single turn of the user's

    def window(self, dialog: Dialog) -> Dialog:
        """As much of a dialog as the probe was trained to read."""
        if not self.has_roles:
            return dialog_of([dialog[-1].content])
        earlier = self.context if self.has_history else 0
        spoken = [n for n, message in enumerate(dialog) if message.role != "system"]
        first = spoken[-earlier - 1 :][0] if isinstance(earlier, int) else 0
        return tuple(m for n, m in enumerate(dialog) if n >= first or m.role == "system")


def has_roles(dialogs: Iterable[Dialog]) -> bool:
    return any(dialog != dialog_of([dialog[-1].content]) for dialog in dialogs)


def encoding_of(path: Path, task: TaskReading) -> str:
    """The task's encoding, unless the file is UTF-8, which text in another is hardly ever."""
    if task.encoding != "utf-8":
        with suppress(DataError):
            if not any("\0" in line for line in read_lines(path, "utf-8")):  # as in UTF-16
                return "utf-8"
    return task.encoding


def read_new_rows(
    path: Path,
    task: TaskReading,
    named: Mapping[str, str],
    encoding: str,
    context: Context | None,
    note: Note,
) -> list[tuple[Row, Dialog]]:
    """Every row in the file's order, with the turns that the probe reads.

    `named` and `context` are the user's own word on this file, and overrule the task's.
    """
    header = _header(path, task, named, encoding)
    columns = _inherited(task, named, header)
    for field in ("history", "speaker", "turn_id"):
        if field in task.columns and field not in columns and field not in map(plain_name, header):
            note(f"{path} has no column {task.columns[field]!r}, which was the task's `{field}`.")
    if context is None and _has_row_per_turn(task, columns, header):
        context = task.context
    if context is None:
        unread = {"speaker", "turn_id"} - named.keys()
        columns = {ours: theirs for ours, theirs in columns.items() if ours not in unread}
    rows = rows_of(path, columns, encoding, note, labelled=False, per_turn=context is not None)
    whole = list(map(dialog_in, rows)) if context is None else _in_context(rows, context, note)
    dialogs = list(map(task.window, whole))
    pairs = zip(dialogs, whole, strict=True)
    if cut := sum(len(turns_of(read)) < len(turns_of(given)) for read, given in pairs):
        seen = f"with `context: {task.context}`" if task.has_history else "without a history"
        note(f"The probe was trained {seen}, so earlier turns of {cut:,} rows are not read.")
    if task.has_history and context is None and all(len(turns_of(d)) == 1 for d in dialogs):
        note(
            f"The probe was trained with a history, and no row of {path} has one. Name its column "
            "with --columns history=NAME, or give --context all if each row is a turn."
        )
    return list(zip(rows, dialogs, strict=True))


def _header(
    path: Path, task: TaskReading, named: Mapping[str, str], encoding: str
) -> Sequence[str]:
    """The file's column names. Its header is found by the task's name for the text, or by ours."""

    def found_by(columns: Mapping[str, str]) -> Sequence[str]:
        forms = {ours: theirs for ours, theirs in columns.items() if ours in FORMS}
        rows = rows_of(path, forms, encoding, lambda _: None, labelled=False, per_turn=False)
        return rows[0].header

    if not named.keys().isdisjoint(FORMS):
        return found_by(named)
    try:
        return found_by(task.columns)
    except DataError:
        with suppress(DataError):
            return found_by({})
        raise


def _inherited(
    task: TaskReading, named: Mapping[str, str], header: Sequence[str]
) -> dict[str, str]:
    """The named columns, and those of the task that this file has too."""
    free = set(map(plain_name, header)) - set(map(plain_name, named.values()))
    overruled = () if named.keys().isdisjoint(FORMS) else FORMS
    return {
        ours: theirs
        for ours, theirs in task.columns.items()
        if plain_name(theirs) in free and ours not in overruled
    } | dict(named)


def _has_row_per_turn(task: TaskReading, columns: Mapping[str, str], header: Sequence[str]) -> bool:
    """Whether the task's `context` applies. It does not where each row holds its own dialog."""
    fields = {*columns, *map(plain_name, header)}
    if "text" not in fields or "history" in fields or columns.keys() & {"turns", "messages"}:
        return False
    return task.has_history or "dialog_id" in {*columns, *synonyms(header, TURN_FIELDS)}


def _in_context(rows: Sequence[Row], context: Context, note: Note) -> list[Dialog]:
    by_place = {
        (row.path, row.line): turns
        for dialog in dialogs_of(rows, note)
        for row, turns in with_history(dialog, context, [True] * len(dialog))
    }
    return [by_place[row.path, row.line] for row in rows]
