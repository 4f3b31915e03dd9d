"""From a table to dialogs. A row holds a whole dialog, or one turn of a dialog."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from trainables.data.files.columns import FORMS, LIST, SPEAKER_MARK, is_transcript
from trainables.data.files.messages import LeftOut, Said, said_by, said_in, with_extra
from trainables.data.files.rows import Note, Row, as_text, some
from trainables.data.files.speakers import NAMES, roles_of, with_roles
from trainables.data.files.table import parse_cell
from trainables.data.records import Dialog, Message, turns_of

Context = Literal["all"] | int  # how many earlier turns are a turn's history
Choose = Callable[[list[Row]], list[Row]]  # among the rows of a dialog, those that are examples

# Per example. That is more than the 128,000 tokens of a long context.
MAX_CHARACTERS = 1_000_000
MAX_TURNS = 2000

_TUPLE = re.compile(r"""\((["']|\)$)""")
_NO_HISTORY = ("NA", "nan", "NaN", "<NA>", "null", "NULL", "#N/A", "\\N")  # from R, pandas and SQL


@dataclass
class Dialogs:
    """The dialog of each row that is an example, and what the user should know of them."""

    of: dict[Row, Dialog] = field(default_factory=dict)
    replies: dict[Row, str] = field(default_factory=dict)  # in a file with a row per turn
    roles: dict[str, str] = field(default_factory=dict)  # of the speakers that have a name
    left_out: LeftOut = field(default_factory=Counter)

    def reply_to(self, row: Row) -> str:
        """The row's own `reply`, or else the next row's turn."""
        own = row.fields.get("reply")
        return row.text(own) if own else self.replies.get(row, "")

    def describe(self, name: str, note: Note) -> None:
        if any(speaker != role for speaker, role in self.roles.items()):
            casts = {role: sorted(s for s in self.roles if self.roles[s] == role) for role in NAMES}
            said = (f"the {role} is {some(cast, 8)}" for role, cast in casts.items() if cast)
            note(f"{name}: {'; '.join(said)}. For other roles, call them `user` and `assistant`.")
        if self.left_out:
            kinds = ", ".join(f"{kind} ({n:,} times)" for kind, n in self.left_out.most_common(10))
            note(f"{name}: these are left out of the dialogs: {kinds}.")


def of_rows(rows: Sequence[Row], roles: Mapping[str, str] = {}) -> Dialogs:
    """Each row's own dialog. `roles` are those that speakers already have."""
    found = Dialogs()
    said = {row: _said(row, found.left_out) for row in rows}
    found.roles = roles_of(said.values(), roles)
    shared: dict[Message, Message] = {}  # a history comes again in each later row of its dialog
    for row in rows:
        dialog = tuple(shared.setdefault(m, m) for m in with_roles(said.pop(row), found.roles))
        found.of[row] = _checked(row, dialog, "Shorten this example.")
    return found


def of_turns(
    dialogs: Sequence[list[Row]],
    context: Context,
    choose: Choose = list,
    roles: Mapping[str, str] = {},
) -> Dialogs:
    """Each chosen row with the earlier rows of its dialog. The others are history only."""
    found = Dialogs()

    def spoken(rows: list[Row]) -> dict[Row, Said]:
        chosen = set(choose(rows))
        turns = {row: said_by(row, row.value("speaker"), _own_text(row)) for row in rows}
        return {row: s for row, s in turns.items() if row in chosen or s.message.text.strip()}

    found.roles = roles_of((list(spoken(rows).values()) for rows in dialogs), roles)
    remedy = "Give `context` a number of turns, or check the `dialog_id`."
    for rows in dialogs:
        turns, chosen = spoken(rows), set(choose(rows))
        found.left_out += {"an empty turn": len(rows) - len(turns)}
        whole = with_roles(list(turns.values()), found.roles)
        for n, row in enumerate(turns):
            if row in chosen:
                window = whole[0 if context == "all" else max(0, n - context) : n + 1]
                system = with_roles(_system(row, found.left_out), {})
                found.of[row] = _checked(row, (*system, *window), remedy)
                found.replies[row] = "".join(turns_of(whole[n + 1 : n + 2]))
    return found


def _own_text(row: Row) -> Any:
    if row.fields.get("history") or (row.fields.keys() & FORMS and "text" not in row.fields):
        raise row.error(
            "this row has a `history`, `turns` or `messages` of its own, and with `context` each "
            "row is one `text`. Name that column, or do without `context`."
        )
    return "" if row.fields.get("text") is None else row.fields["text"]


def _checked(row: Row, dialog: Dialog, remedy: str) -> Dialog:
    turns = turns_of(dialog)
    if not turns or not turns[-1].strip():
        raise row.error("the last turn is empty, or has no text. Fill it in or remove the row.")
    if (characters := sum(map(len, turns))) > MAX_CHARACTERS or len(turns) > MAX_TURNS:
        raise row.error(
            f"{characters:,} characters in {len(turns):,} turns, where the limits are "
            f"{MAX_CHARACTERS:,} and {MAX_TURNS:,}. {remedy}"
        )
    return dialog


def _said(row: Row, left_out: LeftOut) -> list[Said]:
    """A row's messages: its system message, its history, and whichever of the forms it has."""
    given = [form for form in FORMS if row.fields.get(form) not in (None, "", [])]
    if len(given) > 1:
        raise row.error(
            f"both `{given[0]}` and `{given[1]}` are given. Remove one, or choose with "
            f"`columns: {{{given[1]}: {given[1]}}}`."
        )
    if not given:
        raise row.error(
            "there is no `text`, `turns` or `messages`. Fill it in, remove the row, or name your "
            "field with `columns: {text: ...}`."
        )
    entries = [*_entries(row, "history"), *_entries(row, given[0])]
    said = _system(row, left_out) + [s for entry in entries for s in said_in(row, entry, left_out)]
    while said and said[-1].message.role == "system":  # no model sees it before the current turn
        left_out["a system message after the last turn"] += 1
        said.pop()
    kept = [s for s in said[:-1] if s.message.text.strip() or s.message.role == "tool"] + said[-1:]
    left_out += {"an empty turn": len(said) - len(kept)}
    if kept and (tools := _entries(row, "tools")):
        kept[0] = kept[0]._replace(message=with_extra(row, kept[0].message, {"tools": tools}))
    return kept


def _system(row: Row, left_out: LeftOut) -> list[Said]:
    content = row.fields.get("system")
    return said_in(row, {"role": "system", "content": content}, left_out) if content else []


def _entries(row: Row, name: str) -> list[Any]:
    """A field's list, however it is written. A `text` or a `history` may be one plain turn."""
    value = row.fields.get(name)
    if isinstance(value, list):
        return value
    if value in (None, ""):
        return []
    if name == "text":
        return [value]
    if is_transcript(text := as_text(value)):
        _, *parts = SPEAKER_MARK.split(row.text(text).lstrip())
        return [{"role": r, "content": c} for r, c in zip(parts[::2], parts[1::2], strict=True)]
    if name == "history" and text in _NO_HISTORY:
        raise row.error(
            f"the history {text!r} stands for a missing value. Leave the cell empty, or write "
            f"{json.dumps([text])} if it is a turn."
        )
    may_be_plain = name == "history" and not LIST.match(text)
    if may_be_plain and not _TUPLE.match(text):
        return [value]
    if isinstance(entries := parse_cell(row, text), list):
        return entries
    if may_be_plain:
        return [value]
    raise row.error(f'`{name}` is not a list. Write it as JSON: ["Hi", "Hello"].')
