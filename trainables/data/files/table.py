"""A CSV or TSV file cut into its header and its records."""

import csv
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from trainables.data.files.column_guess import SAMPLE_ROWS, missing_column, synonyms
from trainables.data.files.columns import plain_name, positions_in
from trainables.data.files.lines import Origin, error_at

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines; a title and notes may stand above the header


class Record(NamedTuple):
    line: int
    last_line: int  # a quoted cell may span several
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Origin
    lines: list[str]
    delimiter: str
    header: Record
    positions: dict[str, int]  # of our fields
    records: list[Record]  # those under the header that are not empty

    def cell(self, cells: list[str], field: str) -> str:
        """The row's `field`, or empty if there is no such column or the row is too short."""
        position = self.positions.get(field, len(cells))
        return cells[position] if position < len(cells) else ""


def read_table(
    path: Origin, lines: list[str], names: Mapping[str, str], needs: Collection[Collection[str]]
) -> Table:
    line, delimiter, header = _header(path, lines, names, needs)
    positions = positions_in(path, line, header, names)
    records = _records(path, lines[line:], line + 1, delimiter)
    return Table(path, lines, delimiter, Record(line, line, header), positions, records)


def has_header(
    lines: list[str], names: Mapping[str, str], needs: Collection[Collection[str]]
) -> bool:
    return any(all(_met(cells, names, needs)) for _, _, cells in _candidates(lines))


def cells_of(line: str, delimiter: str) -> list[str]:
    """The cells of one line taken alone, whether or not its quotation marks close."""
    reader = csv.reader(
        [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader, [])]


def _records(
    path: Origin, lines: list[str], first: int, delimiter: str, *, quoted: bool = True
) -> list[Record]:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,  # or one stray quotation mark would swallow the rows after it
    )
    records, line = [], first
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                records.append(Record(line, first + reader.line_num - 1, cells))
            line = first + reader.line_num
    except csv.Error as error:
        # Spreadsheets quote the cells of a TSV file, but in most others a quotation mark is text.
        if quoted and delimiter == "\t":
            records.clear()
            return _records(path, lines, first, delimiter, quoted=False)
        raise error_at(
            path,
            line,
            f"cannot read this row ({error}). Close its quotation marks, double those inside a "
            'quoted cell (""), or shorten the cell.',
        ) from error
    return records


def _header(
    path: Origin, lines: list[str], names: Mapping[str, str], needs: Collection[Collection[str]]
) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter, and the header's cells."""
    candidates = _candidates(lines)
    for candidate in candidates:
        if all(_met(candidate[2], names, needs)):
            return candidate

    def nearness(cells: list[str]) -> tuple[int, bool, int]:
        several = sum(map(bool, cells)) > 1
        return sum(_met(cells, names, needs)), several, len(synonyms(cells, ("text", "label")))

    line, delimiter, cells = max(candidates, key=lambda candidate: nearness(candidate[2]))
    below = [cells_of(content, delimiter) for content in lines[line : line + SAMPLE_ROWS]]
    sample = {name: [row[i] for row in below if i < len(row)] for i, name in enumerate(cells)}
    raise error_at(path, line, str(missing_column(sample, names, needs)))


def _candidates(lines: list[str]) -> list[tuple[int, str, list[str]]]:
    return [
        (line, delimiter, cells_of(content, delimiter))
        for line, content in enumerate(lines[:_HEADER_WITHIN], start=1)
        for delimiter in _DELIMITERS
    ]


def _met(
    cells: list[str], names: Mapping[str, str], needs: Collection[Collection[str]]
) -> list[bool]:
    plain = set(map(plain_name, cells))
    return [any(plain_name(names[f]) in plain for f in group if f in names) for group in needs]
