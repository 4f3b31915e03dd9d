"""What the user sees while a command runs. Everything that libraries print goes to a log file."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress, TextColumn

from trainables.data.records import Download

if TYPE_CHECKING:
    from sweeper.forecast import Tally

SECONDS_BETWEEN_LINES = 20  # where there is no terminal to redraw


def console(file: object = None) -> Console:
    """Names come from users, so nothing is read as markup; paths are never broken over lines."""
    plain = Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)  # type: ignore[arg-type]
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
        handler = logging.StreamHandler(file)
        logging.getLogger("sweeper").addHandler(handler)
        logging.getLogger("sweeper").propagate = False
        try:
            for descriptor in (1, 2):
                os.dup2(file.fileno(), descriptor)
            yield console(screen)
        finally:
            logging.getLogger("sweeper").removeHandler(handler)
            for stream in filter(None, streams):
                stream.flush()
            for descriptor, original in zip((1, 2), saved, strict=True):
                os.dup2(original, descriptor)


def duration(seconds: float) -> str:
    units = (("days", 86400), ("h", 3600), ("min", 60))
    return next(
        (f"{seconds / n:,.0f} {u}" for u, n in units if seconds >= 2 * n), f"{seconds:.0f} s"
    )


def fetch_with_bars(files: Sequence[Download], folder: Path, screen: Console) -> None:
    from trainables.data.download import fetch

    name = TextColumn("{task.description}", markup=False)
    with Progress(name, BarColumn(), DownloadColumn(), console=screen, transient=True) as bars:
        bar = bars.add_task("", total=None)
        for number, file in enumerate(files, 1):
            bars.update(bar, description=f"{file.path} ({number} of {len(files)})", completed=0)
            fetch(
                [file], folder, lambda _, done, total: bars.update(bar, completed=done, total=total)
            )
            screen.print(f"Downloaded {file.path}")


class Meter:
    """A bar per stage in a terminal, and a plain line now and then anywhere else."""

    def __init__(self, screen: Console, tallies: Mapping[str, "Tally"], workers: int) -> None:
        self.screen, self.workers = screen, workers
        self.started = self.last_line = time.monotonic()
        self.before = sum(tally.seconds_done for tally in tallies.values())
        self.estimate = (-1.0, 0.0, 0.0)  # at so much work done: when, and the seconds left then
        self.bars = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[note]}"),
            console=screen,
            disable=not screen.is_terminal,
            refresh_per_second=1,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.rows = {stage: self.bars.add_task(stage, note="") for stage in [*tallies, "all jobs"]}
        self.update(tallies)

    def _seconds_left(self, tallies: Mapping[str, "Tally"], now: float) -> float:
        """Estimated anew whenever a job ends, and counted down in between."""
        done = sum(tally.seconds_done for tally in tallies.values()) - self.before
        left = sum(tally.seconds_left for tally in tallies.values())
        if done != self.estimate[0]:
            # The forecast's own pace at first, and the measured one as work gets done.
            prior = 0.2 * (done + left) + 1e-9
            pace = (now - self.started + prior / self.workers) / (done + prior)
            self.estimate = done, now, left * pace
        _, then, seconds = self.estimate
        return max(seconds - (now - then), seconds / 10)

    def update(self, tallies: Mapping[str, "Tally"]) -> None:
        now = time.monotonic()
        left = self._seconds_left(tallies, now)
        note = f"about {duration(left)} left" if left else ""
        counts = {stage: (t.done, t.done + t.left) for stage, t in tallies.items()}
        overall = tuple(map(sum, zip(*counts.values(), strict=True)))
        for stage, (finished, total) in counts.items():
            self.bars.update(self.rows[stage], completed=finished, total=total, visible=total > 0)
        self.bars.update(self.rows["all jobs"], completed=overall[0], total=overall[1], note=note)
        if not self.screen.is_terminal and now - self.last_line >= SECONDS_BETWEEN_LINES:
            self.last_line = now
            stages = [f"{stage} {a} of {b}" for stage, (a, b) in counts.items() if b]
            self.screen.print(f"{time.strftime('%H:%M:%S')}  {', '.join(stages)}; {note or 'done'}")
