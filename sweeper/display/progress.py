"""The progress of a running sweep, and the time that it has left."""

import time
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from sweeper.plan.forecast import Tally
from sweeper.plan.stopwatch import Stopwatch
from sweeper.report.text.wording import duration
from sweeper.run.backends import waiting

SECONDS_BETWEEN_LINES = 20  # where there is no terminal to redraw
SECONDS_TO_START_A_WORKER = 120


class Meter:
    """A bar per stage in a terminal, one bar in a notebook, and now and then a line elsewhere."""

    def __init__(
        self, screen: Console, tallies: Mapping[str, Tally], workers: int, stopwatch: Stopwatch
    ) -> None:
        self.screen, self.workers, self.stopwatch = screen, workers, stopwatch
        self.last_line = time.monotonic()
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

    def _note(self, tallies: Mapping[str, Tally]) -> str:
        forecast = {stage: tally.seconds_left for stage, tally in tallies.items()}
        if not any(tally.left for tally in tallies.values()):
            return ""
        if (idle := self.stopwatch.seconds_idle) > SECONDS_TO_START_A_WORKER:
            return waiting(idle)
        return f"about {duration(self.stopwatch.seconds_left(forecast, self.workers))} left"

    def _inside(self, stage: str) -> str:
        """How far the stage's oldest running job has come."""
        jobs = (job for job in self.stopwatch.running.values() if job.stage == stage)
        return next((job.latest[1].text for job in jobs if job.latest), "")

    def update(self, tallies: Mapping[str, Tally]) -> None:
        now, note = time.monotonic(), self._note(tallies)
        counts = {stage: (t.done, t.done + t.left) for stage, t in tallies.items()}
        overall = tuple(map(sum, zip(*counts.values(), strict=True)))
        stages = []
        for stage, (finished, total) in counts.items():
            row, inside = self.rows[stage], self._inside(stage)
            self.bars.update(row, completed=finished, total=total, visible=total > 0, note=inside)
            if total:
                stages.append(f"{stage} {finished} of {total}" + (f" ({inside})" if inside else ""))
        self.bars.update(self.rows["all jobs"], completed=overall[0], total=overall[1], note=note)
        line = f"{', '.join(stages)}; {note or 'done'}"
        if self.screen.is_jupyter:
            self._redraw(line, *overall)
        elif not self.screen.is_terminal and now - self.last_line >= SECONDS_BETWEEN_LINES:
            self.last_line = now
            self.screen.print(f"{time.strftime('%H:%M:%S')}  {line}")

    def _redraw(self, line: str, done: int, total: int) -> None:
        """Draw an HTML bar. Rich's bars would need widgets, which not every notebook can show."""
        from IPython.display import display

        bar = f'<progress value="{done}" max="{total}"></progress> {line}'
        forms = {"text/plain": line, "text/html": bar}
        if self.output is None:
            self.output = display(forms, raw=True, display_id=True)
        else:
            self.output.update(forms, raw=True)
