"""Sweeps whose truth is known, and how often each verdict fires on them.

`PYTHONPATH=.:tests python -m stats.simulated 1000` prints the rates of docs/report.md.
"""

import sys
from functools import partial

import numpy as np
from records import cell, data, findings, model, outcome, replicate

from sweeper.report.analysis import Analysis
from sweeper.report.text.answer import answer
from sweeper.stats.differences import average

ANSWERS = np.array(["wrong", "right"], object)
EMOTIONS = [82, 13, 1.5, 1.5, 1.3, 0.6, 0.2]  # about DailyDialog's


def two_methods(rng, effect, *, tasks=1, dialogs=300, turns=1, seeds=(1, 1), trainings=(1, 0)):
    """On every task, MSP is truly `effect` points ahead of an MLP at 60%.

    `seeds` is the deviation of each method's probe seeds, in points. `trainings` is the number of
    model seeds, and the deviation that they give each cell.
    """
    dialog = np.repeat(np.arange(dialogs), rng.integers(1, 2 * turns, dialogs))
    n, (model_seeds, luck) = len(dialog), trainings

    def mixed(hardness, other, share):
        """Still uniform, so a run with a skill of 60 is right on 60% of all possible examples."""
        return np.where(rng.random(n) < share, other, hardness)

    def runs(common, skill, deviation):
        own = mixed(common, rng.random(dialogs)[dialog], 0.5)
        for model_seed in range(model_seeds):
            trained = rng.normal(skill, luck)
            for seed in range(5):
                right = 100 * mixed(own, rng.random(n), 0.05) < rng.normal(trained, deviation)
                read = partial(np.take, ANSWERS, right.astype(int))
                yield replicate(100 * right.mean(), seed, model_seed=model_seed, predictions=read)

    cells = []
    for task in map(str, range(tasks)):
        common = rng.random(n)
        for method, skill, deviation in zip(("mlp", "msp"), (60, 60 + effect), seeds, strict=True):
            cells.append(
                cell((), task=task, method=method, replicates=[*runs(common, skill, deviation)])
            )
    return outcome(
        cells,
        models=[model(model_seed=seed, group=None) for seed in range(model_seeds)],
        tasks=[data(str(t), ["right"] * n, test_dialogs=lambda: dialog) for t in range(tasks)],
    )


def two_models(rng, effect, *, metric, shares, examples, turns=1, layers=1):
    """In every layer, the model `b` truly finds `effect` points more of each class than `a` does.

    `shares` are those of the classes. Each model has its own blind spots, the same in all seeds.
    """
    dialog = np.arange(examples) // turns
    shares = np.array(shares) / sum(shares)

    def by_dialog(draw):
        return np.where(rng.random(examples) < 0.5, draw()[dialog], draw())

    def classes():
        return rng.choice(len(shares), examples, p=shares)

    labels, cells = by_dialog(classes), []
    for name, skill in (("a", 50), ("b", 50 + effect)):
        for layer in range(layers):
            hardness, guesses, runs = by_dialog(partial(rng.random, examples)), classes(), []
            for seed in range(5):
                own = np.where(rng.random(examples) < 0.1, rng.random(examples), hardness)
                predicted = np.where(100 * own < skill, labels, guesses)
                read, right = partial(predicted.astype, str), 100 * np.mean(predicted == labels)
                runs.append(replicate(right, seed, predictions=read))
            where = {"model": name, "dialog_training": "none", "representation": f"layer-{layer}"}
            cells.append(cell((), replicates=runs, **where))
    task = data("trec", labels.astype(str).tolist(), test_dialogs=lambda: dialog, metric=metric)
    return outcome(cells, tasks=[task])


def models(rng, slope, *, count, twins=False, seeds=1):
    """Accuracy falls by `slope` points for each unit of perplexity, beside each model's luck."""
    trained, cells = [], []
    for name in map(str, range(count)):
        perplexity = rng.normal(30, 5)
        accuracy = rng.normal(60 - slope * (perplexity - 30), 3)
        for training in ("ordered", "shuffled")[: 1 + twins]:
            runs = []
            for seed in range(seeds):
                trained.append(model(name, rng.normal(perplexity, 0.5), training, seed))
                runs.append(replicate(rng.normal(accuracy, 0.5), model_seed=seed))
            cells.append(cell((), model=name, dialog_training=training, replicates=runs))
    return outcome(cells, models=trained)


def difference_verdicts(sweep):
    """Whether there is any verdict on a difference, and the share of pairs that MSP wins."""
    analysis = Analysis(sweep)
    gaps = [pair.gap for pair in analysis.differences]
    averages = [average(row) for rows in analysis.contrasts.values() for row in rows]
    fired = any(gap.clear for gap in [*gaps, *averages])
    return fired, np.mean([gap.low > 0 for gap in gaps])


def bold_verdicts(sweep):
    methods = [at.method for at in Analysis(sweep).leaders]
    return bool(methods), methods.count("msp") / len(sweep.tasks)


def model_verdicts(sweep):
    text = answer(Analysis(sweep)).sentence
    return "is the better model" in text, text.startswith("b is the better model")


def correlation_verdicts(sweep):
    text = " ".join(findings(Analysis(sweep)))
    return "dialogs better score" in text, "dialogs better score higher" in text


def difference(effect, verdicts=difference_verdicts, **design):
    return verdicts, partial(two_methods, **design), effect


def comparison(effect, **design):
    return model_verdicts, partial(two_models, **design), effect


def correlation(**design):
    return correlation_verdicts, partial(models, **design), 3


# Per design: its verdicts, its sweeps, and a clear effect.
DESIGNS = {
    "steady seeds": difference(12),
    "40 dialogs of 10 turns": difference(20, dialogs=40, turns=10),
    "one method's seeds vary by 8 points": difference(20, dialogs=1000, seeds=(1, 8)),
    "3 model seeds that vary by 3 points": difference(20, trainings=(3, 3)),
    "20 comparisons": difference(15, tasks=20),
    "20 comparisons, dialogs and noisy seeds": difference(
        25, tasks=20, dialogs=60, turns=5, seeds=(1, 5)
    ),
    "20 comparisons, noisy seeds on a large test": difference(
        30, tasks=20, dialogs=2000, seeds=(0, 8)
    ),
    "20 comparisons, 3 model seeds": difference(25, tasks=20, trainings=(3, 3)),
    "bold accuracy, 10 tasks": difference(
        25, bold_verdicts, tasks=10, dialogs=60, turns=5, seeds=(1, 5)
    ),
    "two models, macro-F1, 4 even classes": comparison(
        20, metric="macro_f1", shares=[1] * 4, examples=300
    ),
    "two models, macro-F1, 7 classes down to 0.2%": comparison(
        35, metric="macro_f1", shares=EMOTIONS, examples=1500
    ),
    "two models, MCC, a class of 5%, dialogs": comparison(
        40, metric="mcc", shares=[95, 5], examples=1000, turns=8
    ),
    "two models, macro-F1, 6 layers, dialogs": comparison(
        25, metric="macro_f1", shares=[45, 29, 17, 9], examples=800, turns=8, layers=6
    ),
    "correlation, 8 models": correlation(count=8),
    "correlation, 8 models with 3 seeds": correlation(count=8, seeds=3),
    "correlation, 8 pairs of twins": correlation(count=8, twins=True),
}


def false_alarms(design, sweeps):
    """The share of sweeps without any true effect that get any verdict."""
    verdicts, draw, _ = design
    rng = np.random.default_rng(0)
    return np.mean([verdicts(draw(rng, 0))[0] for _ in range(sweeps)])


def power(design, sweeps):
    """The share of clear effects that are found."""
    verdicts, draw, effect = design
    rng = np.random.default_rng(1)
    return np.mean([verdicts(draw(rng, effect))[1] for _ in range(sweeps)])


if __name__ == "__main__":
    for title, own in DESIGNS.items():
        alarms, found = false_alarms(own, int(sys.argv[1])), power(own, int(sys.argv[1]) // 5)
        print(f"| {title} | {alarms:.1%} | {own[2]} | {found:.0%} |", flush=True)
