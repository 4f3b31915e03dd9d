"""Writing a file of the output folder whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from trainables.permissions import EVERYBODY, allowed_in


def write_whole(path: Path, content: str | bytes, allowed: int = EVERYBODY) -> None:
    with whole_file(path, allowed) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def whole_file(path: Path, allowed: int = EVERYBODY) -> Iterator[BinaryIO]:
    """Write atomically. A reader sees the old file or the new one, even if the writer is killed.

    The file is no more readable than its folder, than the file that it replaces, or than `allowed`.
    """
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    allowed &= allowed_in(nearest)
    path.parent.mkdir(allowed, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.touch(allowed & (path.stat().st_mode & 0o666 | 0o600 if path.exists() else 0o666))
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
