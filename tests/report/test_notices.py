"""Each warning fires on its cause, and none fires on a sound sweep."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from records import cell, data, fit, line_up, model, outcome, printed, replicate, trial

from sweeper.inputs.pinned import Reading
from sweeper.report.analysis import Analysis
from sweeper.report.text import fairness
from sweeper.report.text.caveats import caveats
from sweeper.report.text.checks import warnings
from sweeper.report.text.notices import NOTICES
from sweeper.space.coordinates import Point

GRID = [trial(Point(*point)) for point in product((1e-4, 1e-3, 1e-2), (0, 0.2, 0.4))]
CELL = "m, ordered: mlp on states, trec"
STUCK = replicate(50, predictions=lambda: ["a"] * 100)


def one(**changes):
    return outcome([cell(**{"search": GRID} | changes)])


def task(**changes):
    return outcome([], tasks=[data(**{"built_in": False} | changes)])


def trained(**changes):
    return outcome([cell()], models=[model(**changes)])


def gap(embeddings, states):
    return outcome([cell(embeddings, representation="embeddings"), cell(states)])


def untrained(*fits):
    models = [model(f"m{i}", dialog_training="none", fit=own) for i, own in enumerate(fits)]
    return outcome([], models=models)


def reading(*marks):
    forms = (Reading(text="", marks=(mark,)) for mark in marks)
    models = [model(name, reading=form) for name, form in zip("ab", forms, strict=True)]
    return outcome([cell(model=name) for name in "ab"], models=models)


def detecting(negatives):
    labels, scores = ["a", "b"] * 300, np.linspace(0.01, 0.99, 600)
    details = {"p_a": 1 - scores, "p_b": scores, "alarm": scores > 0.9}
    tested = {"recall_at_1": 10.0, "false_alarms": 10.0}
    run = replicate(70, 1, labels, negatives=negatives, threshold=0.9, tested=tested)
    keys = {"metric": "recall_at_1", "positive": "b"}
    runs = [replace(run, details=lambda: details)]
    return outcome([cell(replicates=runs)], tasks=[data(labels=labels, **keys)])


def found(sweep):
    return {own.title: own.cases for own in warnings(Analysis(sweep), "serious", "warning")}


# Per warning: a sweep that earns it, its first case, and a near miss.
CASES = {
    "Compared models read the text differently": [
        (reading("x", "y"), "a against b", reading("x", "x"))
    ],
    "A perplexity is above the vocabulary's size": [
        (
            untrained(fit(1e200, vocabulary=100)),
            "m0: 1e+200 with 100 tokens",
            untrained(fit(99, vocabulary=100), fit(1e6)),
        ),
    ],
    "Most tokens are unknown to a model": [
        (
            untrained(fit(2, unknown_share=0.9)),
            "m0: 90% of the tokens of dailydialog",
            untrained(fit(2, unknown_share=0.4)),
        ),
    ],
    "A best probe predicts one class": [
        (
            one(replicates=[STUCK, replicate(90, 2)]),
            CELL,
            one(replicates=[STUCK], perturbation="permuted-labels"),
        ),
    ],
    "A test split has one class": [
        (outcome([], tasks=[data(labels=["a"] * 9)]), "trec: every test label is a", one()),
    ],
    "Too few negatives to show 1% false alarms": [(detecting(299), "trec", detecting(300))],
    "Most test examples occur in training": [
        (task(test_in_train=51), "trec: 51 of 100 test examples", task(test_in_train=50)),
    ],
    "Most test labels never occur in training": [
        (task(unseen_labels=51), "trec: 51 of 100 test examples", task(unseen_labels=50)),
    ],
    "A training diverged": [(one(accuracies=[70, None]), f"{CELL}: 1 of 2", one())],
    "The best setting is at the edge of the search": [
        (
            one(winner=Point(1e-2, 0.4)),
            f"{CELL}: the highest learning rate (0.01)",
            one(winner=Point(1e-3, 0)),
        ),
        (
            one(search=GRID[1::3], winner=Point(1e-4, 0.2)),
            f"{CELL}: the lowest learning rate (0.0001)",
            one(search=GRID[1:6:3], winner=Point(1e-4, 0.2)),
        ),
        (
            trained(training=GRID, chosen=GRID[1].key),
            "m: the lowest learning rate (0.0001) in dialog training",
            trained(training=GRID[1:2], chosen=GRID[1].key),
        ),
    ],
    "The best epoch is the last one allowed": [
        (
            one(replicates=[replicate(70, best_epoch=20), replicate(70, 2)]),
            f"{CELL}: epoch 20 in 1 of 2 runs",
            one(replicates=[replicate(70, best_epoch=19)]),
        ),
        (
            trained(training=[trial(key="x", best_epoch=20)], chosen="x"),
            "m: epoch 20 of dialog training",
            trained(training=[trial(key="x"), trial(best_epoch=20)], chosen="x"),
        ),
    ],
    "A difference cannot be judged": [(gap([80], [60]), "trec", gap([80, 81], [60, 61]))],
    "Inputs were truncated": [(one(truncated=3), "m, trec: 3 examples", one())],
    "Test examples occur in training": [
        (
            task(test_in_train=7),
            "trec: 7 of 100 test examples",
            task(test_in_train=7, built_in=True),
        ),
    ],
    "Test labels never occur in training": [
        (
            task(unseen_labels=2),
            "trec: 2 of 100 test examples",
            task(unseen_labels=2, built_in=True),
        ),
    ],
    "Only some perplexities include first turns": [
        (
            untrained(fit(9), fit(8, first_turns=True)),
            "m1 is scored on the first turns of dailydialog too",
            untrained(fit(9, first_turns=True), fit(8, first_turns=True)),
        ),
    ],
    "Only some tokenizers lose case": [
        (untrained(fit(9, loses_case=True), fit(9)), "m0", untrained(fit(9, loses_case=True))),
    ],
    "A compared model was trained only once": [
        (
            line_up([10, 20], [70, 80]),
            "a",
            outcome([], models=[model(name, model_seed=seed) for name in "ab" for seed in (0, 1)]),
        ),
    ],
}


@pytest.mark.parametrize(
    "title", [notice.title for notice in NOTICES.values() if notice.level != "caveat"]
)
def test_a_warning_fires_on_its_cause_and_not_on_a_near_miss(title):
    for guilty, case, innocent in CASES[title]:
        assert found(guilty)[title][0].text == case
        assert title not in found(innocent)


@pytest.mark.parametrize(
    "title", [notice.title for notice in NOTICES.values() if notice.level == "serious"]
)
def test_a_serious_warning_is_on_the_terminal_too(title):
    for guilty, case, innocent in CASES[title]:
        assert f"Warning: {title}." in printed(guilty, 300)
        assert f"  {case}" in printed(guilty, 300).splitlines()
        assert title not in printed(innocent, 300)


def test_a_sound_sweep_has_no_warning():
    assert found(one()) == {}


def test_a_case_knows_all_its_cells():
    sweep = outcome([cell(method=method, truncated=3) for method in ("mlp", "msp")])
    [case] = found(sweep)["Inputs were truncated"]
    assert [at.method for at in case.cells] == ["mlp", "msp"]


def test_the_plan_words_a_notice_as_the_report_does():
    sweep = reading("x", "y")
    lent = [replace(own, foreign_separator="a chat template") for own in sweep.models]
    sweep = replace(sweep, models=lent)
    analysis = Analysis(sweep)
    reported = [*warnings(analysis, "serious", "warning"), *caveats(analysis)]
    planned = list(fairness.plan_notes(sweep))
    assert len(planned) == 2
    assert set(planned) <= {f"Warning: {notice}" for notice in reported}
    assert not list(fairness.plan_notes(reading("x", "x")))
