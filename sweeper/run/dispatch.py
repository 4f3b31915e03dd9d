"""Which bundle a free worker gets next."""

import logging
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from sweeper.plan.cell_plan import CellPlan
from sweeper.plan.forecast import Forecast, stage_of
from sweeper.plan.plan import Plan
from sweeper.run.bundles import bundled
from sweeper.run.resources import Placement, kind_of
from trainables.jobs import Encode, Job, data_parallel
from trainables.training.pulse import Pulse
from trainables.worker import Bundle

SECONDS_IN_A_SHARE = 20  # at least, since each share loads the model and reads the task

log = logging.getLogger(__name__)


class Dispatcher:
    """Hands out bundles to `workers`: the data-parallel jobs if `parallel`, or else the others."""

    def __init__(
        self,
        plan: Plan,
        forecast: Forecast,
        placement: Placement,
        workers: int,
        *,
        parallel: bool = False,
    ) -> None:
        self.plan, self.forecast, self.placement = plan, forecast, placement
        self.workers, self.parallel = workers, parallel
        self.ready: deque[Bundle] = deque()
        self.running: list[Bundle] = []
        self.news = True  # whether a bundle has ended since the plan was last asked
        self.halted = False  # set by a broken machine, which would fail every job that is left
        self._texts: dict[str, Hashable] = {}  # by the key of an encoding
        self._seconds: dict[str, float] = {}  # as forecast, by the key of a job
        self._shares_left: Counter[str] = Counter()  # by the key of a bundle's first job

    def next(self) -> Bundle | None:
        if self.news and not self.ready:
            self.news = False
            self._ask_the_plan()
        if self.halted or not self.ready:
            return None
        self.running.append(self.ready.popleft())
        return self.running[-1]

    def started(self, bundle: Bundle) -> None:
        """Note that a worker has begun the bundle, for the first time or after another was lost."""
        seconds = sum(self._seconds[job.key] for job in bundle.jobs)
        if bundle.shares:  # joining them takes next to no time
            seconds *= (bundle.share is not None) / bundle.shares
        self.forecast.stopwatch.started(id(bundle), stage_of(bundle.jobs[0]), seconds)

    def heard(self, bundle: Bundle, pulse: Pulse) -> None:
        self.forecast.stopwatch.heard(id(bundle), pulse)

    def lost(self, bundle: Bundle) -> None:
        """Note that the bundle's worker has died, and that it waits for another."""
        self.forecast.stopwatch.stopped(id(bundle), finished=False)

    def ended(self, bundle: Bundle, report: Mapping[str, Any]) -> None:
        """`report` is what the trainable has returned."""
        if error := report["error"]:
            log.error("%s failed: %s", bundle.jobs[0].key, report.get("trace", error))
        self.forecast.stopwatch.stopped(id(bundle), finished=not error)
        self.running = [other for other in self.running if other is not bundle]
        self.halted |= report.get("halt", False)
        self.news = True
        if bundle.share is None:
            self.plan.results.ran(bundle.jobs, error)
            return
        self._shares_left[bundle.jobs[0].key] -= 1
        if not self._shares_left[bundle.jobs[0].key]:  # the joining job makes up for failed shares
            self.ready.appendleft(self._bundle(bundle.jobs, shares=bundle.shares))

    def _ask_the_plan(self) -> None:
        busy = {job.key for bundle in self.running for job in bundle.jobs}
        seconds: dict[str, float] = {}
        wanted = []
        for job, owner in self.plan.wanted():
            if job.key not in busy and (data_parallel(job) > 1) == self.parallel:
                wanted.append(job)
                own = self.forecast.seconds(job, owner)
                seconds[job.key] = max(own, seconds.get(job.key, 0))
                if isinstance(job, Encode) and isinstance(owner, CellPlan):
                    self._texts[job.key] = job.model.key, owner.texts
        self._seconds |= seconds
        on_gpu = self.placement.on_gpu("decoder_probe")
        groups = self._one_for_each_text(
            bundled(((job, seconds[job.key]) for job in wanted), stacks_decoders=on_gpu)
        )
        idle = self.workers - len(self.running) - len(groups)
        for jobs in groups:
            count = 0
            if isinstance(jobs[0], Encode):
                most = int(sum(seconds[job.key] for job in jobs) / SECONDS_IN_A_SHARE)
                room = self.placement.room_for(self.placement.requests["encode"])
                count = min(idle + 1, most, room)
            if count > 1:
                idle -= count - 1
                self._shares_left[jobs[0].key] = count
                self.ready += (self._bundle(jobs, shares=count, share=n) for n in range(count))
            else:
                self.ready.append(self._bundle(jobs))

    def _one_for_each_text(self, groups: Iterable[list[Job]]) -> list[list[Job]]:
        """A task with the same texts as another waits for that one's encoding, and copies it."""
        taken = {self._texts.get(bundle.jobs[0].key) for bundle in self.running}
        kept = []
        for jobs in groups:
            texts = self._texts.get(jobs[0].key)
            if texts is None or texts not in taken:
                kept.append(jobs)
                taken.add(texts)
        return kept

    def _bundle(self, jobs: Iterable[Job], shares: int = 0, share: int | None = None) -> Bundle:
        jobs = tuple(jobs)
        request = self.placement.requests[kind_of(jobs[0])]
        store = self.plan.results.store
        return Bundle(jobs, store.uri, *request, shares, share, store.allowed)
