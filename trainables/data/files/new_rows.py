"""Reading the rows that a probe is to label, in the way that its task was read."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainables.data.files.columns import Columns, header_of
from trainables.data.files.rows import Note, Row
from trainables.data.files.table import read_lines, read_table, reading
from trainables.data.files.turn_rows import Context, dialogs_of
from trainables.data.records import DataError, Dialog, dialog_of, turns_of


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
        with suppress(DataError), reading(path):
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
) -> dict[Row, Dialog]:
    """Every row in the file's order, with the dialog that the probe reads.

    `named` and `context` are the user's own word on this file, and overrule the task's.
    """
    columns = Columns(named, per_turn=context is not None, inherited=task.columns, keeps_all=True)
    with reading(path):
        rows = read_table(path, columns, encoding, note)
        found = columns.find(header_of(rows))
        for field in ("history", "speaker", "turn_id"):
            if field in task.columns and field not in found:
                note(f"{path} has no column {task.columns[field]!r}, the task's `{field}`.")
        # The task's `context` does not apply where each row holds its own dialog.
        are_turns = "text" in found and found.keys().isdisjoint(["history", "turns", "messages"])
        if context is None and are_turns and (task.has_history or "dialog_id" in found):
            context = task.context
        whole = dialogs_of(rows, context, note)
    dialogs = {row: task.window(whole[row]) for row in rows}
    if cut := sum(len(turns_of(dialogs[row])) < len(turns_of(whole[row])) for row in rows):
        seen = f"with `context: {task.context}`" if task.has_history else "without a history"
        note(f"The probe was trained {seen}, so earlier turns of {cut:,} rows are not read.")
    if task.has_history and context is None and all(len(turns_of(d)) == 1 for d in whole.values()):
        note(
            f"The probe was trained with a history, and no row of {path} has one. Name its column "
            "with --columns history=NAME, or give --context all if each row is a turn."
        )
    return dialogs
