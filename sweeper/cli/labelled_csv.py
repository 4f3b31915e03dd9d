"""The output of `predict`: a file's own rows and columns, and then the probe's answers."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, zip_longest
from typing import Any

from trainables.data.files.columns import plain_name
from trainables.data.files.rows import Row
from trainables.data.records import Dialog, turns_of

Column = tuple[str, int]  # a name, and which of the columns of that name it is

_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Table:
    """It has every column that any row has, so it must see all rows before it writes one."""

    def __init__(self) -> None:
        self.columns: dict[Column, None] = {}
        self.rows = 0

    def see(self, rows: Iterable[Row]) -> None:
        for header, times in Counter(row.header for row in rows).items():
            self.columns |= dict.fromkeys(_columns(header))
            self.rows += times

    def header(self, ours: Sequence[str], note: Callable[[str], None]) -> str:
        """A column that has one of our names, as in the output of `predict`, is renamed."""
        names = [name for name, _ in self.columns]
        for name in [name for name in ours if name in names]:
            free = next(own for n in count(1) if (own := f"{name}_{n}") not in [*names, *ours])
            note(f"The file's own column `{name}` is kept as `{free}`.")
            names = [free if each == name else each for each in names]
        return _as_csv([[*names, *self._added, *ours]])

    def lines(self, read: Sequence[tuple[Row, Dialog]], answers: Iterable[Sequence[Any]]) -> str:
        lines, added = [], self._added
        for (row, dialog), own in zip(read, answers, strict=True):
            cells = dict(zip_longest(_columns(row.header), row.cells[: len(row.header)]))
            seen = {"history": turns_of(dialog)[:-1], "text": dialog[-1].text}
            lines.append([*map(cells.get, self.columns), *map(seen.get, added), *own])
        return _as_csv(lines)

    @property
    def _added(self) -> list[str]:
        """The turns that the probe read, unless the file has columns of those names."""
        names = {plain_name(name) for name, _ in self.columns}
        return [name for name in ("history", "text") if name not in names]


def _columns(header: Sequence[str]) -> Iterator[Column]:
    seen = Counter[str]()
    for name in header:
        seen[name] += 1
        yield name, seen[name]


def _as_csv(lines: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_for_sheet, line) for line in lines)
    return text.getvalue()


def _for_sheet(value: Any) -> str:
    """A cell's text, which neither a spreadsheet would run as a formula nor a terminal obey."""
    if isinstance(value, list | tuple | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=float)
    text = "" if value is None else _CONTROL.sub(" ", str(value).replace("\r\n", "\n"))
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if is_formula else text
