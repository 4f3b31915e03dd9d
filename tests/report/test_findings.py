import re
from dataclasses import replace
from itertools import product

import pytest
from records import cell, findings, line_up, model, outcome

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.report.text.findings import questions


def said(sweep):
    return " ".join(findings(Analysis(sweep)))


def test_the_best_row_and_the_comparisons_come_from_the_numbers():
    scores = {"trec": ([60] * 3, [80] * 3), "sgd": ([71] * 3, [70] * 3)}
    cells = [
        cell(accuracies, task=task, representation=kind)
        for task, both in scores.items()
        for kind, accuracies in zip(("embeddings", "states"), both, strict=True)
    ]
    text = said(outcome(cells))
    assert "On trec, the best probe of m has a test accuracy of 80.0 (95% interval " in text
    assert "majority scores 50.0. Of 2 probes, validation data chose mlp on states. On sgd" in text
    assert "On sgd, the best probe of m has a test accuracy of 71.0 (95% interval " in text
    assert "Of 2 probes, validation data chose mlp on embeddings." in text
    assert "higher with states than with embeddings in 1 of 2 comparisons, by 20.0 points" in text
    # With two comparisons each interval is at 97.5%. At 95% it would be 11.8 to 28.2.
    assert (
        "+10.6 to +29.4) on trec, for m, ordered with mlp on states over mlp on embeddings." in text
    )
    assert "trained only once" not in text


def test_among_many_models_each_task_has_one_answer_even_if_its_best_probes_tie():
    places = product("abc", "pqr", ("embeddings", "states"))
    cells = [cell(model=name, task=task, representation=kind) for name, task, kind in places]
    answers = questions(Analysis(outcome(cells)))["How well can each task be probed?"]
    assert [answer.split(" has ")[0] for answer in answers] == [
        f"On {task}, the best probe of a" for task in "pqr"
    ]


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


def test_a_finding_leaves_the_controls_out():
    cells = [cell([70] * 3), cell([85] * 3, method="msp")]
    scores = {"mlp": 50, "msp": 20}
    controls = [cell([a] * 3, method=m, perturbation="random-weights") for m, a in scores.items()]
    text = said(outcome(cells + controls))
    assert "The score is higher with MSP than with MLP by 15.0 points" in text
    assert "MLP" not in said(outcome(controls))


def test_a_gap_inside_the_noise_may_favour_either_side():
    text = said(outcome([cell([70, 72, 74]), cell([73, 75, 77], method="msp")]))
    assert "MSP leads by 3.0 points, which is within the noise" in text
    assert re.search(r"in truth MSP may lead by up to \d+\.\d, or MLP by up to \d+\.\d\.", text)
    assert "higher with" not in text


def test_a_finding_on_layers_names_the_higher_one_first():
    cells = [cell([20] * 3, representation="layer-2"), cell([90] * 3, representation="layer-4")]
    text = said(outcome(cells))
    assert "higher with the deepest layer probed than with another layer by 70.0 points" in text
    assert "with mlp on layer-4 over mlp on layer-2." in text


def test_gaps_of_opposite_sign_do_not_cancel():
    scores = {"states": (60, 80), "embeddings": (70, 50)}
    cells = [
        cell([score] * 3, method=method, representation=kind)
        for kind, both in scores.items()
        for method, score in zip(("mlp", "msp"), both, strict=True)
    ]
    assert (
        "higher with MSP in 1 of 2 comparisons (on states), by 20.0 points, and with MLP in 1 "
        "(on embeddings), by 20.0 points."
    ) in said(outcome(cells))


def test_models_that_tie_on_several_tasks_get_one_sentence_with_the_gap():
    scores = {"a": 70, "b": 71, "c": 72}
    cells = [cell([s] * 3, model=name, task=task) for name, s in scores.items() for task in "pq"]
    [answer] = questions(Analysis(outcome(cells)))["Which model is better?"]
    assert answer.startswith("On p, q, none of the compared pairs of models differs")
    assert "The largest gap among them is 2.0 points" in answer


def test_one_seed_gives_no_verdict():
    assert "no verdict on the difference between MSP and MLP" in said(
        outcome([cell([50]), cell([90], method="msp")])
    )


def test_a_verdict_between_models_says_when_it_rests_on_one_training():
    cells = [cell([80] * 3), cell([50] * 3, dialog_training="shuffled")]
    assert "A model was trained only once" in said(outcome(cells))


@pytest.mark.parametrize("kinds", [["combined"], ["embeddings", "combined"]])
def test_a_model_meets_glove_with_its_best_probe_even_if_that_is_combined(kinds):
    scores = {"embeddings": 40, "combined": 90}
    glove = cell([65] * 3, model="glove", dialog_training="none", representation="embeddings")
    text = said(outcome([*(cell([scores[k]] * 3, representation=k) for k in kinds), glove]))
    assert "On trec, m, ordered is ahead of glove by more than the noise." in text
    assert "their accuracy is 90.0 and 65.0" in text
    assert "higher with combined than with GloVe by 25.0 points" in text


def test_one_model_with_and_without_dialog_training_is_two_rivals():
    def sweep(training, embeddings, states):
        both = {"embeddings": embeddings, "states": states}
        cells = [cell([n] * 3, representation=k, dialog_training=training) for k, n in both.items()]
        return outcome(cells, name=training)

    sweeps = [sweep("ordered", 40, 90), sweep("none", 65, 50)]
    assert "their accuracy is 90.0 and 65.0" in " ".join(findings(Analysis(*sweeps)))
    rows = frames.comparisons(Analysis(*sweeps)).query("differs_in != 'representation'")
    assert set(zip(rows.a, rows.b, strict=True)) == {("ordered", "none")}
    assert sorted(rows.difference.round()) == [-25, 25, 40]
