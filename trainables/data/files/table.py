"""A user's file of any kind as one table: a list of rows with our fields."""

import ast
import bz2
import gzip
import json
import lzma
import os
import re
import subprocess
import sys
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from decimal import Decimal
from functools import lru_cache
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from trainables import machine
from trainables.data.files import delimited
from trainables.data.files.columns import (
    FIELDS,
    OTHER_NAMES,
    Columns,
    plain_name,
)
from trainables.data.files.rows import SURROGATE, Note, Row
from trainables.data.records import SPLIT_NAMES, SPLITS, DataError, Split

Files = Path | Mapping[Split, Path]

MAX_LINE = 10_000_000  # characters; an example is far shorter, but other columns may be beside it
# The memory that reading and splitting a file takes at their peak.
_MEMORY_PER_CHARACTER = 6
_MEMORY_PER_LINE = 1000
_RECENT_CELLS = 1000
_KEYS_READ = (*FIELDS, "role", "content", "from", "value")
_LONGEST_PYTHON_LIST = 1_000_000  # Python's parser takes hundreds of bytes per character
_COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


@contextmanager
def reading(files: Files) -> Iterator[str]:
    """Gives the files' name, and words what the system may raise while they are read and split."""
    name = str(files) if isinstance(files, Path) else " and ".join(map(str, files.values()))
    try:
        yield name
    except OSError as error:
        file, reason = error.filename or name, error.strerror or error
        raise DataError(f"Cannot read {file}: {reason}. Check the path.") from error
    except MemoryError:
        raise DataError(
            f"{name} is too large to read in the memory that this process may use. Save a sample "
            "of its rows as a smaller file, or give the process more memory."
        ) from None


def read_table(files: Files, columns: Columns, encoding: str, note: Note) -> list[Row]:
    """The rows that are not empty. A split's own file overrules its `split` column."""
    if isinstance(files, Path):
        return _file_rows(files, columns, encoding, note)
    rows = []
    for split in (split for split in SPLITS if split in files):
        rows += (own := _file_rows(files[split], columns, encoding, note))
        if len(files) > 1:
            if len({row.split for row in own} & {*SPLITS}) > 1:
                note(f"{files[split]} names several splits, but all its rows are read as {split}.")
            for row in own:
                row.fields["split"] = split
    return rows


def _file_rows(path: Path, columns: Columns, encoding: str, note: Note) -> list[Row]:
    [rows] = table_parts(path, columns, encoding, note)
    return rows


def table_parts(
    path: Path, columns: Columns, encoding: str, note: Note, size: int | None = None
) -> Iterator[list[Row]]:
    """A file's rows, about `size` at a time. A workbook and a JSON array can only come whole."""
    match uncompressed(path).suffix.lower():
        case ".csv" | ".tsv" | ".tab" | ".txt":
            parts = delimited.text_parts(path, lines_of(path, encoding, size), columns, size)
        case ".jsonl" | ".ndjson" | ".json":
            parts = _json_parts(path, lines_of(path, encoding, size), columns, size)
        case ".parquet" | ".pq" if path == uncompressed(path):
            parts = _parquet_parts(path, columns, size)
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods" if path == uncompressed(path):
            parts = iter([_workbook_rows(path, columns, note)])
        case _:
            raise DataError(
                f"{path}: cannot read this kind of file. Save it as .csv, .tsv, .jsonl, .json, "
                ".parquet or .xlsx."
            )
    if not (first := next(filled := filter(None, parts), None)):
        raise DataError(f"{path} has no examples. Write one per line.")
    yield first
    yield from filled


def uncompressed(path: Path) -> Path:
    """The file's name without a suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def _within_memory(readline: Callable[[int], Any], longest: int, held: int | None) -> Iterator[Any]:
    """The lines of an open file, for as long as all that is made of them would fit in memory.

    A reader that goes part by part has only so many of them `held`.
    """
    left = machine.free_memory()
    for number in count(1):
        if not (line := readline(min(longest, max(left, 0) // _MEMORY_PER_CHARACTER) + 1)):
            return
        left -= len(line) * _MEMORY_PER_CHARACTER + _MEMORY_PER_LINE
        if left < 0:
            raise MemoryError
        if held and number % held == 0:
            left = machine.free_memory()
        yield line


def lines_of(path: Path, encoding: str, held: int | None = None) -> Iterator[str]:
    """The file's lines, with their line ends. A `.json` file may be one line of any length."""
    read = 0
    longest = sys.maxsize if uncompressed(path).suffix.lower() == ".json" else MAX_LINE
    opened = _COMPRESSED.get(path.suffix.lower(), open)
    try:
        with opened(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            for line in _within_memory(file.readline, longest, held):
                if len(line) > longest:
                    raise Row(path, read + 1).error(
                        f"this line has over {MAX_LINE:,} characters. Write one example per line, "
                        "and leave out the columns that are not needed."
                    )
                if SURROGATE.search(line):  # a byte that could not be decoded
                    raise UnicodeError
                read += 1
                yield line.removeprefix("\ufeff")  # joined files each bring their own
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is damaged ({error}). Compress it again.") from error
    except UnicodeError as error:
        raise Row(path, read + 1).error(
            f"this is not {encoding}. Save the file as UTF-8, or name its encoding with the "
            "`encoding` key, such as `encoding: cp1252` or `encoding: utf-16`."
        ) from error
    except (LookupError, ValueError) as error:
        raise DataError(
            f"{path}: {encoding!r} is not a text encoding. Try utf-8, utf-16 or cp1252."
        ) from error


def _json_parts(
    path: Path, lines: Iterator[str], columns: Columns, size: int | None
) -> Iterator[list[Row]]:
    skipped, part = 0, list(islice(lines, size))
    if next(filter(str.strip, part), "").lstrip().startswith("["):
        part += lines
    while part:
        yield _json_rows(path, part, skipped, columns)
        skipped, part = skipped + len(part), list(islice(lines, size))


def _json_rows(path: Path, lines: list[str], skipped: int, columns: Columns) -> list[Row]:
    """The items of one array, or the object on each line."""
    also_read = [*columns.named.values(), *OTHER_NAMES]

    def parsed(number: int, text: str) -> Any:
        try:
            return parse_json(Row(path, number), text, also_read)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise Row(path, number or getattr(error, "lineno", 0)).error(
                f"this is not JSON ({getattr(error, 'msg', 'too deep, or too long a number')}, at "
                f"character {getattr(error, 'colno', 1)}). Write one whole JSON object per line, "
                "or one array of objects."
            ) from error

    filled = {number: line for number, line in enumerate(lines, skipped + 1) if line.strip()}
    if not skipped and next(iter(filled.values()), "").lstrip().startswith("["):
        unit, records = "item", dict(enumerate(parsed(0, "".join(lines)), start=1))
    else:
        unit, records = "line", {number: parsed(number, line) for number, line in filled.items()}
    rows = []
    for number, record in records.items():
        rows.append(row := Row(path, number, unit=unit))
        if not isinstance(record, dict):
            raise row.error("this is not a JSON object. Write each example as {...}.")
        row.header, row.cells = tuple(record), tuple(record.values())
    if rows:
        columns.fill(rows, rows[0])
    return rows


def parse_json(row: Row, text: str, also_read: Collection[str] = ()) -> Any:
    """Parse JSON, and refuse a duplicate of a key that we read, whose first value would be lost."""

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        for key, value in pairs if len(record) < len(pairs) else ():
            is_read = plain_name(key) in map(plain_name, (*_KEYS_READ, *also_read))
            if is_read and value != record[key]:
                raise row.error(
                    f"one object has the key {key!r} twice, with {value!r:.60} and "
                    f"{record[key]!r:.60}. Remove one of them, or give each its own {{...}}."
                )
        return record

    # A Decimal keeps a number as it is written, as a table does. NaN is how pandas spells "none".
    return json.loads(
        text, parse_float=Decimal, parse_constant=lambda _: None, object_pairs_hook=checked
    )


def parse_cell(row: Row, cell: str) -> Any:
    """What a cell holds as JSON, or as a Python list that pandas wrote. None if it is neither."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        return parse_json(row, cell)
    with suppress(ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):  # about backslashes in what is not Python
            value = ast.literal_eval(cell.strip()) if len(cell) <= _LONGEST_PYTHON_LIST else None
        # NumPy prints ['a' 'b'], which Python would take for the single turn "ab".
        if isinstance(value, list | tuple) and "".join(repr(value).split()) == "".join(
            cell.split()
        ):
            return list(value)
    return None


def _parquet_parts(path: Path, columns: Columns, size: int | None) -> Iterator[list[Row]]:
    records = _unpacked(path, "a Parquet file", asdict(columns), size)
    names, count = next(records)
    if size is None and count * _MEMORY_PER_LINE > machine.free_memory():
        raise MemoryError
    header, shared = tuple(names), lru_cache(_RECENT_CELLS)(str)  # ids and labels come again
    rows = (
        Row(
            path,
            number,
            header=header,
            cells=tuple(shared(c) if type(c) is str else c for c in cells),
            unit="row",
        )
        for number, cells in enumerate(records, start=1)
        if any(cell not in (None, "") for cell in cells)
    )
    for part in chain([list(islice(rows, size))], iter(lambda: list(islice(rows, size)), [])):
        columns.fill(part, Row(path, 0, header=header))
        yield part


def _workbook_rows(path: Path, columns: Columns, note: Note) -> list[Row]:
    """The one sheet with our columns, or several that are named after splits."""
    sheets: dict[str, list[Row]] = {}
    for name, number, cells in _unpacked(path, "a workbook without a password"):
        row = Row(f"{path}, sheet {name!r}", number, cells=cells, unit="row")
        sheets.setdefault(name, []).append(row)
    headers = {name: delimited.header_among(rows, columns) for name, rows in sheets.items()}
    splits = [name for name in sheets if plain_name(name) in SPLIT_NAMES]
    used = [name for name in sheets if name in splits or not columns.lacking(headers[name].cells)]
    if len(used) > 1 and used != splits:
        raise DataError(
            f"{path} has examples in several sheets: {', '.join(map(repr, used))}. Name them "
            "train, validation and test if they are splits. Otherwise put the examples in one "
            "sheet, and hide or remove the others."
        )
    used = used or sorted(sheets, key=lambda name: len(sheets[name]))[-1:]  # for its message
    rows = []
    for name in used:
        rows += (own := delimited.under_header(sheets[name], columns, headers[name]))
        for row in own if len(used) > 1 else ():
            row.fields["split"] = plain_name(name)
    if others := [repr(name) for name in sheets if name not in used]:
        note(f"{path}: sheets without the needed columns are left out: {', '.join(others)}.")
    return rows


def _unpacked(
    path: Path, kind: str, wanted: dict[str, Any] | None = None, held: int | None = None
) -> Iterator[Any]:
    """What `unpacking` makes of the file, in a process of its own."""
    with (
        path.open("rb") as file,
        subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.unpacking", json.dumps(wanted)],
            stdin=file,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=Path(machine.__file__).parents[1],
            # Arrow's own allocator reserves a gigabyte of addresses at once.
            env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
        ) as process,
    ):
        assert process.stdout and process.stderr
        try:
            lines = _within_memory(process.stdout.readline, sys.maxsize, held)
            yield from (json.loads(line) for line in lines if line.endswith(b"\n"))
            said, status = process.stderr.read().decode(errors="replace").strip(), process.wait()
        finally:
            process.kill()
    if status < 0 or (status and re.search("MemoryError|bad_alloc|limit exceeded", said)):
        raise MemoryError
    if status:
        reason = said.rpartition("\n")[2].split(": ", 1)[-1]
        raise DataError(f"{path} is damaged, or is not {kind} ({reason:.200}). Save it again.")
