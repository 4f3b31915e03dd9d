"""The rows under the header of a CSV file, a TSV file or a sheet.

A table is refused if a row would be lost, or would have its cells in the wrong columns. A line is
told from prose by its label: it passes for a row if it has one of the file's classes in the label's
column. A corpus has no labels, so there the number of cells decides.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, tee
from pathlib import Path

from trainables.data.files.columns import Columns, plain_name
from trainables.data.files.rows import Row, table_cell

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines; a title and notes may stand above the header
_FOOTER_WITHIN = 3  # rows


def text_parts(
    path: Path, lines: Iterator[str], columns: Columns, size: int | None
) -> Iterator[list[Row]]:
    """The rows of about `size` lines at a time, each part as if it followed the header."""
    start = list(islice(lines, _HEADER_WITHIN))
    if not any(map(str.strip, start)) and not any(map(str.strip, lines)):
        return
    delimiters = {
        Row(path, number, cells=_cells_of(line, delimiter)): delimiter
        for number, line in enumerate(start, start=1)
        for delimiter in _DELIMITERS
    }
    header = max(delimiters, key=lambda row: columns.fit(row.cells))
    delimiter, before = delimiters[header], header.number
    above = [r for r in delimiters if r.number < before and delimiters[r] == delimiter]
    for part in _whole_records(chain(start[before:], lines), delimiter, size):
        last_lines = _records(path, part, before, delimiter)
        rows = under_header([*above, header, *last_lines], columns, header)
        numbered = {header.number: start[header.number - 1], **dict(enumerate(part, before + 1))}
        label = columns.find(header.cells).get("label")
        _check_quoted_lines(header, label, last_lines, numbered, delimiter)
        _check_widths(header, rows, delimiter)
        yield rows
        above, before = [], before + len(part)


def _whole_records(lines: Iterator[str], delimiter: str, size: int | None) -> Iterator[list[str]]:
    """The lines in parts that end with a record, since a quoted cell may span several."""
    if size is None:
        yield list(lines)
        return
    kept, ahead = tee(lines)
    reader, taken = csv.reader(ahead, delimiter=delimiter, skipinitialspace=True), 0
    with suppress(csv.Error):  # reading the rest says what is wrong
        for _ in reader:
            if reader.line_num - taken >= size:
                yield list(islice(kept, reader.line_num - taken))
                taken = reader.line_num
    yield list(kept)


def header_among(rows: Sequence[Row], columns: Columns) -> Row:
    return max(rows[:_HEADER_WITHIN], key=lambda row: columns.fit(row.cells))


def under_header(rows: list[Row], columns: Columns, header: Row) -> list[Row]:
    """The rows that hold examples, with their fields."""
    names, at = tuple(header.cells), rows.index(header)
    for row in rows:
        row.header = names
    above, below = rows[:at], rows[at + 1 :]
    columns.fill([*below, *above], header)
    below = _without_headers(header, below, columns)
    _check_above(header, above, set(map(_label, below)))
    for row in below[-_FOOTER_WITHIN:]:
        row.may_be_footer = True
    return below


def _label(row: Row) -> str:
    return row.fields.get("label", "")


def _cells_of(line: str, delimiter: str) -> list[str]:
    """The cells of one line taken alone, whether or not its quotation marks close."""
    cut = line[: csv.field_size_limit()]
    reader = csv.reader([cut], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _records(
    path: Path, lines: list[str], before: int, delimiter: str, quoted: bool = True
) -> dict[Row, int]:
    """Each row that is not empty, with its last line. So many lines come `before` these."""
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,  # or one stray quotation mark would swallow the rows after it
    )
    last_lines, last = {}, before
    try:
        for cells in reader:
            row = Row(path, last + 1, cells=list(map(table_cell, cells)))
            last = before + reader.line_num
            if any(row.cells):
                last_lines[row] = last
    except csv.Error as error:
        # Spreadsheets quote the cells of a TSV file, but in most others a quotation mark is text.
        if quoted and delimiter == "\t":
            last_lines.clear()
            return _records(path, lines, before, delimiter, quoted=False)
        raise Row(path, last + 1).error(
            f"cannot read this row ({error}). Close its quotation marks, double those inside a "
            'quoted cell (""), or shorten the cell.'
        ) from error
    return last_lines


def _without_headers(header: Row, rows: list[Row], columns: Columns) -> list[Row]:
    """The rows without repeats of the header, which files have that were joined end to end."""

    def names(row: Row) -> str:
        return "\n".join(map(plain_name, row.cells)).rstrip()

    ours = set(map(plain_name, columns.find(header.cells).values()))
    alike = [row for row in rows if ours.issubset(map(plain_name, row.cells))]
    classes = set(map(_label, set(rows).difference(alike))) - {""}
    repeats = {row for row in alike if names(row) == names(header)}
    for row in alike:
        if row in repeats and _label(row) in classes:
            raise row.error(
                f"this row repeats the header, but {_label(row)!r} is also a class. Remove the row "
                "if it is a header. If it is an example, rename the class."
            )
        if row not in repeats and len(ours) > 1 and _label(row) not in classes:
            raise row.error(
                f"this is a second header, with other columns than {header.seen_from(row)}. Give "
                "all rows the same columns in the same order, and remove this one."
            )
    return [row for row in rows if row not in repeats]


def _check_above(header: Row, above: list[Row], classes: set[str]) -> None:
    """Sorting a sheet moves its header down among the rows, and may leave whole classes above."""
    counts = Counter(map(_label, above))
    for row in above:
        label, text = _label(row), row.fields.get("text")
        has_list = any(row.fields.get(form, "").startswith("[") for form in ("turns", "messages"))
        if any(classes):
            is_row = bool(label and (text or has_list)) and (label in classes or counts[label] > 1)
        else:
            is_row = has_list or bool(text and row.fields.get("history"))
        if is_row:
            raise row.error(
                "this looks like an example, but it stands above the header on "
                f"{header.seen_from(row)}. Move the header to the top, or remove this line if it "
                "is a note."
            )


def _check_quoted_lines(
    header: Row,
    label: str | None,
    last_lines: Mapping[Row, int],
    lines: Mapping[int, str],
    delimiter: str,
) -> None:
    """A quotation that one row opens and a later one closes is valid CSV for one long cell."""
    width, classes = len(header.cells), set(map(_label, last_lines)) - {""}
    # A delimiter before a space counts as prose, unless the file pads its cells.
    firsts = (lines[row.number] for row in (header, *last_lines))
    padded = [f"{delimiter} " in line for line in firsts if '"' not in line]
    always = delimiter == "\t" or 4 * sum(padded) > len(padded)
    boundary = re.compile(re.escape(delimiter) + ("" if always else "(?! )"))

    def label_in(cells: list[str]) -> str | None:
        return dict(zip(header.cells, cells, strict=False)).get(label)

    def pass_for_rows(parts: list[list[str]]) -> bool:
        filled = [cells for cells in parts if sum(map(bool, cells)) > 1]
        all_fit = sum(len(cells) == width for cells in filled) == len(parts)
        if not label:
            return all_fit
        # Delimiters in the text push the label to the right, where it keeps its place from the end.
        labelled = sum(label_in(c) in classes or label_in(c[-width:]) in classes for c in filled)
        # A real cell has its label on one line. A class may also lie wholly inside the marks.
        repeats = len(set(map(label_in, parts))) < len(parts)
        return (labelled > 1 and 2 * labelled >= len(parts)) or (all_fit and repeats)

    spanning = {
        row: [[*map(str.strip, boundary.split(line))] for line in own if line.strip()]
        for row, last in last_lines.items()
        if len(own := [lines[n] for n in range(row.number, last + 1)]) > 1
    }
    suspects = [row for row, parts in spanning.items() if pass_for_rows(parts)]
    # Where cells of several lines abound, a few short ones have the header's width by chance.
    if not label and 10 * len(suspects) <= len(spanning):
        suspects = [row for row in suspects if len(spanning[row]) > 3]
    for row in suspects:
        raise row.error(
            f"a quotation mark opens here and closes on line {last_lines[row]}, which would make "
            f"one example of {len(spanning[row])} lines that look like rows. If the mark is part "
            'of the text, double it and put the cell in quotes, as in """Hi there". If the lines '
            "are one cell, remove its line breaks."
        )


def _check_widths(header: Row, rows: list[Row], delimiter: str) -> None:
    """Programs add or omit empty cells at a row's end. Anywhere else, that shifts the label."""
    width, remedy = len(header.cells), f"double quotes around text that contains {delimiter!r}"
    for row in rows:
        if any(row.cells[width:]):
            raise row.error(f"{len(row.cells)} cells under a header of {width}. Put {remedy}.")
    widths = Counter(len(row.cells) for row in rows)
    if len(widths) < 2:
        return
    usual = max(widths, key=lambda n: (widths[n], n == width))
    regular = [row for row in rows if len(row.cells) == usual]
    classes, counts = {"", *map(_label, regular)}, Counter(map(_label, rows))
    elsewhere = {cell for row in regular for cell in row.cells}
    for row in rows:
        if (label := _label(row)) not in classes and (counts[label] == 1 or label in elsewhere):
            raise row.error(
                f"this row has {len(row.cells)} cells where most have {usual}, and none of those "
                f"has the label {label[:60]!r}. Give it {usual} cells, with {remedy}."
            )
