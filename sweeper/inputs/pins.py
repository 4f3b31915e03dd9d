"""What is resolved once and then kept under --out: Hub revisions, `auto` settings and checks."""

import json
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from sweeper.errors import BadInput
from sweeper.writing import write_whole
from trainables.jobs import digest

T = TypeVar("T")


class Pins:
    def __init__(self, out: Path) -> None:
        self.file = out / "pins.json"
        self._lock = threading.Lock()  # models are checked side by side
        self._values: dict[str, Any] = {}
        if self.file.exists():
            try:
                self._values = TypeAdapter(dict[str, Any]).validate_json(self.file.read_bytes())
            except ValidationError as error:
                raise self._unusable(error) from error

    def get(self, name: str, kind: Any = Any) -> Any:
        """The pinned value, or None. Users edit the file, so the value is validated as a `kind`."""
        try:
            return TypeAdapter(kind | None).validate_python(self._values.get(name))
        except ValidationError as error:
            raise self._unusable(error, name) from error

    def set(self, name: str, value: Any) -> None:
        with self._lock:
            self._values[name] = value
            write_whole(self.file, json.dumps(self._values, indent=1, sort_keys=True))

    def remembered(self, kind: type[T], question: Any, answer: Callable[[], T]) -> T:
        """An answer that takes transformers to find. It is kept, so that a resume imports none."""
        name = f"{kind.__name__.lower()}:{digest([question, version('transformers')])}"
        try:
            return TypeAdapter(kind).validate_python(self._values.get(name))
        except ValidationError:
            found = answer()
            self.set(name, TypeAdapter(kind).dump_python(found, mode="json"))
            return found

    def _unusable(self, error: ValidationError, *entry: str) -> BadInput:
        first = error.errors()[0]
        where = "".join(f"{step}: " for step in (*entry, *first["loc"]))
        return BadInput(
            f"{self.file} cannot be used: {where}{first['msg']}.\n"
            "Correct it, or delete it to have revisions and the precision resolved anew."
        )
