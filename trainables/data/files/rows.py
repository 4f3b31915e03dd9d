"""A row of a user's file, whatever kind of file it is."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from trainables.data.records import SPLIT_NAMES, DataError

Note = Callable[[str], None]  # receives the remarks that do not stop a file from being read

# What exports leave unseen in a label or an id: colour codes, NULs, zero-width spaces, stray BOMs.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(eq=False, slots=True)
class Row:
    source: Path | str  # a file, or a sheet of one
    number: int  # from 1; 0 stands for the whole source
    fields: dict[str, Any] = field(default_factory=dict)  # the cells that we read, by our names
    header: tuple[str, ...] = ()  # the file's own name for each cell
    cells: Sequence[Any] = ()
    unit: str = "line"  # what `number` counts
    may_be_footer: bool = False  # it is among the last rows of a table or a sheet

    def about(self, remark: str) -> str:
        place = f", {self.unit} {self.number}" if self.number else ""
        return f"{self.source}{place}: {remark}"

    def error(self, problem: str) -> DataError:
        return DataError(self.about(problem))

    def seen_from(self, other: "Row") -> str:
        """Where this row is, in a message about the other."""
        place = f"{self.unit} {self.number}"
        return place if self.source == other.source else f"{place} of {self.source}"

    def value(self, name: str) -> str:
        """A field's single value, spelled as on any system, or empty if the row has none."""
        value = self.fields.get(name)
        if isinstance(value, list | dict):
            raise self.error(f"`{name}` holds several values. Give one word or number.")
        return "" if value is None else _tidy(self.text(as_text(value)))

    def text(self, content: object) -> str:
        """A turn's text, exactly as it is written."""
        if content is None or isinstance(content, bool | bytes | list | tuple | set | dict):
            raise self.error('a turn is not text. Write "Hi" or {"role": "user", "content": "Hi"}.')
        if SURROGATE.search(text := as_text(content)):  # valid in JSON, but no tokenizer takes it
            raise self.error("half of an emoji is left as an escape such as \\ud83d. Remove it.")
        return text

    @property
    def split(self) -> str:
        """Our name for the row's split, or else what the row says."""
        name = self.value("split")
        return SPLIT_NAMES.get(name.casefold(), name)


@lru_cache(maxsize=1000)  # so that the rows of a dialog or of a class share one string
def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))


def as_text(value: object) -> str:
    """A typed cell as a text file has it. Excel and pandas keep whole numbers as floats."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def table_cell(text: str) -> str:
    """Spaces around a cell are padding, unless it has several lines. Line ends are the file's."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if "\n" in text.strip() else text.strip()


def some(names: Iterable[str], most: int = 20) -> str:
    shown = [repr(name[:30]) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if shown[most:] else "")
