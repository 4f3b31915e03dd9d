from dataclasses import replace
from itertools import product

import pytest
from records import cell, findings, line_up, model, outcome

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.report.text import wording
from sweeper.report.text.findings import questions
from sweeper.stats.differences import Gap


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
    assert "On trec, the best probe of m (mlp on states) has a test accuracy of 80.0 (95% " in text
    assert "On sgd, the best probe of m (mlp on embeddings) has a test accuracy of 71.0" in text
    assert "higher with states than with embeddings in 1 of 2 comparisons." in text
    # With two comparisons each interval is at 97.5%. At 95% it would be 11.8 to 28.2.
    assert "+10.6 to +29.4) on trec: m, mlp on states over mlp on embeddings." in text
    assert "trained only once" not in text


def test_among_many_models_each_task_has_one_answer_even_if_its_best_probes_tie():
    places = product("abc", "pqr", ("embeddings", "states"))
    cells = [cell(model=name, task=task, representation=kind) for name, task, kind in places]
    answers = questions(Analysis(outcome(cells)))["How well can each task be read?"]
    assert [answer.split(" (")[0] for answer in answers] == [
        f"On {task}, the best probe of a" for task in "pqr"
    ]


@pytest.mark.parametrize(
    ("accuracies", "verdict"),
    [
        ([80, 70], "No correlation can be computed: fewer than three models."),
        ([80, 70, 60], "r = -1.00. Only 3 are independent, and it takes 5 to show a relation."),
        ([80, 60, 75, 65, 70], "These models leave open whether"),
        ([79, 80, 71, 65, 60], "they lie near a line, but their order may be chance."),
        ([80, 75, 71, 65, 60], "Models that predict dialogs better score higher when"),
        ([60, 65, 71, 75, 80], "Models that predict dialogs better score lower when"),
    ],
)
def test_a_correlation_is_claimed_no_further_than_it_holds(accuracies, verdict):
    assert verdict in said(line_up([10, 20, 30, 40, 50], accuracies))


def test_a_pooled_sign_that_the_groups_contradict_is_not_claimed():
    sweep = line_up([10, 11, 12, 30, 31, 32], [80, 81, 82, 60, 61, 62])
    models = [replace(m, group="pretrained") for m in sweep.models[:3]] + sweep.models[3:]
    text = said(replace(sweep, models=models))
    assert "the trend is the opposite of that over all" in text
    assert "dialogs better score" not in text


def test_correlate_is_advised_only_where_it_gives_a_correlation():
    def text(count, group):
        sweep = line_up([10, 20, 30][:count], [80, 70, 60][:count])
        return said(replace(sweep, models=[replace(m, group=group) for m in sweep.models]))

    assert "correlate" not in text(2, None)
    assert "Set `correlate: true` on a, b, c." in text(3, None)
    assert "r = -1.00" in text(3, "pretrained")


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
    assert "higher with MSP than with MLP in 1 of 1 comparison. The largest gap is 15.0" in text
    assert "MLP" not in said(outcome(controls))


def test_each_task_has_its_own_bound_on_a_gap_that_is_not_clear():
    scores = {"p": [70, 72, 74], "q": [60, 70, 80]}
    cells = [cell(own, task=task, method=m) for task, own in scores.items() for m in ("mlp", "msp")]
    sweep = outcome(cells)
    p, q = (f"{pair.gap.high:.1f} points" for pair in Analysis(sweep).differences)
    assert p != q
    assert f"A gap of up to {p} on p or {q} on q could have been missed." in said(sweep)
    assert "higher with" not in said(sweep)


@pytest.mark.parametrize(
    ("gap", "words"),
    [
        (
            Gap(-4.5, -10.1, 1.1),
            "b leads a by 4.5 points (95% interval -1.1 to +10.1), which may be chance",
        ),
        (Gap(14, 1e-9, 28.3), "a beats b by 14.0 points (95% interval just above 0 to +28.3)"),
        (Gap(-14, -28, -0.03), "b beats a by 14.0 points (95% interval +0.03 to +28.0)"),
    ],
)
def test_a_lead_names_its_leader_and_rounds_no_bound_to_zero(gap, words):
    assert wording.lead("ab", gap) == words


def test_a_finding_on_layers_names_the_higher_one_first():
    cells = [cell([20] * 3, representation="layer-2"), cell([90] * 3, representation="layer-4")]
    text = said(outcome(cells))
    assert "higher with the deepest layer than with an earlier layer" in text
    assert "m, mlp on layer-4 over mlp on layer-2." in text


def test_gaps_of_opposite_sign_do_not_cancel():
    scores = {"states": (60, 80), "embeddings": (70, 50)}
    cells = [
        cell([score] * 3, method=method, representation=kind)
        for kind, both in scores.items()
        for method, score in zip(("mlp", "msp"), both, strict=True)
    ]
    assert "higher with MSP than with MLP in 1 of 2 comparisons, and lower in 1." in said(
        outcome(cells)
    )


def test_one_seed_gives_no_verdict():
    assert "difference between MSP and MLP cannot be judged" in said(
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
    assert "On trec, m beats glove by 25.0 points" in text
    assert "higher with combined than with GloVe" in text


def test_one_model_with_and_without_dialog_training_is_two_rivals():
    def sweep(training, embeddings, states):
        both = {"embeddings": embeddings, "states": states}
        cells = [cell([n] * 3, representation=k, dialog_training=training) for k, n in both.items()]
        return outcome(cells, name=training)

    sweeps = [sweep("ordered", 40, 90), sweep("none", 65, 50)]
    assert "m (fine-tuned) beats m by 25.0 points" in " ".join(findings(Analysis(*sweeps)))
    rows = frames.comparisons(Analysis(*sweeps)).query("differs_in != 'representation'")
    assert set(zip(rows.a, rows.b, strict=True)) == {("ordered", "none")}
    assert sorted(rows.difference.round()) == [-25, 25, 40]
