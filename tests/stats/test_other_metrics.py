"""Intervals of the metrics that rank, correlate or count labels, on data without an effect."""

from functools import partial
from itertools import compress

import numpy as np
import pytest
from records import cell, data, outcome, replicate
from scipy import stats

from sweeper.report.analysis import Analysis
from trainables.data.labels import of_set
from trainables.probes.scoring import Predictions, figures, threshold_of

SWEEPS, EXAMPLES, TURNS = 200, 800, 4
DIALOGS = np.arange(EXAMPLES) // TURNS


def in_dialogs(rng, *shape):
    """A dialog's turns share half of their variance."""
    own, shared = rng.normal(size=(2, EXAMPLES, *shape))
    return (own + shared[DIALOGS]) / np.sqrt(2)


def two_equal_models(rng, kind, metric):
    hidden = in_dialogs(rng, 3)
    has = hidden > [1, 1.3, 1.6]
    sets = np.array([of_set(compress("abc", flags)) for flags in np.ndindex(2, 2, 2)])
    true = {
        "number": hidden[:, 0].round().astype(str),
        "classes": np.where(has[:, 0], "a", "b"),
        "labels": sets[has @ [4, 2, 1]],
    }[kind]
    positive, cells = "a" if kind == "classes" else None, []
    for name in ("one", "other"):
        scores = 2.5 * has + in_dialogs(rng, 3)
        columns = {
            "number": {"label": (hidden[:, 0] + 0.7 * in_dialogs(rng)).astype(str)},
            "classes": {
                "label": np.where(scores[:, 0] > 1.5, "a", "b"),
                "p_a": scores[:, 0],
                "alarm": scores[:, 0] > threshold_of(rng.normal(size=400)),
            },
            "labels": {"label": sets[(scores > 1.8) @ [4, 2, 1]]}
            | {f"p_{label}": own for label, own in zip("abc", scores.T, strict=True)},
        }[kind]
        tested = figures(kind, Predictions.of(kind, true, columns, positive))
        labels, details = partial(list, columns.pop("label")), partial(dict, columns)
        run = replicate(50, 0, predictions=labels, details=details, tested=tested, negatives=400)
        keys = {"model": name, "dialog_training": "none", "method": "linear", "seeded": False}
        cells.append(cell((), replicates=[run], **keys))
    keys = {"metric": metric, "target": kind, "positive": positive, "test_dialogs": lambda: DIALOGS}
    return Analysis(outcome(cells, tasks=[data("trec", list(true), **keys)]))


@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        ("classes", "auroc"),
        ("classes", "recall_at_1"),
        ("number", "pearson"),
        ("number", "spearman"),
        ("labels", "macro_f1"),
        ("labels", "micro_f1"),
    ],
)
def test_verdicts_are_rare_and_intervals_hold_without_being_wide(kind, metric):
    rng, verdicts, best = np.random.default_rng(0), 0, []
    for _ in range(SWEEPS):
        analysis = two_equal_models(rng, kind, metric)
        [pair] = analysis.differences
        verdicts += pair.gap.clear
        best.append((pair.one.mean, *analysis.interval(pair.one)))
    scores, lows, highs = np.transpose(best)
    misses = np.sum((lows > scores.mean()) | (highs < scores.mean()))
    assert max(verdicts, misses) <= stats.binom.ppf(0.99, SWEEPS, 0.05)
    assert np.mean(highs - lows) / (2 * 1.96 * scores.std()) < 1.35
