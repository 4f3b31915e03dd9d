"""What a running sweep has to tell. The library tells nobody; commands and notebooks listen."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sweeper.output.publish import Publisher
from sweeper.planning.forecast import Tally
from sweeper.planning.plan import Plan
from sweeper.planning.stopwatch import Stopwatch
from sweeper.summary.outcome import Outcome
from trainables.data import download
from trainables.data.records import Download

Tallies = Mapping[str, Tally]  # by stage


class Listener:
    """This one shows nothing."""

    takes_worker_output = False  # whether Ray should print what its workers print
    stopwatch: Stopwatch | None = None  # the sweep sets it before it calls `working`

    @contextmanager
    def attending(self, log: Path) -> Iterator[None]:
        """Around the whole sweep."""
        yield

    def say(self, line: str) -> None:
        """Something that the user should know, or is waiting for."""

    def download(self, files: Sequence[Download], folder: Path) -> None:
        download.fetch(files, folder)

    def planned(self, plan: Plan, tallies: Tallies, workers: int, *, gpu: bool) -> None:
        """The check has passed, and nothing has been trained yet."""

    @contextmanager
    def working(
        self, plan: Plan, tallies: Tallies, at_once: int, workers: int
    ) -> Iterator[Callable[[Tallies], None]]:
        """Around the jobs; `at_once` is how many long ones fit. It yields what takes the news."""
        yield lambda tallies: None

    def answered(self, outcome: Outcome) -> None:
        """The tables and the report have been written, and MLflow is still to come."""

    def published(self, publisher: Publisher, outcome: Outcome) -> None:
        """The tables, the report and MLflow have been written."""
