"""YAML as spaces use it: read within limits, and written in the order given."""

import io
import re
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from ruamel.yaml import YAML, events

from sweeper.errors import BadInput

MOST_VALUES = 100_000  # keys included, once aliases are followed
MOST_DEPTH = 20
_CHARACTERS_PER_VALUE = 100  # a long text counts as several values, since aliases repeat it too
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # an escape can spell these, but no path can hold them


def parse(text: str, source: str) -> Any:
    """Parse YAML 1.2, in which `5e-5` is a number and `no` is a word."""
    try:
        _check_events(text, source)
        value = YAML(typ="safe", pure=True).load(text)
    except BadInput:
        raise
    except RecursionError:
        raise _too_large(source) from None
    except Exception as error:  # a value that does not fit its tag raises whatever Python does
        raise BadInput(f"{source} is not valid YAML: {str(error)[:1000]}") from error
    _check_value(value, source, ())
    return value


@dataclass
class _Collection:
    """A list or a mapping whose end has not been read yet."""

    start: events.CollectionStartEvent
    values_before: int
    children: int = 0
    keys: set[str] = field(default_factory=set)


def _check_events(text: str, source: str) -> None:
    """Check the document's size without building it, since loading copies what `<<` merges."""
    values = 0
    sizes: dict[str | None, int] = {}  # by anchor
    unended: list[_Collection] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.NodeEvent) and unended:
            _check_child(event, unended[-1], source)
        if isinstance(event, events.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            values += sizes[event.anchor]
        elif isinstance(event, events.CollectionStartEvent):
            unended.append(_Collection(event, values))
            sizes[event.anchor] = MOST_VALUES  # an alias inside its own anchor never ends
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            ended = unended.pop()
            sizes[ended.start.anchor] = values - ended.values_before
        if values > MOST_VALUES or len(unended) > MOST_DEPTH + 1:
            raise _too_large(f"{source}, by line {event.start_mark.line + 1},")


def _check_child(event: events.NodeEvent, parent: _Collection, source: str) -> None:
    """Refuse a duplicate key, which the loader accepts in a mapping that has a `<<`."""
    parent.children += 1
    is_key = isinstance(parent.start, events.MappingStartEvent) and parent.children % 2
    if is_key and isinstance(event, events.ScalarEvent):
        if event.value in parent.keys:
            raise BadInput(
                f"{source}, line {event.start_mark.line + 1}: `{event.value:.60}` is a duplicate "
                "key. Keep one of the two."
            )
        parent.keys.add(event.value)


def _check_value(value: Any, source: str, path: tuple[str, ...], depth: int = 0) -> None:
    def refusal(problem: str) -> BadInput:
        return BadInput(": ".join(filter(None, (source, ".".join(path), problem))))

    if depth > MOST_DEPTH:
        raise _too_large(source)
    if isinstance(value, dict):
        for key, child in value.items():
            if isinstance(key, tuple | dict):
                raise refusal("a key is a list or a mapping. Write it as one word.")
            _check_value(key, source, path, depth + 1)
            _check_value(child, source, (*path, f"{key!s:.60}"), depth + 1)
    elif isinstance(value, list):
        for child in value:
            _check_value(child, source, path, depth + 1)
    elif not isinstance(value, str | int | float | date | None):
        raise refusal("a space has no use for !!pairs, !!set or !!binary. Remove the tag.")
    elif isinstance(value, int) and value.bit_length() > 63:
        raise refusal("this number is too large. If it is meant as text, put it in quotes.")
    elif isinstance(value, str) and _NOT_TEXT.search(value):
        raise refusal(
            f"{value!r:.60} has an escape that is not a character. Write the text itself, in "
            "single quotes if it has backslashes."
        )


def _too_large(source: str) -> BadInput:
    return BadInput(
        f"{source} has over {MOST_VALUES:,} values or {MOST_DEPTH} levels, counting all that its "
        "aliases repeat. Use fewer aliases, or split it into several spaces."
    )


def dump(value: Any) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(value, text)
    return text.getvalue()
