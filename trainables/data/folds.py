"""The folds of a task that is cross-validated."""

from collections.abc import Sequence

import numpy as np

# Under folds, two dialogs each train the probe that tests the other, so their errors move together.
# This is the most by which that has multiplied the variance in simulations with real fits.
SHARED_TRAINING = 2.5


def folds_of(labels: Sequence[str], groups: Sequence[int], count: int, seed: int) -> np.ndarray:
    """Each example's fold. A group stays whole, and each class is spread as evenly as that allows.

    The groups are dealt out in the seed's order, the heaviest first. A group is as heavy as its
    shares of the classes, and goes to the fold that has the least of those classes so far.
    """
    _, classes = np.unique(labels, return_inverse=True)
    _, numbers = np.unique(groups, return_inverse=True)
    shares = np.zeros((numbers.max() + 1, classes.max() + 1))
    np.add.at(shares, (numbers, classes), 1 / np.bincount(classes)[classes])
    order = np.random.default_rng(seed).permutation(len(shares))
    # Weights count only by their power of two, or the seed would have little to decide.
    order = order[np.argsort(-np.floor(np.log2(shares[order].max(1))), kind="stable")]
    held, sizes, folds = np.zeros((count, shares.shape[1])), np.zeros(count), np.empty_like(order)
    for group in order:
        folds[group] = fold = np.lexsort((sizes, (held @ shares[group]).round(12)))[0]
        held[fold] += shares[group]
        sizes[fold] += 1
    return folds[numbers]
