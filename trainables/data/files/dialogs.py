"""The dialog that a row holds, as `text` after a `history`, as `turns` or as chat `messages`."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from trainables.data.files.columns import FORMS, plain_name
from trainables.data.files.rows import Row, as_text
from trainables.data.files.table import parse_json
from trainables.data.records import OTHER_SPEAKER, DataError, Dialog, Message, turns_of

# Per example. Far more than a model reads, so anything longer is a broken file.
MAX_CHARACTERS = 100_000
MAX_TURNS = 2000

ROLES = {
    **dict.fromkeys(("user", "human", "customer", "client", "prompter"), "user"),
    **dict.fromkeys(("assistant", "bot", "chatbot", "agent", "model", "gpt", "ai"), "assistant"),
}
_INSTRUCTIONS = ("system", "developer")
_TOOLS = re.compile("(tool|function)(call|response)?|observation")
_LIST = re.compile(r"""\[\s*(["'{]|\]$)""")  # unlike "[laughs] Hello"
_TUPLE = re.compile(r"""\((["']|\)$)""")
_NO_HISTORY = ("NA", "nan", "NaN", "<NA>", "null", "NULL", "#N/A", "\\N")  # from R, pandas and SQL


def dialog_in(row: Row) -> Dialog:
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
    entries = _history(row) + ([row.fields["text"]] if "text" in given else _list(row, given[0]))
    said = [each for entry in entries if (each := _said(row, entry))]
    while said and said[-1][0] is None:  # the model has read the current turn by then
        said.pop()
    if not said or not said[-1][1]:
        raise row.error("the last turn is empty. Fill it in or remove the row.")
    dialog = with_roles([(speaker, text) for speaker, text in said if text])
    check_length(row, dialog, "Shorten this example.")
    return dialog


def with_roles(said: Sequence[tuple[str | None, str]]) -> Dialog:
    """The dialog, from each message's speaker and text. A system message's speaker is None.

    If no name is known to mean the user, the first unknown name does. Other unknown names are the
    assistant. A turn without a name gets the opposite role of the turn before it.
    """
    known = {name: ROLES[name] for name, _ in said if name in ROLES}
    if "user" not in known.values():
        known[next((name for name, _ in said if name and name not in known), "")] = "user"
    messages, role = [], "assistant"
    for name, text in said:
        if name is not None:
            role = known.get(name, "assistant") if name else OTHER_SPEAKER[role]
        messages.append(Message("system" if name is None else role, text))
    return tuple(messages)


def check_length(row: Row, dialog: Dialog, remedy: str) -> None:
    turns = turns_of(dialog)
    if (characters := sum(map(len, turns))) > MAX_CHARACTERS or len(turns) > MAX_TURNS:
        raise row.error(
            f"{characters:,} characters in {len(turns):,} turns, where the limits are "
            f"{MAX_CHARACTERS:,} and {MAX_TURNS:,}. {remedy}"
        )


def _history(row: Row) -> list[Any]:
    """A list of turns, or plain text as a single turn."""
    history = row.fields.get("history")
    if isinstance(history, list | dict):
        return _list(row, "history")
    if (history := as_text(history)) in _NO_HISTORY:
        raise row.error(
            f"the history {history!r} stands for a missing value. Leave the cell empty, or write "
            f"{json.dumps([history])} if it is a turn."
        )
    if _LIST.match(history):
        return _list(row, "history")
    turns = _parsed(row, history) if _TUPLE.match(history) else None
    return [history] if turns is None else turns


def _list(row: Row, field: str) -> list[Any]:
    value = row.fields[field]
    if not isinstance(value := _parsed(row, value) if isinstance(value, str) else value, list):
        raise row.error(f'`{field}` is not a list. Write it as JSON: ["Hi", "Hello"].')
    return value


def _parsed(row: Row, cell: str) -> Any:
    """Parse a list in a table's cell: JSON, or a Python list or tuple as pandas writes it."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        return parse_json(row, cell)
    if len(cell) > 10 * MAX_CHARACTERS:  # Python's parser takes hundreds of bytes per character
        return None
    with suppress(ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):  # about backslashes in what is not Python
            value = ast.literal_eval(cell)
        # NumPy prints ['a' 'b'], which Python would take for the single turn "ab".
        if isinstance(value, list | tuple) and repr(value).replace(" ", "") == cell.replace(
            " ", ""
        ):
            return list(value)
    return None


def _said(row: Row, entry: object) -> tuple[str | None, str] | None:
    """An entry's speaker and text, or None for a tool's call or result, which is nobody's turn."""
    if not isinstance(entry, dict):
        return "", _text(row, entry)
    content = next((entry[key] for key in ("content", "text", "value") if key in entry), None)
    names = (as_text(entry.get(key)) for key in ("role", "from", "speaker"))
    name = plain_name(next(filter(None, names), "")).rstrip(".")
    role = "" if "speaker" in entry and not entry.get("role") else name  # see `system` in MultiWOZ
    calls = entry.get("tool_calls") or entry.get("function_call")
    if _TOOLS.fullmatch(role) or (calls and not content):
        return None
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = " ".join(part for part in parts if isinstance(part, str))
    if role in _INSTRUCTIONS:
        with suppress(DataError):  # a bad one is no error, since most models never read it
            return None, _text(row, content)[:MAX_CHARACTERS]
        return None, ""
    return name, _text(row, content)


def _text(row: Row, content: object) -> str:
    if content is None or isinstance(content, bool | list | tuple | dict):
        raise row.error('a turn is not text. Write "Hi" or {"role": "user", "content": "Hi"}.')
    return row.clean(as_text(content))
