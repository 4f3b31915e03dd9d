"""The events of a running sweep. Commands and notebooks show them; the library does not."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sweeper.plan.forecast import Tally
from sweeper.plan.plan import Plan
from sweeper.plan.stopwatch import Stopwatch
from sweeper.report.analysis import Analysis
from sweeper.results.outcome import Outcome
from sweeper.run.publish import Publisher
from trainables.data.builtin import download
from trainables.data.records import Download

Tallies = Mapping[str, Tally]  # by stage


class Listener:
    """The base listener, which shows nothing."""

    takes_worker_output = False  # whether Ray should print what its workers print

    @contextmanager
    def attending(self, log: Path) -> Iterator[None]:
        """A context that is open during the whole sweep."""
        yield

    def say(self, line: str) -> None:
        """Show something that the user should know, or is waiting for."""

    def download(self, files: Sequence[Download], folder: Path) -> None:
        download.fetch(files, folder)

    def planned(self, plan: Plan, tallies: Tallies, workers: int, *, gpu: bool) -> None:
        """The check has passed, and nothing has been trained yet."""

    @contextmanager
    def working(
        self, plan: Plan, tallies: Tallies, at_once: int, workers: int, stopwatch: Stopwatch
    ) -> Iterator[Callable[[Tallies], None]]:
        """A context that is open while jobs run. It yields a function that takes new tallies.

        `at_once` is how many long jobs can run at the same time.
        """
        yield lambda tallies: None

    def answered(self, analysis: Analysis) -> None:
        """The tables and the report have been written, and MLflow is still to come."""

    def published(self, plan: Plan, publisher: Publisher, outcome: Outcome) -> None:
        """The tables, the report and MLflow have been written."""
