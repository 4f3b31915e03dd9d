"""Test examples that a cell gets wrong."""

from collections import Counter, defaultdict
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from sweeper.results.answers import answers
from sweeper.stats.study import Cell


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
