"""The driver's view of the store, and how a sequence of jobs moves forward over it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from trainables.jobs import Encode, Job, Keyed, Probe, Transfer, is_done
from trainables.passwords import hidden
from trainables.store.entries import LINK, Result, Store

REQUESTS_AT_ONCE = 10

Steps = Iterator[Sequence[Job]]  # yields jobs, and goes on once all of them have results


class DeadEnd(Exception):
    """Raised by steps that cannot go on, though no job failed: every point diverged, say."""


class JobResults:
    """The results of jobs. Each is read once, and again only when its job has just been run."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.failures: dict[str, str] = {}  # in this run; the next one tries them again
        self.fresh: set[str] = set()  # finished in this run
        self._known: dict[str, Result | None] = {}
        self._encodings: dict[tuple[str, str], list[Encode]] = {}
        self._readers: dict[object, Callable[[], list[Any]]] = {}

    def under(self, key: str) -> Result | None:
        if key not in self._known:
            self._known[key] = self.store.result(key)
        return self._known[key]

    def get(self, job: Job) -> Result | None:
        result = self.under(job.key)
        return result if is_done(job, result) else None

    def entry(self, job: Keyed) -> str:
        """The key under which the job's result lies, or will."""
        return (self.under(job.key) or {}).get(LINK, job.key)

    def encodings(self, job: Job) -> list[Encode]:
        """The encodings that a job reads. Many probes share them, so they are made once."""
        if not (isinstance(job, Probe | Transfer) and job.features):
            return []
        if (key := (job.features.key, job.texts.key)) not in self._encodings:
            self._encodings[key] = job.encodings
        return self._encodings[key]

    def reader(
        self, read: Callable[[Store, str], Iterable[Any]], key: str
    ) -> Callable[[], list[Any]]:
        """A function that reads an entry. It is always the same one, so it can key a cache."""
        store = self.store
        return self._readers.setdefault((read, key), lambda: list(read(store, key)))

    def read_ahead(self, keys: Iterable[str]) -> None:
        """Ask a remote store about many entries in parallel."""
        if not self.store.is_local and (new := [key for key in keys if key not in self._known]):
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                list(pool.map(self.under, new))

    def lacking(self, jobs: Sequence[Job]) -> list[Job]:
        self.read_ahead(job.key for job in jobs)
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
        self._waiting: Sequence[Job] = []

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
        needed = (results.lacking(results.encodings(job)) or [job] for job in self._waiting)
        jobs = {job.key: job for first in needed for job in first}
        for key in jobs.keys() & results.failures.keys():
            self.failure = results.failures[key]
        return [job for key, job in jobs.items() if key not in results.failures]

    def jobs(self) -> dict[str, Job]:
        """The jobs that it has asked for so far, with the encodings that they read."""
        read = {id(own): own for own in map(self._results.encodings, self.asked.values())}
        return self.asked | {job.key: job for own in read.values() for job in own}
