from dataclasses import replace

import pytest
from summary.records import cell, line_up, model, outcome

from sweeper.summary.analysis import analyse
from sweeper.summary.text.findings import findings


def said(sweep):
    return " ".join(findings(analyse([sweep])))


def test_the_best_row_and_the_comparisons_come_from_the_numbers():
    scores = {"trec": ([60], [80]), "sgd": ([71], [70])}
    cells = [
        cell(accuracies, task=task, representation=kind)
        for task, both in scores.items()
        for kind, accuracies in zip(("embeddings", "states"), both, strict=True)
    ]
    text = said(outcome(cells))
    assert (
        "2 tasks is 75.0% against a majority baseline of 50.0%, for m, ordered: mlp on sta" in text
    )
    assert "9.5 points in favour of states" in text
    assert "puts embeddings ahead in 0 and states in 1, and leaves 1 open" in text


@pytest.mark.parametrize(
    ("accuracies", "verdict"),
    [
        ([80, 70], "can be given: fewer than three models."),
        ([80, 70, 60], "r = -1.00. 3 points are too few to establish a relation."),
        ([80, 60, 75, 65, 70], "This may be chance"),
        ([80, 75, 71, 65, 60], "Models that predict dialogs better score higher."),
        ([60, 65, 71, 75, 80], "Models that predict dialogs better score lower."),
    ],
)
def test_a_correlation_is_claimed_no_further_than_it_holds(accuracies, verdict):
    assert verdict in said(line_up([10, 20, 30, 40, 50], accuracies))


def test_a_pooled_sign_that_the_groups_contradict_is_not_claimed():
    sweep = line_up([10, 11, 12, 30, 31, 32], [80, 81, 82, 60, 61, 62])
    models = [replace(m, group="pretrained") for m in sweep.models[:3]] + sweep.models[3:]
    text = said(replace(sweep, models=models))
    assert "at +1.00 among the 3 scratch ones" in text
    assert "the pooled figure misleads" in text


def test_the_distance_from_the_papers_is_stated():
    sweep = outcome([cell([90.1], model="blenderbot-small")])
    assert "papers" not in said(sweep)
    models = [model("blenderbot-small", as_published=True)]
    assert "a median of 2.0 points from theirs" in said(replace(sweep, models=models))


def test_a_mean_gap_leaves_the_controls_out():
    cells = [cell([70]), cell([75], method="msp")]
    scores = {"mlp": 50, "msp": 20}
    controls = [cell([a], method=m, perturbation="random-weights") for m, a in scores.items()]
    assert "5.0 points in favour of MSP. Of 1 comparison," in said(outcome(cells + controls))
    assert "against MLP" not in said(outcome(controls))


def test_a_gap_that_rounds_to_nothing_favours_no_side():
    text = said(outcome([cell([70]), cell([70.04], method="msp")]))
    assert "the mean gap is under 0.1 points." in text
