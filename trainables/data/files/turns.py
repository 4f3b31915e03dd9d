"""The turns of a user's row, from whichever of the four forms it has."""

import ast
import json
import re
import unicodedata
import warnings
from contextlib import suppress
from typing import Any

from trainables.data.builtin.reading import tidy
from trainables.data.files.columns import plain_name
from trainables.data.files.json_text import parse_json
from trainables.data.files.rows import Row
from trainables.data.files.speakers import with_speakers
from trainables.data.records import DataError, Dialog, turns_of

# Per example. Far more than a model reads, so anything longer is a broken file.
MAX_CHARACTERS = 100_000
MAX_TURNS = 2000

FORMS = ("text", "turns", "messages")
_LIST = re.compile(r"""\[\s*(["'{]|\]$)""")  # unlike "[laughs] Hello"
_TUPLE = re.compile(r"""\((["']|\)$)""")
# What logs and exports leave behind unseen: colour codes, NULs, zero-width spaces, stray BOMs.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_NO_HISTORY = ("NA", "nan", "NaN", "<NA>", "null", "NULL", "#N/A", "\\N")  # from R, pandas and SQL
_INSTRUCTIONS = ("system", "developer")
_TOOLS = ("tool", "function")
_SHAREGPT_TOOLS = (
    "function_call",
    "function_response",
    "tool_call",
    "tool_response",
    "observation",
)


def dialog_in(row: Row) -> Dialog:
    """The row's turns, from `text`, `history` and `text`, `turns` or chat `messages`."""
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
    (form,) = given
    entries = _history(row) + ([row.fields["text"]] if form == "text" else _list(row, form))
    messages = map(_as_message, entries)
    said = [(_speaker(entry), _text(row, entry)) for entry in messages if not _is_aside(entry)]
    texts = [text for speaker, text in said if speaker is not None]
    if not texts or not texts[-1]:
        raise row.error("the last turn is empty. Fill it in or remove the row.")
    dialog = with_speakers([(speaker, text) for speaker, text in said if text])
    check_length(row, dialog, "Shorten this example.")
    return dialog


def check_length(row: Row, dialog: Dialog, remedy: str) -> None:
    turns = turns_of(dialog)
    characters = sum(map(len, turns))
    if characters > MAX_CHARACTERS or len(turns) > MAX_TURNS:
        raise row.error(
            f"{characters:,} characters in {len(turns):,} turns, where the limits are "
            f"{MAX_CHARACTERS:,} and {MAX_TURNS:,}. {remedy}"
        )


def scalar(row: Row, field: str) -> str:
    """A field's single value as clean text, or empty if the row has no such field."""
    value = row.fields.get(field)
    if isinstance(value, list | dict):
        raise row.error(f"`{field}` holds several values. Give one word or number.")
    if isinstance(value, bool):
        return str(value).lower()
    return clean(row, value or "")


def clean(row: Row, text: str) -> str:
    """Normalize text, since spaces, line ends and accents that look the same vary by system."""
    if re.search("[\ud800-\udfff]", text):  # valid in JSON, but no tokenizer or file takes it
        raise row.error("half of an emoji is left as an escape such as \\ud83d. Remove it.")
    return unicodedata.normalize("NFC", tidy(_INVISIBLE.sub("", text)))


def _history(row: Row) -> list[Any]:
    """A list of turns, or plain text as a single turn."""
    history = row.fields.get("history") or []
    if history in _NO_HISTORY:
        raise row.error(
            f"the history {history!r} stands for a missing value. Leave the cell empty, or write "
            f"{json.dumps([history])} if it is a turn."
        )
    if isinstance(history, str) and not _LIST.match(history):
        turns = _parse_cell(row, history) if _TUPLE.match(history) else None
        return turns if isinstance(turns, list) else [history]
    return _list(row, "history") if history else []


def _list(row: Row, field: str) -> list[Any]:
    value = row.fields[field]
    if isinstance(value, str):
        value = _parse_cell(row, value)
    if not isinstance(value, list):
        raise row.error(f'`{field}` is not a list. Write it as JSON: ["Hi", "Hello"].')
    return value


def _parse_cell(row: Row, cell: str) -> object:
    """Parse a list in a table's cell: JSON, or a Python list or tuple as pandas writes it."""
    try:
        return parse_json(row.path, row.line, cell)
    except (ValueError, RecursionError):
        pass
    if len(cell) > 10 * MAX_CHARACTERS:  # Python's parser takes hundreds of bytes per character
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes in what is not Python
            value = ast.literal_eval(cell)
        written = repr(value)
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
        return None
    # NumPy prints ['a' 'b'], which Python would take for the single turn "ab".
    if written.replace(" ", "") != cell.replace(" ", ""):
        return None
    return list(value) if isinstance(value, tuple) else value


def _as_message(entry: object) -> object:
    """Convert ShareGPT's {"from": "human", "value": "Hi"} to a chat message."""
    if not isinstance(entry, dict) or "value" not in entry or entry.keys() & {"content", "text"}:
        return entry
    role = plain_name(str(entry.get("from") or entry.get("role") or "")).rstrip(".")
    role = "tool" if role in _SHAREGPT_TOOLS else role
    return entry | {"role": role or None, "content": entry["value"]}


def _is_aside(entry: object) -> bool:
    """Whether a chat entry is a tool call or a tool's result, which is nobody's turn."""
    if not isinstance(entry, dict):
        return False
    only_calls = bool(entry.get("tool_calls") or entry.get("function_call")) and not entry.get(
        "content"
    )
    return only_calls or str(entry.get("role")).lower() in _TOOLS


def _speaker(entry: object) -> str | None:
    """The speaker's name: empty if the turn names none, and None for a system message."""
    if not isinstance(entry, dict):
        return ""
    if str(entry.get("role")).lower() in _INSTRUCTIONS:
        return None
    name = next((entry[key] for key in ("role", "speaker") if entry.get(key) is not None), "")
    return str(name).strip().lower()


def _text(row: Row, entry: object) -> str:
    """An entry's clean text. A bad system message is no error, since most models never read it."""
    if _speaker(entry) is not None:
        return clean(row, _said(row, entry))
    with suppress(DataError):
        return clean(row, _said(row, entry))[:MAX_CHARACTERS]
    return ""


def _said(row: Row, entry: object) -> str:
    """The text of a plain turn or of a chat message, whose content may come in parts."""
    content = entry.get("content", entry.get("text")) if isinstance(entry, dict) else entry
    if isinstance(entry, dict) and isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return " ".join(part for part in parts if isinstance(part, str))
    if not isinstance(content, str):
        raise row.error('a turn is not text. Write "Hi" or {"role": "user", "content": "Hi"}.')
    return content
