"""What guessing scores, and whether a probe does better."""

from itertools import accumulate
from statistics import NormalDist, fmean

import numpy as np

from sweeper.results.answers import answers
from sweeper.stats.merged import Cell
from sweeper.stats.mistakes import class_scores
from sweeper.stats.significance import LEVEL
from trainables.probes.scoring import FALSE_ALARMS


def guessing(cell: Cell) -> float:
    """The highest score that can be expected on the cell's test data without reading the text.

    The majority baseline is too low a bar for F1, where random answers beat a constant one.
    """
    task = cell.task
    if task.metric == "recall_at_1":  # random alarms catch as much as they raise falsely
        return max(100 * FALSE_ALARMS, cell.false_alarms or 0)
    if task.metric not in ("accuracy", "macro_f1", "micro_f1"):
        return 50 if task.metric == "auroc" else 0
    codes = answers(task.test_labels).codes.astype(int)
    if task.metric == "accuracy":
        return 100 * int(np.bincount(codes).max()) / len(codes)
    if task.target == "classes":  # by answering each class as often as it occurs
        return 100 / len(np.unique(codes))
    shares = [own.support / len(codes) for own in class_scores(cell, cell.scored[0]) if own.support]
    if task.metric == "macro_f1":  # by always giving every label
        return fmean(200 * share / (1 + share) for share in shares or [0])
    caught = enumerate(accumulate(sorted(shares, reverse=True)), 1)  # by giving the commonest n
    return max((200 * share / (n + sum(shares)) for n, share in caught), default=0)


def is_above(score: float, low: float, bar: float, claims: int) -> bool:
    """Whether a 95% interval clears the bar, once it is widened for so many claims."""
    quantile = NormalDist().inv_cdf
    return score - (score - low) * quantile(LEVEL / 2 / claims) / quantile(LEVEL / 2) > bar
