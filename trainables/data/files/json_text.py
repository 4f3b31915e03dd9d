"""JSON as a user's file holds it: a line, a whole array, or a table's cell."""

import json
from collections.abc import Collection
from typing import Any

from trainables.data.files.columns import plain_name
from trainables.data.files.lines import Origin, error_at

_MESSAGE_KEYS = ("role", "content", "text", "from", "value")


def parse_json(path: Origin, line: int | None, text: str, fields: Collection[str] = ()) -> Any:
    """Parse JSON, and refuse a duplicate of a key that we read, whose first value would be lost."""

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            read = {plain_name(name) for name in (*fields, *_MESSAGE_KEYS)}
            for key, value in pairs:
                if value != record[key] and plain_name(key) in read:
                    raise error_at(
                        path,
                        line,
                        f"one object has the key {key!r} twice, with {value!r:.60} and "
                        f"{record[key]!r:.60}. Remove one of them, or give each its own {{...}}.",
                    )
        return record

    # Numbers stay as written, like those in a table; NaN is how pandas spells "none".
    return json.loads(
        text,
        parse_int=str,
        parse_float=str,
        parse_constant=lambda _: None,
        object_pairs_hook=checked,
    )
