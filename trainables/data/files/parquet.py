"""The columns of a user's Parquet file, with the values that JSON would give."""

import json
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.builtin.reading import as_text
from trainables.data.files.json_text import parse_json
from trainables.data.files.lines import Allowance, Numbered, error_at, unreadable
from trainables.data.files.unpacking import unpacked
from trainables.data.records import NO_LABEL

_KIND = "a Parquet file"
_ROWS_AT_ONCE = 200
_BYTES_PER_VALUE = 8  # what even an empty item of a list counts as
_HARMLESS_BYTES = 10_000_000


def read_sample(path: Path, rows: int) -> dict[str, list[Any]]:
    """The first values of each column."""
    with _opened(path) as file:
        for size in unpacked(path, _KIND, _sizes, file.schema_arrow.names, rows):
            Allowance(path).spend(*size)
        first = next(file.iter_batches(rows), None)
        return first.to_pydict() if first else {name: [] for name in file.schema_arrow.names}


def read_all(path: Path) -> dict[str, list[Any]]:
    """Every column, with its values as they are stored."""
    with _opened(path) as file:
        _check_size(path, file, file.schema_arrow.names)
        return file.read().to_pydict()


def read_header(path: Path) -> list[str]:
    with _opened(path) as file:
        return file.schema_arrow.names


def read_columns(path: Path, columns: Collection[str]) -> dict[str, list[Any]]:
    """The values of the columns. Classes that `datasets` has numbered get their names back."""
    with _opened(path) as file:
        _check_size(path, file, columns)
        table = file.read(list(columns))
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        return {name: _values(path, table[name], features.get(name)) for name in columns}


def _check_size(path: Path, file: pq.ParquetFile, columns: Collection[str]) -> None:
    """Refuse columns that would not fit in memory once every repeated value is spelled out."""
    chunks = [
        chunk
        for group in map(file.metadata.row_group, range(file.num_row_groups))
        for chunk in map(group.column, range(group.num_columns))
        if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in columns)
    ]
    stored = sum(chunk.total_uncompressed_size for chunk in chunks)
    values, rows = sum(chunk.num_values for chunk in chunks), file.metadata.num_rows
    Allowance(path).spend(stored + values * _BYTES_PER_VALUE, rows)
    if stored * values > _HARMLESS_BYTES:  # as if each value were as long as all that is stored
        allowance = Allowance(path)
        for size in unpacked(path, _KIND, _sizes, list(columns), rows):
            allowance.spend(*size)


def _sizes(raw: BinaryIO, columns: list[str], rows: int) -> Iterator[tuple[int, int]]:
    """The characters and the rows in each part of the first `rows`."""
    file = pq.ParquetFile(raw, pre_buffer=False, buffer_size=2**20)
    parts = file.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False)
    for part in islice(parts, math.ceil(rows / _ROWS_AT_ONCE)):
        yield len(str(part.to_pydict())), part.num_rows


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as raw, pq.ParquetFile(raw) as file:
            yield file
    except (OSError, ValueError, NotImplementedError, OverflowError) as error:
        raise unreadable(path, _KIND, error) from error


def _values(path: Path, column: pa.ChunkedArray, feature: Any) -> list[Any]:
    origin, kind = Numbered(str(path), "row"), column.type
    cells = enumerate(column.to_pylist(), start=1)
    is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    if not is_class or not pa.types.is_integer(kind):
        return [_plain(origin, row, value, kind) for row, value in cells]
    names: dict[int | None, str | None] = {None: None, -1: NO_LABEL}
    names.update(enumerate(map(str, feature["names"])))
    values = []
    for row, number in cells:
        if number not in names:
            raise error_at(
                origin,
                row,
                f"the class {number} has no name, since the file's metadata lists "
                f"{len(feature['names'])} classes. Save the file again with all their names.",
            )
        values.append(names[number])
    return values


def _plain(origin: Numbered, row: int, value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):  # as `datasets` keeps messages whose keys differ
        return parse_json(origin, row, value)
    if pa.types.is_map(kind):
        return {key: _plain(origin, row, item, kind.item_type) for key, item in value}
    if isinstance(value, list):
        return [_plain(origin, row, item, kind.value_type) for item in value]
    if isinstance(value, dict):  # a struct has every key that any row has
        present = (field for field in kind if value[field.name] is not None)
        return {field.name: _plain(origin, row, value[field.name], field.type) for field in present}
    return as_text(value)
