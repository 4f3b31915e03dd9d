"""Converts Python objects to the plain values that a space file or a task file holds."""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweeper.errors import BadInput
from sweeper.writing import write_whole
from trainables.data.records import DataError, Dialog, Message

PathLike = str | os.PathLike[str]
DialogLike = str | Sequence[str | Mapping[str, Any] | Message]  # a text, turns, or chat messages


def absolute(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()


def several(given: PathLike | Sequence[PathLike]) -> list[str]:
    """The given path or paths as a list of strings."""
    values = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(value) for value in values]


def plain(value: Any, out: Path) -> Any:
    """Paths become text, arrays lists, and a DataFrame a file under `out` named by its content."""
    if isinstance(value, Mapping):
        return {key: plain(child, out) for key, child in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(child, out) for child in value]
    if hasattr(value, "columns") and hasattr(value, "to_json"):
        content = value.to_json(orient="records", lines=True, date_format="iso").encode()
        file = out / "spaces" / f"frame-{hashlib.sha256(content).hexdigest()[:16]}.jsonl"
        write_whole(file, content)
        return str(file)
    if isinstance(value, os.PathLike):
        return str(absolute(value))
    return value.tolist() if hasattr(value, "tolist") else value


def dialogs_in(dialogs: Iterable[DialogLike]) -> list[Dialog]:
    """The dialogs, read as a task file's are. Each gives its speakers their roles by itself."""
    from trainables.data.files.dialogs import Dialogs, of_rows
    from trainables.data.files.rows import Row

    if isinstance(dialogs, str | Mapping) or hasattr(dialogs, "columns"):
        raise BadInput(
            'Give a list of dialogs, each a text or a list of turns: ["Hi", ["Hi", "Hello"]].'
        )
    found = Dialogs()
    for index, dialog in enumerate(dialogs):
        turns = [dialog] if isinstance(dialog, str) else dialog
        if isinstance(turns, Mapping) or not isinstance(turns, Iterable):
            raise BadInput(
                f"dialogs[{index}] is neither a text nor a list of turns: {dialog!r:.60}"
            )
        try:
            own = of_rows([Row(Path(), index, {"turns": list(turns)})])
        except DataError as error:
            raise BadInput(f"dialogs[{index}]: {str(error).partition(': ')[2]}") from error
        found.of |= own.of
        found.left_out += own.left_out
    found.describe("The call", logging.getLogger(__name__).warning)
    return list(found.of.values())
