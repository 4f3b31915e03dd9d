"""A user's CSV, TSV or JSON Lines file as rows, whatever program saved it."""

import csv
import io
import json
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.data.records import DataError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines; a title and notes may stand above the header


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    fields: Mapping[str, Any]  # under our names

    def error(self, problem: str) -> DataError:
        return error_at(self.path, self.line, problem)


def error_at(path: Path, line: int, problem: str) -> DataError:
    return DataError(f"{path}, line {line}: {problem}")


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
    text = _decode(path, encoding)
    if "json" in suffix:
        rows = list(_json_rows(path, text, names))
    else:
        rows = list(_table_rows(path, text, names, needs)) if text.strip() else []
    if not rows:
        raise DataError(f"{path} has no examples. Write one per line.")
    return rows


def _decode(path: Path, encoding: str) -> str:
    try:
        return path.read_bytes().decode(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise error_at(
            path,
            len(error.object[: error.start + 1].splitlines()),
            f"this is not {encoding}. Save the file as UTF-8, or name its encoding with the "
            "`encoding` key, such as `encoding: cp1252` or `encoding: utf-16`.",
        ) from error
    except (LookupError, UnicodeError) as error:
        raise DataError(
            f"{path}: {encoding!r} is not a text encoding. Try utf-8, utf-16 or cp1252."
        ) from error


def _plain(name: str) -> str:
    """`Dialog ID`, ` dialog-id ` and `dialog_id` are one name."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return "_".join(name.replace("-", " ").replace("_", " ").split())


def _positions(
    path: Path, line: int, header: list[str], names: Mapping[str, str]
) -> dict[str, int]:
    """Where in `header` each of our fields stands, if it does."""
    plain = [_plain(name) for name in header]
    positions = {}
    for ours, theirs in names.items():
        wanted = _plain(theirs)
        if plain.count(wanted) > 1:
            raise error_at(path, line, f"there are two columns {theirs!r}. Rename or remove one.")
        if wanted in plain:
            positions[ours] = plain.index(wanted)
    return positions


def _json_rows(path: Path, text: str, names: Mapping[str, str]) -> Iterator[Row]:
    if text.lstrip().startswith("["):
        raise error_at(
            path,
            text.count("\n", 0, text.index("[")) + 1,
            "this is a JSON array. Write one {...} per line, as pandas does with "
            '`to_json(path, orient="records", lines=True)`.',
        )
    for line, content in enumerate(io.StringIO(text, newline=None), start=1):
        if not content.strip():
            continue
        try:
            # Numbers stay as written, like those in a table; NaN is how pandas spells "none".
            record = json.loads(
                content, parse_int=str, parse_float=str, parse_constant=lambda _: None
            )
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply")
            raise error_at(
                path, line, f"this is not JSON ({reason}). Write one whole JSON object per line."
            ) from error
        if not isinstance(record, dict):
            raise error_at(path, line, "this is not a JSON object. Write one {...} per line.")
        values = list(record.values())
        positions = _positions(path, line, list(record), names)
        yield Row(path, line, {ours: values[i] for ours, i in positions.items()})


def _table_rows(
    path: Path, text: str, names: Mapping[str, str], needs: Collection[Collection[str]]
) -> Iterator[Row]:
    lines = io.StringIO(text, newline="").readlines()
    start, delimiter, header = _header(path, lines, names, needs)
    positions = _positions(path, start, header, names)
    for line, cells in _records(path, lines[start:], start + 1, delimiter):
        # Files that were joined end to end repeat their header.
        if not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise error_at(
                path,
                line,
                f"{len(cells)} cells under a header of {len(header)}. "
                f"Put double quotes around text that contains {delimiter!r}.",
            )
        yield Row(path, line, {ours: cells[i] for ours, i in positions.items() if i < len(cells)})


def _records(
    path: Path, lines: list[str], first: int, delimiter: str, *, quoted: bool = True
) -> list[tuple[int, list[str]]]:
    """Each record's cells, with the line where it starts: a quoted cell may span several."""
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
            records.append((line, [cell.strip() for cell in cells]))
            line = first + reader.line_num
    except csv.Error as error:
        # Spreadsheets quote the cells of a TSV file, but in most others a quotation mark is text.
        if quoted and delimiter == "\t":
            return _records(path, lines, first, delimiter, quoted=False)
        raise error_at(
            path,
            line,
            f"cannot read this row ({error}). Close its quotation marks, double those inside a "
            'quoted cell (""), or shorten the cell.',
        ) from error
    return records


def _header(
    path: Path, lines: list[str], names: Mapping[str, str], needs: Collection[Collection[str]]
) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter, and the header's cells."""
    groups = [{_plain(names[field]) for field in group if field in names} for group in needs]
    candidates = [
        (line, delimiter, _cells(content, delimiter))
        for line, content in enumerate(lines[:_HEADER_WITHIN], start=1)
        for delimiter in _DELIMITERS
    ]

    def met(cells: list[str]) -> list[bool]:
        return [not group.isdisjoint(map(_plain, cells)) for group in groups]

    for candidate in candidates:
        if all(met(candidate[2])):
            return candidate
    # The nearest miss: the first line with the most of what we need, and with several cells.
    line, _, cells = max(candidates, key=lambda c: (sum(met(c[2])), sum(map(bool, c[2])) > 1))
    lacking = next(group for group, found in zip(needs, met(cells), strict=True) if not found)
    wanted = " or ".join(repr(names[field]) for field in lacking if field in names)
    raise error_at(
        path,
        line,
        f"no column {wanted} among {', '.join(repr(cell[:30]) for cell in cells[:20])}. Add a "
        f"header that names it, or name yours with `columns: {{{next(iter(lacking))}: ...}}`.",
    )


def _cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader(
        [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader, [])]
