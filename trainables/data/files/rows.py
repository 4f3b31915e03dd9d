"""A row of a user's file, whatever kind of file it is."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainables.data.records import SPLIT_NAMES, DataError

Note = Callable[[str], None]  # receives the remarks that do not stop a file from being read

# What logs and exports leave behind unseen: colour codes, NULs, zero-width spaces, stray BOMs.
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
        """A field's single value as clean text, or empty if the row has no such field."""
        value = self.fields.get(name)
        if isinstance(value, list | dict):
            raise self.error(f"`{name}` holds several values. Give one word or number.")
        return self.clean(as_text(value))

    def clean(self, text: str) -> str:
        """Normalize text, since spaces, line ends and accents that look the same vary by system."""
        if SURROGATE.search(text):  # valid in JSON, but no tokenizer or file takes it
            raise self.error("half of an emoji is left as an escape such as \\ud83d. Remove it.")
        return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))

    @property
    def split(self) -> str:
        """Our name for the row's split, or else what the row says."""
        name = self.value("split")
        return SPLIT_NAMES.get(name.casefold(), name)


def as_text(value: object) -> str:
    """A typed cell as a text file has it. Excel and pandas keep whole numbers as floats."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
