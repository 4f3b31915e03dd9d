"""Which bundle a free worker gets next. Every job of ours is run through this loop."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sweeper.plan.forecast import stage_of
from sweeper.plan.job_results import JobResults
from sweeper.plan.stopwatch import Stopwatch
from sweeper.run.bundles import bundled, divided
from sweeper.run.resources import Placement, kind_of
from trainables.jobs import Encode, Finetune, Job, Snapshot, data_parallel
from trainables.training.progress import Update
from trainables.worker import Bundle

SECONDS_WORTH_A_WORKER = 20  # of an encoding, since each worker loads the model and reads the task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Work:
    wanted: Callable[[], Iterable[tuple[Job, float]]]  # the jobs that can run, with their seconds
    results: JobResults
    stopwatch: Stopwatch = field(default_factory=Stopwatch)


class Dispatcher:
    """Hands out bundles to `workers`: the data-parallel jobs if `parallel`, or else the others."""

    def __init__(
        self, work: Work, placement: Placement, workers: int, *, parallel: bool = False
    ) -> None:
        self.work, self.placement = work, placement
        self.workers, self.parallel = workers, parallel
        self.ready: deque[Bundle] = deque()
        self.running: list[Bundle] = []
        self.news = True  # whether a bundle has ended since the work was last asked
        self.halted = False  # set by a broken machine, which would fail every job that is left
        self._seconds: dict[str, float] = {}  # as forecast, by the key of a job

    def next(self) -> Bundle | None:
        if self.news and not self.ready:
            self.news = False
            self._ask_for_work()
        if self.halted or not self.ready:
            return None
        self.running.append(self.ready.popleft())
        return self.running[-1]

    def started(self, bundle: Bundle) -> None:
        """Note that a worker has begun the bundle, for the first time or after another was lost."""
        self.work.stopwatch.started(id(bundle), stage_of(bundle.jobs[0]), self._sum(bundle.jobs))

    def heard(self, bundle: Bundle, update: Update) -> None:
        self.work.stopwatch.heard(id(bundle), update)

    def lost(self, bundle: Bundle) -> None:
        """Note that the bundle's worker has died, and that it waits for another."""
        self.work.stopwatch.stopped(id(bundle), finished=False)

    def ended(self, bundle: Bundle, report: Mapping[str, Any]) -> None:
        """`report` is what the worker's attempt has returned."""
        if error := report["error"]:
            log.error("%s failed: %s", bundle.jobs[0].key, report.get("trace", error))
        self.work.stopwatch.stopped(id(bundle), finished=not error)
        self.running = [other for other in self.running if other is not bundle]
        self.halted |= report.get("halt", False)
        self.news = True
        self.work.results.ran(bundle.jobs, error)

    def _ask_for_work(self) -> None:
        busy = {job.key for bundle in self.running for job in bundle.jobs}
        wanted = [
            (job, seconds)
            for job, seconds in self.work.wanted()
            if job.key not in busy and (data_parallel(job) > 1) == self.parallel
        ]
        self._seconds |= {job.key: s for job, s in sorted(wanted, key=lambda pair: pair[1])}
        bundles = bundled(wanted, on_gpu=self.placement.on_gpu("decoder_probe"))
        firsts = (jobs[0] for jobs in (*(bundle.jobs for bundle in self.running), *bundles))
        # The other jobs are short or can wait, so they keep no worker from an encoding.
        idle = max(
            0, self.workers - sum(isinstance(j, Encode | Finetune | Snapshot) for j in firsts)
        )
        room = self.placement.room_for(self.placement.requests["encode"])
        for jobs in bundles:
            parts = [jobs]
            if isinstance(jobs[0], Encode):  # idle workers share a long one
                worth = max(1, int(self._sum(jobs) / SECONDS_WORTH_A_WORKER))
                parts = divided(jobs, min(idle + 1, worth, room))
                idle -= len(parts) - 1
            self.ready += map(self._bundle, parts)

    def _sum(self, jobs: Iterable[Job]) -> float:
        return sum(self._seconds[job.key] for job in jobs)

    def _bundle(self, jobs: list[Job]) -> Bundle:
        request, store = self.placement.requests[kind_of(jobs[0])], self.work.results.store
        return Bundle(tuple(jobs), store.uri, *request, store.allowed)
