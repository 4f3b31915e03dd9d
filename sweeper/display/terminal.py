"""The terminal that commands print to."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn
from rich.text import Text

from sweeper.report.text.escaping import shown
from trainables.data.records import Download


class _Screen(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(shown(text), **options)

    def on_broken_pipe(self) -> None:
        """A reader that has gone, as `| head` does, is no reason to stop a sweep."""
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())
        self.quiet = True


def console(file: object = None) -> Console:
    """A console that reads no markup, since names come from users, and never wraps a path."""
    plain = _Screen(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)  # type: ignore[arg-type]
    if not plain.is_terminal:
        plain.width = max(plain.width, 120)
    return plain


@contextmanager
def chatter_to(log: Path) -> Iterator[Console]:
    """Point descriptors 1 and 2 at the log, which catches child processes and C code too."""
    streams = (sys.__stdout__, sys.__stderr__)
    saved = [os.dup(1), os.dup(2)]
    with (
        log.open("a", encoding="utf-8") as file,
        open(saved[0], "w", errors="replace", closefd=False) as screen,
    ):
        try:
            for descriptor in (1, 2):
                os.dup2(file.fileno(), descriptor)
            yield console(screen)
        finally:
            for stream in filter(None, streams):
                stream.flush()
            for descriptor, original in zip((1, 2), saved, strict=True):
                os.dup2(original, descriptor)


def fetch_with_bars(files: Sequence[Download], folder: Path, screen: Console) -> None:
    from trainables.data.builtin.download import fetch

    name = TextColumn("{task.description}", markup=False)
    with Progress(name, BarColumn(), DownloadColumn(), console=screen, transient=True) as bars:
        bar = bars.add_task("", total=None)
        for number, file in enumerate(files, 1):
            bars.update(bar, description=f"{file.path} ({number} of {len(files)})", completed=0)
            fetch(
                [file], folder, lambda _, done, total: bars.update(bar, completed=done, total=total)
            )
            screen.print(f"Downloaded {file.path}")
