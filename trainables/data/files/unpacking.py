"""The program that writes a Parquet file or a workbook as JSON Lines, within a part of the memory.

A small file can unpack to any size, since it stores a repeated text once. No header tells that size
reliably, and the library that reads workbooks aborts when memory runs out.
"""

import json
import sys
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from trainables import machine
from trainables.data.files.columns import SAMPLE_ROWS, Columns
from trainables.data.files.rows import as_text, table_cell
from trainables.data.records import NO_LABEL

SHARE_OF_FREE_MEMORY = 0.25  # what unpacks to more could not be read in the rest either


def parquet_rows(raw: BinaryIO, columns: Columns) -> Iterator[Any]:
    """The header and the number of rows, and then each row's cells. Unwanted ones stay empty."""
    file = pq.ParquetFile(raw, pre_buffer=False, buffer_size=2**20)
    yield (header := file.schema_arrow.names), file.metadata.num_rows
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    is_sample = bool(columns.lacking(header))  # for the message that guesses the columns
    wanted = header if is_sample else columns.wanted(header)
    for part in file.iter_batches(SAMPLE_ROWS, columns=wanted, use_threads=False):
        arrays = zip(part.schema.names, part.columns, strict=True)
        values = {name: _values(array, features.get(name)) for name, array in arrays}
        yield from zip(*(values.get(name, [None] * len(part)) for name in header), strict=True)
        if is_sample:
            return


def _values(array: pa.Array, feature: Any) -> list[Any]:
    """A column's values. Classes that `datasets` has numbered get their names back."""
    is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    if not is_class or not pa.types.is_integer(array.type):
        return [_plain(value, array.type) for value in array.to_pylist()]
    names: dict[Any, Any] = {None: None, -1: NO_LABEL, **dict(enumerate(feature["names"]))}
    if unnamed := set(array.to_pylist()) - names.keys():
        raise ValueError(f"its metadata has no name for the class {min(unnamed)}")
    return [names[number] for number in array.to_pylist()]


def _plain(value: Any, kind: pa.DataType) -> Any:
    """A value as JSON would hold it."""
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):  # as `datasets` keeps messages whose keys differ
        return json.loads(value)
    if pa.types.is_map(kind):
        return {str(key): _plain(item, kind.item_type) for key, item in value}
    if isinstance(value, list):
        return [_plain(item, kind.value_type) for item in value]
    if isinstance(value, dict):  # a struct has every key that any row has
        return {f.name: _plain(value[f.name], f.type) for f in kind if value[f.name] is not None}
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return None if value != value else value  # NaN is how pandas spells "none"


def workbook_rows(raw: BinaryIO) -> Iterator[Any]:
    """The sheet, the number and the cells of each filled row, in the sheets that are shown."""
    parts = zipfile.ZipFile(raw).infolist() if zipfile.is_zipfile(raw) else []
    if sum(part.file_size for part in parts) > machine.free_memory():
        raise MemoryError  # and it would take minutes to get that far
    raw.seek(0)
    book = CalamineWorkbook.from_filelike(raw)
    for name in [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]:
        for number, cells in enumerate(_sheet_rows(book.get_sheet_by_name(name)), start=1):
            if any(cells):
                yield name, number, cells


def _sheet_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    """A cell that is merged over several rows, as a dialog's id may be, belongs to each of them."""
    if sheet.start is None:
        return
    bottoms = {corner: bottom for corner, (bottom, _) in sheet.merged_cell_ranges or ()}
    merged: dict[int, tuple[int, str]] = {}  # by column, the last row and the text
    for row, values in enumerate(sheet.iter_rows()):
        cells = [""] * sheet.start[1] + [table_cell(as_text(value)) for value in values]
        merged = {column: span for column, span in merged.items() if span[0] >= row}
        for column, (_, text) in merged.items() if any(cells) else ():
            cells[column] = text
        for column, text in enumerate(cells):
            if (row, column) in bottoms:
                merged[column] = bottoms[row, column], text
        yield cells


if __name__ == "__main__":
    wanted = json.loads(sys.argv[1])  # the `Columns` of a Parquet file; a workbook has none
    machine.limit_growth(int(machine.free_memory() * SHARE_OF_FREE_MEMORY))
    file = sys.stdin.buffer
    for item in parquet_rows(file, Columns(**wanted)) if wanted else workbook_rows(file):
        line = json.dumps(item, ensure_ascii=False, default=str) + "\n"
        sys.stdout.buffer.write(line.encode(errors="surrogatepass"))
