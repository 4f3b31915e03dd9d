"""The progress of a running sweep, and the time that it has left."""

import time
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from sweeper.planning.forecast import Tally
from sweeper.summary.text.wording import duration

SECONDS_BETWEEN_LINES = 20  # where there is no terminal to redraw


class Meter:
    """A bar per stage in a terminal, one bar in a notebook, and now and then a line elsewhere."""

    def __init__(self, screen: Console, tallies: Mapping[str, Tally], workers: int) -> None:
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
            disable=screen.is_jupyter or not screen.is_terminal,
            refresh_per_second=1,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.rows = {stage: self.bars.add_task(stage, note="") for stage in [*tallies, "all jobs"]}
        self.output: Any = None  # in a notebook
        self.update(tallies)

    def _seconds_left(self, tallies: Mapping[str, Tally], now: float) -> float:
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

    def update(self, tallies: Mapping[str, Tally]) -> None:
        now = time.monotonic()
        left = self._seconds_left(tallies, now)
        note = f"about {duration(left)} left" if left else ""
        counts = {stage: (t.done, t.done + t.left) for stage, t in tallies.items()}
        overall = tuple(map(sum, zip(*counts.values(), strict=True)))
        for stage, (finished, total) in counts.items():
            self.bars.update(self.rows[stage], completed=finished, total=total, visible=total > 0)
        self.bars.update(self.rows["all jobs"], completed=overall[0], total=overall[1], note=note)
        stages = [f"{stage} {a} of {b}" for stage, (a, b) in counts.items() if b]
        line = f"{', '.join(stages)}; {note or 'done'}"
        if self.screen.is_jupyter:
            self._redraw(line, *overall)
        elif not self.screen.is_terminal and now - self.last_line >= SECONDS_BETWEEN_LINES:
            self.last_line = now
            self.screen.print(f"{time.strftime('%H:%M:%S')}  {line}")

    def _redraw(self, line: str, done: int, total: int) -> None:
        """Rich's bars would need widgets, which not every notebook can show."""
        from IPython.display import display

        bar = f'<progress value="{done}" max="{total}"></progress> {line}'
        forms = {"text/plain": line, "text/html": bar}
        if self.output is None:
            self.output = display(forms, raw=True, display_id=True)
        else:
            self.output.update(forms, raw=True)
