"""Refusing a table in which a row would be lost, or would have its cells in the wrong columns.

A line is told from prose by its label: it passes for a row if it has one of the file's classes in
the label's column. A corpus has no labels, so there the number of cells decides.
"""

import re
from collections import Counter
from collections.abc import Collection

from trainables.data.files.columns import plain_name
from trainables.data.files.lines import error_at, place
from trainables.data.files.table import Record, Table, cells_of


def example_records(table: Table) -> list[Record]:
    """The records that hold examples, once it is clear that they are all there and whole."""
    records = _without_repeated_headers(table)
    labels = {table.cell(record.cells, "label") for record in records} - {""}
    _check_above_header(table, labels)
    _check_quoted_lines(table, labels)
    _check_widths(table, records)
    return records


def _without_repeated_headers(table: Table) -> list[Record]:
    """The records without repeats of the header, which concatenated files have."""
    header = _names(table.header.cells)
    ours = {header[position] for position in table.positions.values() if position < len(header)}
    alike = {r.line: r for r in table.records if ours <= set(map(plain_name, r.cells))}
    labels = {table.cell(r.cells, "label") for r in table.records if r.line not in alike}
    repeats = set()
    for line, record in alike.items():
        label = table.cell(record.cells, "label")
        is_class = bool(label) and label in labels
        if _names(record.cells) == header:
            if is_class:
                raise error_at(
                    table.path,
                    line,
                    f"this row repeats the header, but {label!r} is also a class. Remove the row "
                    "if it is a header. If it is an example, rename the class.",
                )
            repeats.add(line)
        elif len(ours) > 1 and not is_class:
            raise error_at(
                table.path,
                line,
                "this is a second header, with other columns than "
                f"{place(table.path, table.header.line)}. Give all rows the same columns in the "
                "same order, and remove this one.",
            )
    return [record for record in table.records if record.line not in repeats]


def _names(cells: list[str]) -> list[str]:
    names = [plain_name(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _check_above_header(table: Table, labels: Collection[str]) -> None:
    """Refuse examples above the header.

    Sorting a sheet moves its header down among the rows, and may leave whole classes above.
    """
    above = [cells_of(line, table.delimiter) for line in table.lines[: table.header.line - 1]]
    counts = Counter(table.cell(cells, "label") for cells in above)
    for line, cells in enumerate(above, start=1):
        label, text = table.cell(cells, "label"), table.cell(cells, "text")
        has_list = any(table.cell(cells, form).startswith("[") for form in ("turns", "messages"))
        if "label" in table.positions:
            is_row = bool(label and (text or has_list)) and (label in labels or counts[label] > 1)
        else:
            is_row = has_list or bool(text and table.cell(cells, "history"))
        if is_row:
            raise error_at(
                table.path,
                line,
                "this looks like an example, but it stands above the header on "
                f"{place(table.path, table.header.line)}. Move the header to the top, or remove "
                "this line if it is a note.",
            )


def _check_quoted_lines(table: Table, labels: Collection[str]) -> None:
    """Refuse rows that a stray quotation mark has swallowed.

    A quotation that one row opens and a later one closes is valid CSV for one long cell.
    """
    spanning = [record for record in table.records if record.last_line > record.line]
    if not spanning:
        return
    boundary = _boundary(table)
    suspects = []
    for record in spanning:
        lines = filter(str.strip, table.lines[record.line - 1 : record.last_line])
        rows = [[cell.strip() for cell in boundary.split(line)] for line in lines]
        if _pass_for_rows(table, rows, labels):
            suspects.append((record, len(rows)))
    # Where cells of several lines abound, a few short ones have the header's width by chance.
    if "label" not in table.positions and 10 * len(suspects) <= len(spanning):
        suspects = [(record, count) for record, count in suspects if count > 3]
    if suspects:
        record, count = suspects[0]
        raise error_at(
            table.path,
            record.line,
            f"a quotation mark opens here and closes on line {record.last_line}, which would "
            f"make one example of {count} lines that look like rows. If the mark is part of the "
            'text, double it and put the cell in quotes, as in """Hi there". If the lines are one '
            "cell, remove its line breaks.",
        )


def _boundary(table: Table) -> re.Pattern[str]:
    """The pattern that ends a cell.

    A delimiter before a space counts as prose, unless the file pads its cells.
    """
    lines = (table.lines[record.line - 1] for record in (table.header, *table.records))
    padded = [f"{table.delimiter} " in line for line in lines if '"' not in line]
    always = table.delimiter == "\t" or 4 * sum(padded) > len(padded)
    return re.compile(re.escape(table.delimiter) + ("" if always else "(?! )"))


def _pass_for_rows(table: Table, rows: list[list[str]], labels: Collection[str]) -> bool:
    width = len(table.header.cells)
    all_fit = all(len(cells) == width and sum(map(bool, cells)) > 1 for cells in rows)
    if "label" not in table.positions:
        return all_fit

    def has_label(cells: list[str]) -> bool:
        # Delimiters in the text push the label to the right, where it keeps its place from the end.
        places = (cells, cells[-width:]) if sum(map(bool, cells)) > 1 else ()
        return any(table.cell(part, "label") in labels for part in places)

    # A real cell has its label on one of its lines. A class may also lie wholly inside the marks.
    labelled = sum(map(has_label, rows))
    repeats = len({table.cell(cells, "label") for cells in rows}) < len(rows)
    return (labelled > 1 and 2 * labelled >= len(rows)) or (all_fit and repeats)


def _check_widths(table: Table, records: list[Record]) -> None:
    """Refuse rows whose cells have shifted.

    Programs add or omit empty cells at a row's end, which is harmless. Anywhere else, that shifts
    the label.
    """
    width = len(table.header.cells)
    for record in records:
        if any(record.cells[width:]):
            raise error_at(
                table.path,
                record.line,
                f"{len(record.cells)} cells under a header of {width}. "
                f"Put double quotes around text that contains {table.delimiter!r}.",
            )
    widths = Counter(len(record.cells) for record in records)
    if len(widths) < 2:
        return
    usual = max(widths, key=lambda n: (widths[n], n == width))
    regular = [record.cells for record in records if len(record.cells) == usual]
    classes = {table.cell(cells, "label") for cells in regular}
    elsewhere = {cell for cells in regular for cell in cells}
    counts = Counter(table.cell(record.cells, "label") for record in records)
    for record in records:
        label = table.cell(record.cells, "label")
        if label and label not in classes and (counts[label] == 1 or label in elsewhere):
            raise error_at(
                table.path,
                record.line,
                f"this row has {len(record.cells)} cells where most have {usual}, and none of "
                f"those has the label {label[:60]!r}. Give it {usual} cells, with double quotes "
                f"around text that contains {table.delimiter!r}.",
            )
