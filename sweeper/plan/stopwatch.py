"""The measured speed of this run's jobs, by which the forecast is corrected."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from trainables.training.progress import Update


@dataclass
class Running:
    """A bundle that a worker has begun."""

    stage: str
    forecast: float  # seconds
    started: float
    first: tuple[float, Update] | None = None  # with the time when it came
    latest: tuple[float, Update] | None = None

    def measured_end(self) -> float | None:
        """When the bundle will end, at the speed between its progress reports.

        That speed leaves out loading, and any work of an earlier run.
        """
        if not (self.first and self.latest):
            return None
        (then, first), (now, latest) = self.first, self.latest
        if latest.done <= first.done:
            return None
        return now + (latest.total - latest.done) * (now - then) / (latest.done - first.done)


class Stopwatch:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.running: dict[Hashable, Running] = {}
        self.idle_since = clock()
        self._ended: dict[str, tuple[float, float]] = {}  # by stage: seconds taken, and forecast

    def started(self, name: Hashable, stage: str, forecast: float) -> None:
        self.running[name] = Running(stage, forecast, self.clock())

    def heard(self, name: Hashable, progress: Update) -> None:
        if job := self.running.get(name):
            job.latest = self.clock(), progress
            job.first = job.first or job.latest

    def stopped(self, name: Hashable, *, finished: bool) -> None:
        job, self.idle_since = self.running.pop(name, None), self.clock()
        if job and finished:
            taken, forecast = self._ended.get(job.stage, (0, 0))
            self._ended[job.stage] = taken + self.clock() - job.started, forecast + job.forecast

    @property
    def seconds_idle(self) -> float:
        """For how long no worker has had a job."""
        return 0 if self.running else self.clock() - self.idle_since

    def seconds_left(self, forecast: Mapping[str, float], workers: int) -> float:
        """`forecast` has each stage's seconds of unfinished work, the running jobs included."""
        now, waiting, ends = self.clock(), dict(forecast), []
        for job in self.running.values():
            waiting[job.stage] = waiting.get(job.stage, 0) - job.forecast
            end = job.measured_end()
            if end is None:  # a job that is overdue is taken to need half as long again
                end = max(job.started + job.forecast * self._pace(job.stage), now)
                end = max(end, now + (now - job.started) / 2)
            ends.append(max(0, end - now))
        queued = sum(max(0, seconds) * self._pace(stage) for stage, seconds in waiting.items())
        return max([(queued + sum(ends)) / workers, *ends])

    def _pace(self, stage: str) -> float:
        """Measured seconds per forecast second, for this stage or else over all stages."""
        pairs = list(self._ended.items())
        for job in self.running.values():
            if end := job.measured_end():
                pairs.append((job.stage, (end - job.started, job.forecast)))
        own = [pair for name, pair in pairs if name == stage] or [pair for _, pair in pairs]
        # Add ten seconds at the forecast's pace, so that a tiny job's overhead does not decide.
        return (10 + sum(taken for taken, _ in own)) / (10 + sum(forecast for _, forecast in own))
