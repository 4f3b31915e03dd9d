"""One entry of a chat log as messages, in the form that chat templates take."""

import json
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from trainables.data.files.columns import plain_name
from trainables.data.files.rows import Row, as_text
from trainables.data.files.table import parse_cell
from trainables.data.records import Message

# The keys under which logs keep each thing, the likeliest first.
_SPEAKER = ("role", "from", "speaker", "sender", "author", "type")
_CONTENT = ("content", "text", "value", "parts", "message", "utterance")
_REASONING = ("reasoning_content", "reasoning", "thinking")
_CALLS = ("tool_calls", "function_call")
_CALL_ID = ("tool_call_id", "tool_use_id")
_ARGUMENTS = ("arguments", "args", "input")
_KEYS = {*_SPEAKER, *_CONTENT, *_REASONING, *_CALLS, *_CALL_ID, "name"}

_INSTRUCTIONS = ("system", "developer")
_CALLERS = ("functioncall", "toolcall")  # ShareGPT's speakers whose text is a call
_RESULTS = ("tool", "function", "observation", "toolresponse", "functionresponse", "toolresult")

LeftOut = Counter[str]  # how often each kind of thing could not be kept


class Said(NamedTuple):
    speaker: str  # as the file names them, if it does
    message: Message  # its role is empty where that follows from the speaker


@lru_cache(maxsize=1000)
def compared(speaker: str) -> str:
    """A speaker's name without case, spacing and the punctuation at its end."""
    return plain_name(speaker).rstrip(".:")


def said_by(row: Row, speaker: str, content: object) -> Said:
    role = "tool" if compared(speaker) in _RESULTS else ""
    return Said(speaker, Message(role, row.text(content)))


def said_in(row: Row, entry: object, left_out: LeftOut) -> list[Said]:
    """The entry's message, after any results of tools that are among its parts."""
    if isinstance(entry, Message):
        return [Said("", entry)]
    if not isinstance(entry, Mapping):
        return [said_by(row, "", entry)]
    if isinstance(entry.get("data"), Mapping):  # as LangChain's `messages_to_dict` writes it
        entry = {"type": entry.get("type"), **entry["data"]}
    left_out.update(
        f"the key {key!r} of a message" for key in entry if key not in _KEYS and entry[key]
    )
    speaker, content = as_text(_first(entry, _SPEAKER)).strip(), _first(entry, _CONTENT)
    kind = compared(speaker)
    calls, reasoning = _listed(row, _first(entry, _CALLS)), [_first(entry, _REASONING)]
    if kind in _CALLERS:
        speaker, calls, content = "assistant", calls + _listed(row, content), ""
    if kind in _RESULTS and not isinstance(content, str | None) and not _are_parts(content):
        content = as_json(row, content)
    results, texts = [], []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case {"type": "tool_use"}:
                calls.append(part)
            case {"type": "tool_result"}:
                results += said_in(row, {**part, "role": "tool"}, left_out)
            case {"thinking": str(thought)} | {"type": "reasoning", "text": str(thought)}:
                reasoning.append(thought)
            case {"text": str(text)}:
                texts.append(text)
            case {}:
                left_out[f"a part of the type {as_text(part.get('type'))[:30]!r}"] += 1
            case _ if part is not None:
                texts.append(row.text(part))
    extra = {
        "reasoning_content": "\n".join(row.text(each) for each in reasoning if each),
        "tool_calls": [_call(row, call) for call in calls],
        "name": as_text(entry.get("name")),
        "tool_call_id": as_text(_first(entry, _CALL_ID)),
    }
    message = with_extra(row, said_by(row, speaker, "\n".join(texts)).message, extra)
    # Under the key `speaker`, `system` is one who takes turns, as in MultiWOZ.
    if kind in _INSTRUCTIONS and entry.get("speaker") != _first(entry, _SPEAKER):
        message = message._replace(role="system")
    return results if results and not message.text else [*results, Said(speaker, message)]


def with_extra(row: Row, message: Message, extra: Mapping[str, Any]) -> Message:
    fields = {key: value for key, value in (message.fields | dict(extra)).items() if value}
    return message._replace(extra=as_json(row, fields) if fields else "")


def as_json(row: Row, value: object) -> str:
    def plain(other: object) -> float | str:
        return float(other) if isinstance(other, Decimal) else str(other)

    try:
        return row.text(json.dumps(value, ensure_ascii=False, default=plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise row.error(f"a tool, its call or its result is not JSON ({error}).") from error


def _first(entry: Mapping[Any, Any], keys: tuple[str, ...]) -> Any:
    return next((entry[key] for key in keys if entry.get(key) not in (None, "", [])), None)


def _are_parts(content: object) -> bool:
    return isinstance(content, list) and all(
        isinstance(p, Mapping) and "type" in p for p in content
    )


def _listed(row: Row, calls: Any) -> list[Any]:
    """One call or several, which may be written as text."""
    if isinstance(calls, str):
        calls = parse_cell(row, calls) or calls
    if calls is None:
        return []
    return list(calls) if isinstance(calls, list) else [calls]


def _call(row: Row, call: Any) -> Mapping[str, Any]:
    """A call in OpenAI's form. One that has this form stays as it is written."""
    if isinstance(call, Mapping) and isinstance(call.get("function"), Mapping):
        return call
    if not isinstance(call, Mapping) or not call.get("name"):
        raise row.error('a tool call has no name. Write it as {"name": "f", "arguments": {}}.')
    function = {"name": call["name"], "arguments": _first(call, _ARGUMENTS) or {}}
    own_id = {"id": call["id"]} if call.get("id") else {}
    return {**own_id, "type": "function", "function": function}
