"""The classes and the test examples that a cell gets wrong."""

from collections import Counter, defaultdict
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from sweeper.results.answers import answers, compared, tally
from sweeper.results.outcome import Replicate
from sweeper.stats.merged import Cell
from trainables.probes import metrics
from trainables.probes.scoring import ENOUGH_NEGATIVES, names_in


def confusion(cell: Cell) -> Counter[tuple[str, str]]:
    """Counts of (label, prediction), summed over the replicates. Only classes have any."""
    truth, counts = answers(cell.task.test_labels), Counter[tuple[str, str]]()
    for run in cell.scored if cell.task.target == "classes" else ():
        classes, guesses = answers(run.predictions).after(truth)
        pairs = np.unique(truth.codes.astype(int) * len(classes) + guesses, return_counts=True)
        for pair, count in np.transpose(pairs).tolist():
            counts[classes[pair // len(classes)], classes[pair % len(classes)]] += count
    return counts


def lacks_negatives(cell: Cell) -> bool:
    """Whether too few set the threshold, or test it, to show 1% false alarms."""
    found = compared(cell.task, run := cell.scored[0])
    tested = 0 if found.positive is None else int((~found.has(found.positive)).sum())
    return min(run.negatives, tested) < ENOUGH_NEGATIVES


class ClassScore(NamedTuple):
    label: str
    support: int  # test examples
    precision: float
    recall: float
    f1: float


def class_scores(cell: Cell, run: Replicate) -> list[ClassScore]:
    """The scores of each class that is in the test split or is predicted, sorted by label."""
    if cell.task.target == "number":
        return []
    if cell.task.target == "labels":
        classes, counts = names_in(run.details()), compared(cell.task, run).tally
    else:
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
    if cell.task.target == "number":
        return _furthest(cell, most)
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


def _furthest(cell: Cell, most: int) -> list[Mistake]:
    """The numbers that the replicates' mean misses by most."""
    each = [compared(cell.task, run) for run in cell.scored]
    true, predicted = each[0].true, np.mean([found.predicted for found in each], axis=0)
    worst = np.argsort(-np.abs(true - predicted), kind="stable")[:most].tolist()
    return [Mistake(n, f"{true[n]:g}", f"{predicted[n]:.3g}", len(each)) for n in worst]
