"""The sheets of a user's workbook as lines of CSV, so that they are checked as any table is."""

import csv
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from trainables import machine
from trainables.data.builtin.reading import as_text, tidy
from trainables.data.files.lines import Allowance, too_large, unreadable
from trainables.data.files.unpacking import unpacked

_KIND = "a workbook without a password"


def read_sheets(path: Path) -> dict[str, list[str]]:
    """The sheets that are neither hidden nor empty, by name. Each row is one line."""
    sheets: dict[str, list[list[str]]] = {}
    allowance = Allowance(path)
    try:
        if _size_of_parts(path) > machine.free_memory():  # which would take minutes to get through
            raise too_large(path)
        for name, cells in unpacked(path, _KIND, _shown_rows):
            allowance.spend(sum(map(len, cells)) + 2 * len(cells), rows=1)
            sheets.setdefault(name, []).append(cells)
    except (OSError, zipfile.BadZipFile) as error:
        raise unreadable(path, _KIND, error) from error
    return {name: _as_csv(rows) for name, rows in sheets.items() if any(map(any, rows))}


def _as_csv(rows: list[list[str]]) -> list[str]:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().splitlines(keepends=True)


def _size_of_parts(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(part.file_size for part in archive.infolist())


def _shown_rows(file: BinaryIO) -> Iterator[tuple[str, list[str]]]:
    with CalamineWorkbook.from_filelike(file) as book:
        for name in [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]:
            for cells in _rows(book.get_sheet_by_name(name)):
                yield name, cells


def _rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    """A cell that is merged over several rows, as a dialog's id may be, belongs to each of them."""
    if sheet.start is None:
        return
    bottoms = {corner: bottom for corner, (bottom, _) in sheet.merged_cell_ranges or ()}
    merged: dict[int, tuple[int, str]] = {}  # by column, the last row and the text
    for row, values in enumerate(sheet.iter_rows()):
        cells = [""] * sheet.start[1] + [tidy(as_text(value) or "") for value in values]
        merged = {column: span for column, span in merged.items() if span[0] >= row}
        for column, (_, text) in merged.items() if any(cells) else ():
            cells[column] = text
        for column, text in enumerate(cells):
            if (row, column) in bottoms:
                merged[column] = bottoms[row, column], text
        yield cells
