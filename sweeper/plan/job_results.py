"""The driver's view of the store, and how a sequence of jobs moves forward over it."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from trainables.jobs import Job, Probe, is_done
from trainables.passwords import hidden
from trainables.store.entries import Result, Store

REQUESTS_AT_ONCE = 10

Steps = Iterator[list[Job]]  # yields jobs, and goes on once all of them have results


class DeadEnd(Exception):
    """Raised by steps that cannot go on, though no job failed: every point diverged, say."""


class JobResults:
    """The results of jobs. Each is read once, and again only when its job has just been run."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.failures: dict[str, str] = {}  # in this run; the next one tries them again
        self.fresh: set[str] = set()  # finished in this run
        self._known: dict[str, Result | None] = {}

    def get(self, job: Job) -> Result | None:
        if job.key not in self._known:
            self._known[job.key] = self.store.result(job.key) or self._under_another_test(job)
        result = self._known[job.key]
        return result if is_done(job, result) else None

    def _under_another_test(self, job: Job) -> Result | None:
        """The result of the same job with another test split, which a search never reads."""
        found = isinstance(job, Probe) and job.alias and self.store.result(job.alias)
        return self.store.result(found["entry"]) if found else None

    def lacking(self, jobs: list[Job]) -> list[Job]:
        """The jobs without a result. A remote store is asked about them in parallel."""
        if not self.store.is_local and (new := [j for j in jobs if j.key not in self._known]):
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                list(pool.map(self.get, new))
        return [job for job in jobs if self.get(job) is None]

    def __getitem__(self, job: Job) -> Result:
        result = self.get(job)
        if result is None:
            raise KeyError(job.key)
        return result

    def refresh(self) -> None:
        """Look again for the results that were not there."""
        self._known = {key: result for key, result in self._known.items() if result is not None}

    def ran(self, jobs: Iterable[Job], error: str) -> None:
        """Record which of the jobs finished and which failed.

        The store decides that, since a job may have finished before its bundle broke off.
        """
        for job in jobs:
            self._known.pop(job.key, None)
            if self.get(job) is not None:
                self.fresh.add(job.key)
            else:
                self.failures[job.key] = hidden(
                    error
                    or f"the worker's result is not in {self.store.uri}; "
                    "give --storage a place that all machines share"
                )


class Process:
    """Runs steps as far as the results allow. Resuming a sweep is just replaying them."""

    def __init__(self, steps: Steps, results: JobResults) -> None:
        self.asked: dict[str, Job] = {}
        self.done = False
        self.failure = ""
        self._steps = steps
        self._results = results
        self._waiting: list[Job] = []

    def wanted(self) -> list[Job]:
        """The jobs that can run now. Features are wanted only while a probe is waiting for them."""
        results = self._results
        while True:
            self._waiting = results.lacking(self._waiting)
            if self._waiting or self.done or self.failure:
                break
            try:
                self._waiting = next(self._steps)
            except StopIteration:
                self.done = True
            except DeadEnd as reason:
                self.failure = str(reason)
            self.asked |= {job.key: job for job in self._waiting}
        jobs = {job.key: job for job in map(self._first_needed, self._waiting)}
        for key in jobs.keys() & results.failures.keys():
            self.failure = results.failures[key]
        return [job for key, job in jobs.items() if key not in results.failures]

    def _first_needed(self, job: Job) -> Job:
        if isinstance(job, Probe) and self._results.get(job.features) is None:
            return job.features
        return job
