"""Reading the rows that a probe is to label, in the way that its task was read."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from trainables.data.files import dialogs, turn_rows
from trainables.data.files.columns import Columns, header_of
from trainables.data.files.dataset import describe_columns
from trainables.data.files.dialogs import Context
from trainables.data.files.rows import Note, Row
from trainables.data.files.table import lines_of, reading, table_parts
from trainables.data.records import DataError, Dialog, dialog_of, turns_of

PART = 20_000  # rows that are held at a time


@dataclass(frozen=True)
class TaskReading:
    """How a probe's task was read, and what its training examples held."""

    columns: Mapping[str, str]
    encoding: str
    context: Context | None
    has_history: bool
    has_roles: bool  # whether any example was more than a single turn of the user's
    roles: Mapping[str, str] = field(default_factory=dict)  # of its speakers

    @classmethod
    def of(cls, keys: Mapping[str, Any], train: Sequence[Dialog]) -> "TaskReading":
        return cls(
            **keys,
            has_history=any(len(turns_of(dialog)) > 1 for dialog in train),
            has_roles=any(dialog != dialog_of([dialog[-1].content]) for dialog in train),
        )

    def window(self, dialog: Dialog) -> Dialog:
        """As much of a dialog as the probe was trained to read."""
        if not self.has_roles:
            return dialog_of([dialog[-1].text])
        earlier = self.context if self.has_history else 0
        spoken = [n for n, message in enumerate(dialog) if message.role != "system"]
        first = spoken[-earlier - 1 :][0] if isinstance(earlier, int) else 0
        return tuple(m for n, m in enumerate(dialog) if n >= first or m.role == "system")


def encoding_of(path: Path, task: TaskReading) -> str:
    """The task's encoding, unless the file is UTF-8, which text in another is hardly ever."""
    if task.encoding != "utf-8":
        with suppress(DataError), reading(path):
            if not any("\0" in line for line in lines_of(path, "utf-8", PART)):  # as in UTF-16
                return "utf-8"
    return task.encoding


def read_new_rows(
    path: Path,
    task: TaskReading,
    named: Mapping[str, str],
    encoding: str,
    context: Context | None,
    note: Note,
) -> Iterator[dict[Row, Dialog]]:
    """Every row in the file's order, with the dialog that the probe reads, a part at a time.

    `named` and `context` are the user's own word on this file, and overrule the task's.
    """
    per_turn = context is not None or task.context is not None
    columns = Columns(named, per_turn=per_turn, inherited=task.columns, keeps_all=True)
    roles, cut, has_history = dict(task.roles), 0, False
    with reading(path) as name:
        first = next(parts := table_parts(path, columns, encoding, note, PART))
        found = columns.find(header_of(first))
        for ours in ("history", "system", "speaker", "turn_id"):
            if task.columns.get(ours) and ours not in found:
                note(f"{path} has no column {task.columns[ours]!r}, which was the task's `{ours}`.")
        if context is None:
            context = _inherited_context(first, found, task)
        describe_columns(name, first, columns, context is not None, note)
        parts = chain([first], parts)
        for number, rows in enumerate(parts if context is None else _whole_dialogs(parts)):
            if context is None:
                whole = dialogs.of_rows(rows, roles)
            else:
                whole = dialogs.of_turns(turn_rows.grouped(rows, note), context, roles=roles)
            if number == 0:
                whole.describe(name, note)
            roles |= whole.roles
            read = {row: task.window(whole.of[row]) for row in rows}
            cut += sum(len(turns_of(read[row])) < len(turns_of(whole.of[row])) for row in rows)
            has_history |= any(len(turns_of(dialog)) > 1 for dialog in read.values())
            yield read
    if cut:
        seen = f"with `context: {task.context}`" if task.has_history else "without a history"
        note(f"The probe was trained {seen}, so earlier turns of {cut:,} rows are not read.")
    if task.has_history and context is None and not has_history:
        note(
            f"The probe was trained with a history, and no row of {path} has one. Name its column "
            "with --columns history=NAME, or give --context all if each row is a turn."
        )


def _whole_dialogs(parts: Iterator[list[Row]]) -> Iterator[list[Row]]:
    """Parts in which no dialog is divided: one that goes on is held back for the next."""

    def dialog(row: Row) -> tuple[str, str]:
        return row.split, row.value("dialog_id")

    ended: set[tuple[str, str]] = set()
    rows = next(parts)
    for following in parts:
        if late := next((row for row in following if dialog(row) in ended), None):
            raise late.error(
                f"the dialog {late.value('dialog_id')!r} began over {PART:,} rows earlier. Sort "
                "the file by its dialogs."
            )
        names, end = list(map(dialog, rows)), len(rows)
        going = set(map(dialog, following))
        while (first := next((n for n in range(end) if names[n] in going), end)) < end:
            going.update(names[first:end])
            end = first
        if end:
            ended.update(names[:end])
            yield rows[:end]
        rows = rows[end:] + following
    yield rows


def _inherited_context(
    rows: list[Row], found: Collection[str], task: TaskReading
) -> Context | None:
    """The task's `context`, which does not apply where each row holds its own dialog."""
    if "text" not in found or not {"history", "turns", "messages"}.isdisjoint(found):
        return None
    if task.context is None:
        return "all" if task.has_history and turn_rows.are_turns(rows) else None
    if task.has_history and "dialog_id" not in found:
        raise DataError(
            f"{rows[0].source} has no `dialog_id`, and the probe reads earlier rows as history. "
            "Name its column with --columns dialog_id=NAME, or, if the file is one transcript, "
            f"give --context {task.context}."
        )
    return task.context if "dialog_id" in found else None
