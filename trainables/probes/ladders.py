"""The values into which a default search grows, so that its winner never lies at its edge."""

from collections.abc import Collection

LADDERS = {
    "learning_rate": (1e-6, 1e-5, 5e-5, 1e-4, 2e-4, 3e-4, 5e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1),
    "dropout": (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9),
}
EDGES = {"learning_rate": (5e-5, 5e-4), "dropout": (0.1, 0.5)}  # of the default grid

Pair = tuple[float, float]  # a learning rate and a dropout


def beyond(best: Pair, tried: Collection[Pair], axes: Collection[str]) -> list[Pair]:
    """The untried points one step outwards, on each of `axes` where `best` has reached an edge."""
    points = []
    for axis, (name, ladder) in enumerate(LADDERS.items()):
        low, high = EDGES[name]
        if name in axes and not low < best[axis] < high:
            step = ladder.index(best[axis]) + (1 if best[axis] >= high else -1)
            if step in range(len(ladder)):
                value = float(ladder[step])
                points.append((best[0], value) if axis else (value, best[1]))
    return [point for point in points if point not in tried]
