"""A step of a model's or a cell's plan. Running, counting and forecasting all read these."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sweeper.plan.costs import Cost
from sweeper.plan.job_results import Steps
from sweeper.plan.pruning import FINALISTS, rungs, waves
from sweeper.space.schema import Search
from trainables.training.progress import typical_epochs


@dataclass(frozen=True)
class Step:
    """Jobs that can be counted at once, but built only when the earlier steps have ended."""

    stage: str
    count: int
    cost: Cost  # of one job, on average
    jobs: Callable[[], Steps]


def in_order(steps: Iterable[Step]) -> Steps:
    for step in steps:
        yield from step.jobs()


def rounds_of(
    search: Search, cap: int, patience: int, share: float = 1
) -> Iterator[tuple[int, float]]:
    """How many points of a search can train side by side, and for how many epochs of all the data.

    `share` is the fraction of the examples on which the points are ranked.
    """
    typical = typical_epochs(cap, patience)
    for wave in waves(search):
        trained = 0.0
        for pause, points in rungs(search, wave, cap):
            until = min(pause or typical, typical)
            yield points, share * (until - trained)
            trained = until
    if share < 1:
        yield FINALISTS, typical


def search_size(search: Search, cap: int, patience: int) -> tuple[int, float]:
    """How many jobs a search has, and for how many epochs each trains on average."""
    rounds = list(rounds_of(search, cap, patience))
    points = sum(count for count, _ in rounds)
    return points * search.seeds, sum(count * epochs for count, epochs in rounds) / points
