"""How much of a search is trained: its waves, successive halving, and `prune: auto`.

A wave is a set of points that are proposed together. A rung is one round of successive halving: its
points train until they pause, and only the best go on to the next.
"""

import math
from itertools import product

from sweeper.space.coordinates import Point
from sweeper.space.schema import Range, Search
from trainables.jobs import Folds

WAVE = 5  # points that TPE proposes at a time
HALVING_RATIO = 3
# `prune: auto` ranks the points of a large task on a sample, and trains the finalists on all of it.
LARGE_TASK = 20_000
LEAST_SAMPLE = 5_000
SHARE_SAMPLED = 0.1
FINALISTS = 2


def grid(search: Search) -> list[Point]:
    """Every point of the grid. It is empty if an axis is a continuous range."""
    if isinstance(search.learning_rate, Range) or isinstance(search.dropout, Range):
        return []
    return [Point(*pair) for pair in product(sorted(search.learning_rate), sorted(search.dropout))]


def with_search(folds: Folds | None, search: Search | None) -> Folds | None:
    """The folds with the search that each of them runs: its whole grid, which is not pruned."""
    if folds is None or search is None:
        return folds
    return folds.but(points=tuple(grid(search)), growing=search.growing)


def points_of(search: Search, wave: int, best: Point | None) -> list[Point]:
    """The points of a grid's wave. `best` is the best point of the earlier waves.

    The learning rate matters far more than the dropout. So `auto` tries each rate at the middle
    dropout, and then the lowest and the highest dropout at the best rate.
    """
    if search.prune != "auto":
        return [] if wave else grid(search)
    dropouts = sorted({point.dropout for point in grid(search)})
    middle = dropouts[(len(dropouts) - 1) // 2]
    if wave == 0:
        return [point for point in grid(search) if point.dropout == middle]
    ends = sorted({dropouts[0], dropouts[-1]} - {middle})
    return [Point(best.learning_rate, dropout) for dropout in ends] if best else []


def waves(search: Search) -> list[int]:
    """How many points each wave has."""
    if search.sampler == "grid":
        return [size for wave in (0, 1) if (size := len(points_of(search, wave, Point(1, 0))))]
    axes = (search.learning_rate, search.dropout)
    points = math.prod(0 if isinstance(axis, Range) else len(axis) for axis in axes)
    trials = min(search.trials, points or search.trials)
    return [min(WAVE, trials - start) for start in range(0, trials, WAVE)]


def rungs(search: Search, points: int, max_epochs: int) -> list[tuple[int | None, int]]:
    """(pause, points) of each rung. The last trains its points to their end."""
    cuts = round(math.log(points, HALVING_RATIO)) if search.prune == "halving" else 0
    pauses = {max(2, round(max_epochs / HALVING_RATIO**cut)) for cut in range(1, cuts + 1)}
    ladder = [*sorted(pause for pause in pauses if pause < max_epochs), None]
    return [(pause, math.ceil(points / HALVING_RATIO**n)) for n, pause in enumerate(ladder)]


def sample_of(search: Search, examples: int) -> int | None:
    """How many of a task's training examples the points are ranked on, or None for all."""
    if search.prune != "auto" or examples < LARGE_TASK or sum(waves(search)) <= FINALISTS + 1:
        return None
    return max(LEAST_SAMPLE, round(SHARE_SAMPLED * examples))
