"""What is resolved once and then kept under --out: Hub revisions and `auto` settings."""

import json
import threading
from pathlib import Path
from typing import Any

from sweeper.config.writing import write_whole
from sweeper.errors import BadInput


class Pins:
    def __init__(self, out: Path) -> None:
        self.file = out / "pins.json"
        self._lock = threading.Lock()  # models are checked side by side
        try:
            self._values = json.loads(self.file.read_bytes()) if self.file.exists() else {}
        except ValueError as error:
            raise BadInput(
                f"{self.file} is not valid JSON ({error}). Mend or delete it."
            ) from error

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def set(self, name: str, value: Any) -> None:
        with self._lock:
            self._values[name] = value
            write_whole(self.file, json.dumps(self._values, indent=1, sort_keys=True))
