"""The classes and the test examples that a cell gets wrong."""

from collections import Counter, defaultdict
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from sweeper.results.answers import answers, tally
from sweeper.results.outcome import Replicate
from sweeper.stats.merged import Cell
from trainables.probes import metrics


def confusion(cell: Cell) -> Counter[tuple[str, str]]:
    """Counts of (label, prediction), summed over the replicates."""
    truth, counts = answers(cell.task.test_labels), Counter[tuple[str, str]]()
    for run in cell.scored:
        classes, guesses = answers(run.predictions).after(truth)
        pairs = np.unique(truth.codes.astype(int) * len(classes) + guesses, return_counts=True)
        for pair, count in np.transpose(pairs).tolist():
            counts[classes[pair // len(classes)], classes[pair % len(classes)]] += count
    return counts


class ClassScore(NamedTuple):
    label: str
    support: int  # test examples
    precision: float
    recall: float
    f1: float


def class_scores(cell: Cell, run: Replicate) -> list[ClassScore]:
    """The scores of each class that is in the test split or is predicted, sorted by label."""
    classes, counts = tally(cell.task.test_labels, run.predictions)
    figures = (score(counts).tolist() for score in (metrics.precision, metrics.recall, metrics.f1))
    return sorted(map(ClassScore, classes, counts.true.astype(int).tolist(), *figures))


class Mistake(NamedTuple):
    example: int  # its place in the test split
    label: str
    prediction: str  # the commonest wrong one
    replicates: int  # how many got it wrong


def mistakes(cell: Cell, most: int) -> list[Mistake]:
    """Up to `most` of the examples that the most replicates get wrong.

    They are taken from each (label, prediction) pair in turn, the commonest pair first.
    """
    if not cell.scored:
        return []
    truth = known = answers(cell.task.test_labels)
    guesses = []
    for run in cell.scored:
        known = answers(run.predictions).after(known)
        guesses.append(known.codes)
    table = np.stack(guesses, axis=1)
    misses = (table != truth.codes[:, None]).sum(1)
    confusions: dict[tuple[int, int], list[Mistake]] = defaultdict(list)
    for n in np.flatnonzero(misses >= max(1, np.sort(misses)[-most:][0])).tolist():
        label = int(truth.codes[n])
        [(guess, _)] = Counter(code for code in table[n].tolist() if code != label).most_common(1)
        names = known.classes[label], known.classes[guess]
        confusions[label, guess].append(Mistake(n, *names, int(misses[n])))
    in_turn = zip_longest(*sorted(confusions.values(), key=len, reverse=True))
    found = filter(None, chain.from_iterable(in_turn))
    return list(islice(sorted(found, key=lambda each: -each.replicates), most))
