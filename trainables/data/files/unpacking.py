"""Unpacking a compressed file in a process of its own, which may take only a part of the memory.

A small file can unpack to any size: a workbook or a Parquet file stores a repeated text once. No
header tells that size reliably, and the library that reads workbooks aborts when memory runs out.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from trainables import machine
from trainables.data.files.lines import too_large, unreadable

# What unpacks to more than this could not be read in the rest either.
_SHARE_OF_FREE_MEMORY = 0.25
_OUT_OF_MEMORY = re.compile("MemoryError|bad_alloc|limit exceeded")


def unpacked(
    path: Path, kind: str, unpack: Callable[..., Iterator[Any]], *arguments: Any
) -> Iterator[Any]:
    """What `unpack(file, *arguments)` yields in that process. All of it travels as JSON."""
    size = int(machine.free_memory() * _SHARE_OF_FREE_MEMORY)
    call = json.dumps([size, unpack.__module__, unpack.__name__, *arguments])
    with (
        path.open("rb") as file,
        subprocess.Popen(
            [sys.executable, "-m", __name__, call],
            stdin=file,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=Path(machine.__file__).parents[1],
            # Arrow's own allocator reserves a gigabyte of addresses at once.
            env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
        ) as process,
    ):
        assert process.stdout and process.stderr
        try:
            yield from (json.loads(line) for line in process.stdout if line.endswith(b"\n"))
            said, status = process.stderr.read().decode(errors="replace").strip(), process.wait()
        finally:
            process.kill()
    if status < 0 or (status and _OUT_OF_MEMORY.search(said)):
        raise too_large(path)
    if status:
        raise unreadable(path, kind, ValueError(said.rpartition("\n")[2].split(": ", 1)[-1]))


def _serve(size: int, module: str, name: str, *arguments: Any) -> None:
    unpack = getattr(import_module(module), name)
    machine.limit_growth(size)
    for item in unpack(sys.stdin.buffer, *arguments):
        sys.stdout.write(json.dumps(item) + "\n")


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
