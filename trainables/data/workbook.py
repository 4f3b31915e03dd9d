"""The sheets of a user's workbook as lines of CSV, so that they are checked as any table is."""

import csv
import io
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from trainables.data.lines import check_memory, unreadable
from trainables.data.reading import as_text, tidy


def read_sheets(path: Path) -> dict[str, list[str]]:
    """The sheets that are neither hidden nor empty, by name. Each row is one line."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            sheets = {name: _lines(path, book.get_sheet_by_name(name)) for name in shown}
    except (OSError, CalamineError) as error:
        raise unreadable(path, "a workbook without a password", error) from error
    return {
        name: lines for name, lines in sheets.items() if any(line.strip(',"\r\n') for line in lines)
    }


def _lines(path: Path, sheet: CalamineSheet) -> list[str]:
    check_memory(path, sheet.total_height * sheet.total_width, sheet.total_height)
    rows = [
        [tidy(as_text(value) or "") for value in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    # A cell that is merged over several rows, as a dialog's id may be, belongs to each of them.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if any(row) and column < len(row):
                row[column] = rows[top][column]
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().splitlines(keepends=True)
