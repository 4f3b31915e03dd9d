"""YAML as spaces use it: read within limits, and written in the order given."""

import io
import re
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode, events

from sweeper.errors import BadInput

MOST_VALUES = 100_000  # keys included, once aliases are followed
MOST_DEPTH = 20
_CHARACTERS_PER_VALUE = 100  # a long text counts as several values, since aliases repeat it too
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # an escape can spell these, but no path can hold them


def parse(text: str, source: str) -> Any:
    """Parse YAML 1.2, in which `5e-5` is a number and `no` is a word."""
    reader = YAML(typ="safe", pure=True)
    try:
        _check_size(text, source)
        if (root := reader.compose(text)) is None:
            return None
        _check(root, reader, source)
        return reader.constructor.construct_document(root)
    except BadInput:
        raise
    except Exception as error:  # a value that does not fit its tag raises whatever Python does
        raise BadInput(f"{source} is not valid YAML: {str(error)[:1000]}") from error


def _check_size(text: str, source: str) -> None:
    """Check the document's size without building it, since loading copies what `<<` merges."""
    values = 0
    sizes: dict[str | None, int] = {}  # by anchor
    unended: list[tuple[str | None, int]] = []  # a collection's anchor, and the values before it
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            values += sizes[event.anchor]
        elif isinstance(event, events.CollectionStartEvent):
            unended.append((event.anchor, values))
            sizes[event.anchor] = MOST_VALUES  # an alias inside its own anchor never ends
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = unended.pop()
            sizes[anchor] = values - before
        if values > MOST_VALUES or len(unended) > MOST_DEPTH + 1:
            raise _too_large(f"{source}, by line {event.start_mark.line + 1},")


def _check(node: Node, reader: YAML, source: str, path: str = "", depth: int = 0) -> None:
    """Refuse what YAML allows and no space can use."""

    def refusal(problem: str) -> BadInput:
        return BadInput(": ".join(filter(None, (source, path.removeprefix("."), problem))))

    kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
    if depth > MOST_DEPTH:
        raise _too_large(source)
    if kind in ("pairs", "set", "binary"):
        raise refusal("a space has no use for !!pairs, !!set or !!binary. Remove the tag.")
    if isinstance(node, MappingNode):
        keys = set()
        for key, child in node.value:
            if not isinstance(key, ScalarNode):
                raise refusal("a key is a list or a mapping. Write it as one word.")
            if key.value in keys:  # which the loader accepts in a mapping that has a `<<`
                where = f"{source}, line {key.start_mark.line + 1}"
                raise BadInput(f"{where}: `{key.value:.60}` is a duplicate key. Keep only one.")
            keys.add(key.value)
            _check(key, reader, source, path, depth + 1)
            _check(child, reader, source, f"{path}.{key.value:.60}", depth + 1)
    elif isinstance(node, SequenceNode):
        for child in node.value:
            _check(child, reader, source, path, depth + 1)
    elif kind == "int" and reader.constructor.construct_yaml_int(node).bit_length() > 63:
        raise refusal("this number is too large. If it is meant as text, put it in quotes.")
    elif _NOT_TEXT.search(node.value):
        raise refusal(
            f"{node.value!r:.60} has an escape that is not a character. Write the text itself, in "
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
