"""A user's file as rows, whatever program saved it."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from trainables.data.files.column_guess import SAMPLE_ROWS, missing_column
from trainables.data.files.columns import plain_name, positions_in
from trainables.data.files.json_text import parse_json
from trainables.data.files.lines import Numbered, Origin, error_at, place, read_lines
from trainables.data.files.lost_rows import example_records
from trainables.data.files.table import has_header, read_table
from trainables.data.records import SPLIT_NAMES, DataError

Names = Mapping[str, str]  # the file's column for each of our fields
Needs = Collection[Collection[str]]  # groups of our fields, and a file has one field out of each
Note = Callable[[str], None]
Cells = Iterable[tuple[str, Any]]  # a row's values, each with the file's name for its column

_TABLES = (".csv", ".tsv", ".tab", ".txt")
_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True, slots=True)
class Row:
    path: Origin
    line: int
    fields: Mapping[str, Any]  # under our names
    header: Sequence[str] = ()  # all of the file's columns, under its names
    cells: Sequence[str] = ()  # in a table, the row as it is written

    def error(self, problem: str) -> DataError:
        return error_at(self.path, self.line, problem)

    def seen_from(self, other: "Row") -> str:
        """Where this row is, in a message about the other."""
        where = place(self.path, self.line)
        return where if self.path == other.path else f"{where} of {self.path}"

    def in_split(self, split: str) -> "Row":
        return replace(self, fields={**self.fields, "split": split})


def read_rows(
    path: Path, names: Names, needs: Needs, encoding: str, note: Note = lambda _: None
) -> list[Row]:
    """The rows that are not empty. A table's header is the first line that meets `needs`."""
    suffix = path.suffix.lower()
    if suffix in _TABLES:
        rows = _table_rows(path, read_lines(path, encoding), names, needs)
    elif suffix in _JSON:
        lines = read_lines(path, encoding, may_be_one=suffix == ".json")
        rows = _json_rows(path, lines, names, needs)
    elif suffix in _PARQUET:
        rows = _parquet_rows(path, names, needs)
    elif suffix in _WORKBOOKS:
        rows = _workbook_rows(path, names, needs, note)
    else:
        raise DataError(
            f"{path}: cannot read this kind of file. Save it as .csv, .tsv, .jsonl, .json, "
            ".parquet or .xlsx."
        )
    if not rows:
        raise DataError(f"{path} has no examples. Write one per line.")
    return rows


def all_cells(path: Path, encoding: str, rows: Sequence[Row]) -> list[Cells]:
    """Every column of the file's `rows`, and not only those that are our fields."""
    suffix = path.suffix.lower()
    if suffix in _JSON:
        lines = read_lines(path, encoding, may_be_one=True)
        if isinstance(rows[0].path, Numbered):
            items = json.loads("".join(lines))
            return [items[row.line - 1].items() for row in rows]
        return [json.loads(lines[row.line - 1]).items() for row in rows]
    if suffix in _PARQUET:
        from trainables.data.files import parquet

        columns = parquet.read_all(path).items()
        return [[(name, values[row.line - 1]) for name, values in columns] for row in rows]
    return [list(zip_longest(row.header, row.cells[: len(row.header)])) for row in rows]


def _table_rows(path: Origin, lines: list[str], names: Names, needs: Needs) -> list[Row]:
    if not any(map(str.strip, lines)):
        return []
    table = read_table(path, lines, names, needs)
    rows = []
    for line, _, cells in example_records(table):
        fields = {ours: cells[i] for ours, i in table.positions.items() if i < len(cells)}
        rows.append(Row(path, line, fields, table.header.cells, cells))
    return rows


def _workbook_rows(path: Path, names: Names, needs: Needs, note: Note) -> list[Row]:
    """The one sheet with our columns, or several that are named after splits."""
    from trainables.data.files.workbook import read_sheets

    sheets = read_sheets(path)
    used = [
        name
        for name, lines in sheets.items()
        if has_header(lines, names, needs) or plain_name(name) in SPLIT_NAMES
    ]
    if len(used) > 1 and not all(plain_name(name) in SPLIT_NAMES for name in used):
        raise DataError(
            f"{path} has examples in several sheets: {', '.join(map(repr, used))}. Name them "
            "train, validation and test if they are splits. Otherwise put the examples in one "
            "sheet, and hide or remove the others."
        )
    used = used or sorted(sheets, key=lambda name: len(sheets[name]))[-1:]  # for its message
    rows = []
    for name in used:
        found = _table_rows(Numbered(f"{path}, sheet {name!r}", "row"), sheets[name], names, needs)
        rows += [row.in_split(plain_name(name)) for row in found] if used[1:] else found
    if others := [repr(name) for name in sheets if name not in used]:
        note(f"{path}: sheets without the needed columns are left out: {', '.join(others)}.")
    return rows


def _parquet_rows(path: Path, names: Names, needs: Needs) -> list[Row]:
    from trainables.data.files import parquet

    header = parquet.read_header(path)
    names = _with_sharegpt(names, header)
    if missing_column(dict.fromkeys(header, ()), names, needs):  # only then read the other columns
        problem = missing_column(parquet.read_sample(path, SAMPLE_ROWS), names, needs)
        raise DataError(f"{path}: {problem}")
    ours = {field: header[i] for field, i in positions_in(path, None, header, names).items()}
    columns, origin = parquet.read_columns(path, set(ours.values())), Numbered(str(path), "row")
    cells = zip(*(columns[theirs] for theirs in ours.values()), strict=True)
    return [
        Row(origin, number, dict(zip(ours, values, strict=True)), header)
        for number, values in enumerate(cells, start=1)
        if any(value not in (None, "") for value in values)
    ]


def _json_rows(path: Path, lines: list[str], names: Names, needs: Needs) -> list[Row]:
    rows: list[Row] = []
    sample: dict[str, list[Any]] = {}
    header: list[str] = []  # every row's keys, once all are read
    for origin, line, record in _json_values(path, lines, [*names.values(), "conversations"]):
        if not isinstance(record, dict):
            raise error_at(origin, line, "this is not a JSON object. Write each example as {...}.")
        for key, value in record.items():
            if len(sample.setdefault(key, [])) < SAMPLE_ROWS:
                sample[key].append(value)
        keys, values = list(record), list(record.values())
        positions = positions_in(origin, line, keys, _with_sharegpt(names, keys))
        rows.append(Row(origin, line, {ours: values[i] for ours, i in positions.items()}, header))
    header += sample
    if rows and (problem := missing_column(sample, _with_sharegpt(names, header), needs)):
        raise rows[0].error(problem)
    return rows


def _json_values(
    path: Path, lines: list[str], read: Collection[str]
) -> Iterator[tuple[Origin, int, Any]]:
    """The items of one array, or the value on each line."""
    filled = [(line, content) for line, content in enumerate(lines, start=1) if content.strip()]
    if filled and filled[0][1].lstrip().startswith("["):
        items, origin = _parsed(path, None, "".join(lines), read), Numbered(str(path), "item")
        return ((origin, number, item) for number, item in enumerate(items, start=1))
    return ((path, line, _parsed(path, line, content, read)) for line, content in filled)


def _parsed(path: Path, line: int | None, text: str, read: Collection[str]) -> Any:
    remedy = "Write one whole JSON object per line, or one array of objects."
    try:
        return parse_json(path, line, text, read)
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}, at character {error.colno}). {remedy}"
        raise error_at(path, line or error.lineno, problem) from error
    except RecursionError as error:
        raise error_at(path, line, f"this is not JSON (nested too deeply). {remedy}") from error


def _with_sharegpt(names: Names, keys: Iterable[str]) -> Names:
    """ShareGPT's `conversations` are the `messages` of a record that has no other form."""
    present = set(map(plain_name, keys))
    if "conversations" not in present or names.get("messages") != "messages":
        return names
    has_form = not present.isdisjoint(("text", "turns", "messages"))
    return names if has_form else {**names, "messages": "conversations"}
