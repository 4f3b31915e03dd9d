"""Cross-validated sweeps whose truth is known, and whose probes are really fitted.

Folds share their training data, and only real fits show what that does to an interval.
`PYTHONPATH=.:tests python -m stats.fitted 200` prints the rates of docs/methods.md.
"""

import sys
from functools import partial

import numpy as np
import torch
from records import cell, data, outcome, replicate

from sweeper.report.analysis import Analysis
from trainables.data.folds import folds_of
from trainables.probes import linear
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.problem import Problem
from trainables.probes.target import Classes
from trainables.training.device import accelerator

SEEDS, FOLDS = 3, 5


def two_models(rng, effect, *, signal, examples=200, shares=(1, 1), turns=1, layers=1, width=100):
    """Every layer of both models has the classes `signal` deviations apart, and `b` `effect` more.

    A dialog's turns share half of their labels and of their noise, and so do a model's layers.
    """
    dialog, shares = np.arange(examples) // turns, np.array(shares) / sum(shares)
    drawn = rng.choice(len(shares), (2, examples), p=shares)
    labels = np.where(rng.random(examples) < 0.5, drawn[0][dialog], drawn[1])
    labels = np.unique(labels, return_inverse=True)[1]
    names, is_even = np.arange(labels.max() + 1).astype(str), len(set(shares)) == 1
    metric = "accuracy" if is_even else "macro_f1"
    problem = Problem(
        Classes(list(names), metric, not is_even), {}, 0, accelerator("fp32"), None, None
    )
    draws = [folds_of(labels, dialog, FOLDS, seed) for seed in range(SEEDS)]

    def noise():
        own, shared = rng.normal(size=(2, examples, width))
        return (own + shared[dialog]) / 2

    def runs(features):
        given = Labelled(Vectors(features, torch.device("cpu")), torch.from_numpy(labels))
        for seed, found in enumerate(linear.cross_validate(problem, given, draws)):
            predicted, figure = found.logits.argmax(1).numpy(), f"val_{metric}"
            yield replicate(
                100 * np.mean(predicted == labels),
                seed,
                predictions=partial(list, names[predicted]),
                folds=partial(list, draws[seed]),
                by_fold=found.by_fold,
                penalty=found.whole.figures["penalty"],
                val_loss=np.mean([fold["val_loss"] for fold in found.by_fold]),
                val_metric=np.mean([fold[figure] for fold in found.by_fold]),
            )

    cells = []
    for name, apart in (("a", signal), ("b", signal + effect)):
        common = noise() + np.eye(width)[labels] * apart / np.sqrt(2)
        for layer in range(layers):
            at = {"model": name, "dialog_training": "none", "representation": f"layer-{layer}"}
            features = torch.from_numpy(common + noise()).float()
            cells.append(cell((), method="linear", replicates=list(runs(features)), **at))
    task = data(
        "trec", list(names[labels]), test_dialogs=lambda: dialog, metric=metric, folds=FOLDS
    )
    return Analysis(outcome(cells, tasks=[task]))


DESIGNS = {
    "no signal": {"signal": 0},
    "a weak signal": {"signal": 1},
    "a strong signal": {"signal": 3},
    "dialogs of 8 turns": {"signal": 1.5, "examples": 320, "turns": 8},
    "a class of 12%": {"signal": 2, "examples": 300, "shares": (88, 12)},
    "four classes down to 3%, dialogs": {
        "signal": 3,
        "examples": 300,
        "turns": 4,
        "shares": (60, 27, 10, 3),
    },
    "the best of 4 layers, a class of 12%, dialogs": {
        "signal": 2,
        "examples": 300,
        "turns": 4,
        "shares": (88, 12),
        "layers": 4,
    },
}


def errors(design, sweeps):
    """Without an effect: the share of sweeps with any verdict, and of intervals that miss.

    A best probe's true score is its mean over all sweeps.
    """
    rng, verdicts, best = np.random.default_rng(2), [], []
    for _ in range(sweeps):
        analysis = two_models(rng, 0, **design)
        verdicts.append(any(pair.gap.clear for pair in analysis.differences))
        best += [(probe.scored.mean, probe.low, probe.high) for probe in analysis.best_probes]
    scores, lows, highs = np.transpose(best)
    return np.mean(verdicts), np.mean((lows > scores.mean()) | (highs < scores.mean()))


def power(design, sweeps, effect=1.5):
    """The mean gap between the best probes, and the share of sweeps in which it is found."""
    rng = np.random.default_rng(1)
    analyses = (two_models(rng, effect, **design) for _ in range(sweeps))
    gaps = [pair.gap for each in analyses for pair in each.differences if pair.is_best]
    return -np.mean([gap.size for gap in gaps]), np.mean([gap.high < 0 for gap in gaps])


if __name__ == "__main__":
    torch.set_num_threads(1)
    for title, own in DESIGNS.items():
        (false, missed), (gap, found) = (
            errors(own, int(sys.argv[1])),
            power(own, int(sys.argv[1]) // 10),
        )
        print(f"| {title} | {false:.1%} | {missed:.1%} | {gap:.0f} | {found:.0%} |", flush=True)
