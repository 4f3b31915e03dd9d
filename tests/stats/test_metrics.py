"""Macro-F1 and MCC against scikit-learn, and how the summary follows a task's metric."""

from dataclasses import replace

import numpy as np
import pytest
from records import cell, data, findings, outcome, printed, replicate
from sklearn import metrics as reference

from sweeper.inputs.pinned import Reading
from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames, sheets
from sweeper.report.text.models import model_findings
from sweeper.stats import jackknife, noise
from trainables.probes.metrics import COUNTED, Tally

pytestmark = pytest.mark.filterwarnings("ignore:A single label")

REFERENCE = {
    "accuracy": reference.accuracy_score,
    "macro_f1": lambda *both: reference.f1_score(*both, average="macro"),
    "mcc": reference.matthews_corrcoef,
}


def answering(guesses, labels, **at):
    runs = [
        replicate(100 * np.mean(own == labels), seed, predictions=own.tolist)
        for seed, own in enumerate(guesses)
    ]
    return cell((), replicates=runs, **at)


@pytest.mark.parametrize("metric", REFERENCE)
def test_each_metric_is_scikit_learns(metric):
    """So few examples leave classes out of the labels, the predictions or both."""
    rng = np.random.default_rng(0)
    for _ in range(60):
        true, predicted = (rng.integers(rng.integers(1, 7), size=8) for _ in range(2))
        found = COUNTED[metric](Tally.of(true, predicted, classes=9))
        assert found == pytest.approx(100 * REFERENCE[metric](true, predicted))


@pytest.mark.parametrize("metric", REFERENCE)
def test_the_dialogs_noise_is_the_jackknifes(metric, monkeypatch):
    monkeypatch.setattr(jackknife, "COUNTS_AT_ONCE", 20)
    rng = np.random.default_rng(0)
    labels, dialogs = rng.choice(list("abc"), 60), rng.integers(9, size=60)
    guesses = np.where(rng.random((2, 2, 60)) < 0.6, labels, rng.choice(list("abcd"), (2, 2, 60)))
    task = data("trec", labels.tolist(), metric=metric, test_dialogs=lambda: dialogs)
    cells = [answering(own, labels, method=m) for own, m in zip(guesses, "xy", strict=True)]

    def gap(kept):
        scores = [[REFERENCE[metric](labels[kept], g[kept]) for g in own] for own in guesses]
        return 100 * np.subtract(*np.mean(scores, 1))

    pair = Analysis(outcome(cells, tasks=[task])).probes
    found = noise.NoiseMeter().between(*pair)
    whole = gap(dialogs >= 0)
    variance = sum((gap(dialogs != d) - whole) ** 2 * np.mean(dialogs != d) for d in range(9))
    assert found.size == pytest.approx(whole)
    assert found.dialog_variance == pytest.approx(variance + jackknife.least_variance(pair))


@pytest.mark.parametrize("metric", REFERENCE)
def test_a_label_that_no_probe_can_predict_leaves_a_clear_gap_clear(metric):
    rng = np.random.default_rng(0)
    labels = np.array([*rng.choice(list("ab"), 2000), "new"])
    known = np.where(labels == "new", "a", labels)
    cells = [
        answering(np.where(rng.random((2, 2001)) < skill, known, "a"), labels, method=m)
        for m, skill in (("x", 0.9), ("y", 0.4))
    ]
    [gap] = frames.comparisons(
        Analysis(outcome(cells, tasks=[data("trec", [*labels], metric=metric)]))
    ).itertuples()
    assert gap.low > 0


def test_the_metric_leads_and_can_reverse_a_comparison():
    labels = np.array(["a"] * 270 + ["b"] * 30)
    lazy, alert = np.full(300, "a"), np.array(["a"] * 225 + ["b"] * 75)
    cells = [answering([own] * 2, labels, method=m) for own, m in ((lazy, "x"), (alert, "y"))]
    sweeps = {m: outcome(cells, tasks=[data("trec", [*labels], metric=m)]) for m in COUNTED}
    gaps = {m: frames.comparisons(Analysis(sweep)).iloc[0] for m, sweep in sweeps.items()}
    assert gaps["accuracy"].difference == pytest.approx(5)
    assert gaps["macro_f1"].high < 0
    assert [gap.metric for gap in gaps.values()] == list(COUNTED)
    means = frames.summary(Analysis(sweeps["mcc"]))["mean"].tolist()
    assert means == pytest.approx([0, 100 * REFERENCE["mcc"](labels, alert)])
    assert "Test macro-F1 times 100" in printed(sweeps["macro_f1"])


def test_no_average_mixes_metrics():
    cells = [cell(task=task, method=method) for task in "pq" for method in ("mlp", "msp")]
    analysis = Analysis(outcome(cells, tasks=[data("p"), data("q", metric="mcc")]))
    assert (
        sheets.accuracy(analysis).heads[2:] == sheets.differences(analysis).heads[1:] == ["p", "q"]
    )
    assert "accuracy for p; MCC for q" in sheets.accuracy(analysis).caption
    assert {tuple(row.tasks) for row in analysis.correlations if row.task == "average"} == {("p",)}


def test_one_task_under_two_metrics_is_two_tasks_of_a_report():
    other = outcome([cell()], name="other", tasks=[data(metric="mcc")])
    assert list(Analysis(outcome([cell()]), other).tasks) == ["trec", "trec (other)"]


def two_models(scores, validation=()):
    """`scores` are those of `a` and `b`, by task and representation."""
    cells = []
    for (task, vectors), both in scores.items():
        for name, score in zip("ab", both, strict=True):
            chosen = {"val_accuracy": 99} if vectors in validation else {}
            runs = [replicate(score, seed, **chosen) for seed in range(3)]
            at = {"model": name, "dialog_training": "none", "representation": vectors}
            cells.append(cell(task=task, replicates=runs, **at))
    return outcome(cells)


def test_several_models_are_compared_task_by_task():
    scores = {("p", "layer-1"): (90, 60), ("p", "states"): (75, 76), ("q", "states"): (50, 90)}
    sweep = two_models(scores, validation=["states"])
    analysis = Analysis(sweep)
    first, second = model_findings(analysis)
    assert first.startswith("On p, b leads a by 1.0 points (95% interval -")
    assert second.startswith("On q, b beats a by 40.0 points (95% interval +2")
    assert "higher with a than with b in 1 of 3 comparisons, and lower in 1" in " ".join(
        findings(analysis)
    )
    sheet = sheets.differences(analysis)
    [models] = (own for own in sheet.sections if own.title == "One model minus another")
    assert (sheet.heads[-1], {row[-1].text for row in models.rows}) == ("average", {"-"})
    assert printed(sweep).startswith("b is the better model on q.")


def test_each_model_is_judged_by_its_own_best_probe():
    scores = {("a", "layer-1"): 80, ("b", "layer-1"): 55, ("b", "layer-4"): 98}
    cells = [
        cell([s] * 3, model=m, dialog_training="none", representation=r)
        for (m, r), s in scores.items()
    ]
    [text] = model_findings(Analysis(outcome(cells)))
    assert text.startswith("On trec, b beats a by 18.0 points")
    best = (
        frames.comparisons(Analysis(outcome(cells)))
        .query("differs_in == 'model and probe'")
        .iloc[0]
    )
    assert (best.a, best.b, best.b_representation, best.difference) == ("a", "b", "layer-4", -18)
    assert frames.comparisons(Analysis(outcome(cells))).query(
        "differs_in == 'model'"
    ).difference.tolist() == [25]


def test_a_lead_between_models_that_read_differently_says_so():
    sweep = two_models({("p", "states"): (50, 90)})
    forms = [Reading(text="", marks=(mark,)) for mark in "xy"]
    for readings, is_fair in ((forms, False), (forms[:1] * 2, True)):
        models = [replace(m, reading=r) for m, r in zip(sweep.models, readings, strict=True)]
        text = printed(replace(sweep, models=models), width=400)
        assert ("which may be the cause" not in text) == is_fair
        assert ("format: plain" not in text) == is_fair
