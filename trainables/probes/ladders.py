"""The values into which a default search grows, so that its winner never lies at its edge."""

from collections.abc import Collection

LADDERS = {
    "learning_rate": (1e-6, 1e-5, 5e-5, 1e-4, 2e-4, 3e-4, 5e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1),
    "dropout": (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9),
}

Pair = tuple[float, float]  # a learning rate and a dropout


def beyond(best: Pair, tried: Collection[Pair], axes: Collection[str]) -> list[Pair]:
    """The untried points one step outwards, on those of `axes` at whose edge the best point lies.

    The best point is at an edge if nothing beyond it has been tried with its other value.
    """
    points = []
    for axis, (name, ladder) in enumerate(LADDERS.items()):
        if name in axes:
            values = [point[axis] for point in tried if point[1 - axis] == best[1 - axis]]
            step = ladder.index(best[axis])
            for edge, further in ((min(values), step - 1), (max(values), step + 1)):
                if best[axis] == edge and further in range(len(ladder)):
                    value = float(ladder[further])
                    points.append((best[0], value) if axis else (value, best[1]))
    return points
