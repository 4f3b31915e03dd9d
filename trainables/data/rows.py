"""A user's CSV, TSV or JSON Lines file as rows, whatever program saved it."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.data.columns import plain_name, positions_in
from trainables.data.lines import error_at, read_lines
from trainables.data.lost_rows import example_records
from trainables.data.records import DataError
from trainables.data.table import read_table

_MESSAGE_KEYS = ("role", "content", "text")


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    fields: Mapping[str, Any]  # under our names

    def error(self, problem: str) -> DataError:
        return error_at(self.path, self.line, problem)


def read_rows(
    path: Path, names: Mapping[str, str], needs: Collection[Collection[str]], encoding: str
) -> list[Row]:
    """The rows of `path` that are not empty.

    `names` maps our field names to the file's. A table's header is the first line that has one
    field out of each group in `needs`.
    """
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json"):
        raise DataError(f"{path}: cannot read this kind of file. Save it as .csv, .tsv or .jsonl.")
    lines = read_lines(path, encoding)
    if "json" in suffix:
        rows = list(_json_rows(path, lines, names))
    else:
        rows = list(_table_rows(path, lines, names, needs)) if any(map(str.strip, lines)) else []
    if not rows:
        raise DataError(f"{path} has no examples. Write one per line.")
    return rows


def parse_json(path: Path, line: int, text: str, fields: Collection[str] = ()) -> Any:
    """Of a key that an object repeats, JSON keeps the last value: refuse that where we read it."""

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            read = {plain_name(name) for name in (*fields, *_MESSAGE_KEYS)}
            for key, value in pairs:
                if value != record[key] and plain_name(key) in read:
                    raise error_at(
                        path,
                        line,
                        f"one object has the key {key!r} twice. Remove one of them, or give each "
                        "its own {...}.",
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


def _json_rows(path: Path, lines: list[str], names: Mapping[str, str]) -> Iterator[Row]:
    filled = [(line, content) for line, content in enumerate(lines, start=1) if content.strip()]
    if filled and filled[0][1].lstrip().startswith("["):
        raise error_at(
            path,
            filled[0][0],
            "this is a JSON array. Write one {...} per line, as pandas does with "
            '`to_json(path, orient="records", lines=True)`.',
        )
    for line, content in filled:
        try:
            record = parse_json(path, line, content, names.values())
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply")
            raise error_at(
                path, line, f"this is not JSON ({reason}). Write one whole JSON object per line."
            ) from error
        if not isinstance(record, dict):
            raise error_at(path, line, "this is not a JSON object. Write one {...} per line.")
        values = list(record.values())
        positions = positions_in(path, line, list(record), names)
        yield Row(path, line, {ours: values[i] for ours, i in positions.items()})


def _table_rows(
    path: Path, lines: list[str], names: Mapping[str, str], needs: Collection[Collection[str]]
) -> Iterator[Row]:
    table = read_table(path, lines, names, needs)
    for line, _, cells in example_records(table):
        fields = {ours: cells[i] for ours, i in table.positions.items() if i < len(cells)}
        yield Row(path, line, fields)
