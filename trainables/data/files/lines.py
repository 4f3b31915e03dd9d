"""Reads the lines of a user's file within memory limits, and names places in it for errors."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from trainables import machine
from trainables.data.records import DataError

MAX_LINE_BYTES = 10_000_000  # an example is far shorter, but other columns may stand beside it

# The memory that reading and splitting a file takes at their peak.
_MEMORY_PER_BYTE = 6
_MEMORY_PER_LINE = 1000
# Not str.splitlines, which also breaks at form feeds and Unicode's separators inside a text.
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


@dataclass(frozen=True)
class Numbered:
    """A file or a sheet whose examples are not found by their line."""

    name: str
    unit: str  # what is counted instead, from 1

    def __str__(self) -> str:
        return self.name


Origin = Path | Numbered


def place(path: Origin, line: int) -> str:
    return f"{path.unit if isinstance(path, Numbered) else 'line'} {line}"


def error_at(path: Origin, line: int | None, problem: str) -> DataError:
    where = path if line is None else f"{path}, {place(path, line)}"
    return DataError(f"{where}: {problem}")


def unreadable(path: Path, kind: str, error: Exception) -> DataError:
    if reason := getattr(error, "strerror", None):
        return DataError(f"Cannot read {path}: {reason}. Check the path.")
    return DataError(f"{path} is damaged, or is not {kind} ({error!s:.200}). Save it again.")


def read_lines(path: Path, encoding: str, *, may_be_one: bool = False) -> list[str]:
    """The file's lines, with their line endings.

    A byte-order mark is removed from every line, since concatenated files each bring one.

    `may_be_one` is for a format that can have all its examples on one line.
    """
    try:
        _check_size(path, math.inf if may_be_one else MAX_LINE_BYTES)
        text = path.read_bytes().decode(encoding)
    except OSError as error:
        raise unreadable(path, "text", error) from error
    except UnicodeDecodeError as error:
        raise error_at(
            path,
            len(error.object[: error.start + 1].splitlines()),
            f"this is not {encoding}. Save the file as UTF-8, or name its encoding with the "
            "`encoding` key, such as `encoding: cp1252` or `encoding: utf-16`.",
        ) from error
    except (LookupError, ValueError) as error:
        raise DataError(
            f"{path}: {encoding!r} is not a text encoding. Try utf-8, utf-16 or cp1252."
        ) from error
    return [line.removeprefix("\ufeff") for line in _LINE.findall(text)]


def too_large(path: Path | str) -> DataError:
    return DataError(
        f"{path} is too large to read in the memory that this process may use. Save a sample of "
        "its rows as a smaller file, or give the process more memory."
    )


class Allowance:
    """The memory that reading one file may still take."""

    def __init__(self, path: Path) -> None:
        self.path, self.left = path, machine.free_memory()

    def spend(self, size: int, rows: int) -> None:
        """Refuse the file if so many more bytes of text, in so many rows, would not fit."""
        self.left -= size * _MEMORY_PER_BYTE + rows * _MEMORY_PER_LINE
        if self.left < 0:
            raise too_large(self.path)


def _check_size(path: Path, longest_line: float) -> None:
    """Measure the file block by block, and stop as soon as it cannot be held."""
    allowance, ended, unended = Allowance(path), 0, 0
    with path.open("rb") as file:
        while block := file.read(MAX_LINE_BYTES // 10):
            breaks = [at for at in (block.find(b"\n"), block.find(b"\r")) if at >= 0]
            unended += min(breaks, default=len(block))
            if unended > longest_line:
                raise error_at(
                    path,
                    ended + 1,
                    f"this line has over {MAX_LINE_BYTES:,} bytes. Write one example per line, "
                    "and leave out the columns that are not needed.",
                )
            if breaks:
                unended = len(block) - 1 - max(block.rfind(b"\n"), block.rfind(b"\r"))
            lines = block.count(b"\n") or block.count(b"\r")
            allowance.spend(len(block), lines)
            ended += lines
