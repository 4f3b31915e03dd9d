"""Statistics against figures worked out by hand."""

import math
from dataclasses import replace

import pytest
from records import cell, data, fit, line_up, model, outcome, printed, replicate

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames, sheets
from sweeper.stats.significance import holm

ESTIMATES = ["pearson_r", "pearson_p", "pearson_low", "pearson_high", "spearman_r", "spearman_p"]


def pair(embeddings, states, **changes):
    return [cell(embeddings, representation="embeddings", **changes), cell(states, **changes)]


def correlation(*outcomes, task="trec", group="all", measure="perplexity"):
    rows = frames.correlations(Analysis(*outcomes))
    (row,) = rows[(rows.task == task) & (rows.group == group) & (rows.measure == measure)].iloc
    return row


def test_a_cell_is_the_mean_and_sample_deviation_of_its_scored_replicates():
    (row,) = frames.summary(Analysis(outcome([cell([70, 74, None, 78], state="failed")]))).iloc
    assert (row.n, row["mean"], row.sd, row.state) == (3, 74, 4, "failed")


def test_a_diverged_replicate_is_in_no_mean_even_if_it_carries_a_figure():
    sweep = outcome([cell(replicates=[replicate(70), replicate(10, 2, diverged=True)])])
    assert frames.summary(Analysis(sweep))["mean"].item() == 70
    assert frames.results(Analysis(sweep)).test_accuracy.mean() == 70


def test_welch_stars_the_higher_cell():
    # Variances 2 and 0 with n = 2 give t = 20 on one degree of freedom: a Cauchy tail.
    rows = frames.summary(Analysis(outcome(pair([50, 50], [69, 71]))))
    assert list(rows.welch_p) == pytest.approx([1 - 2 * math.atan(20) / math.pi] * 2)
    assert list(rows[rows.starred].representation) == ["states"]


@pytest.mark.parametrize(
    "cells",
    [pair([50], [70]), pair([50.1] * 3, [70.1] * 3), pair([50, 51], [70, 71], state="pending")],
    ids=["one replicate", "no variance", "unfinished"],
)
def test_no_test_is_made_where_none_is_possible(cells):
    rows = frames.summary(Analysis(outcome(cells)))
    assert rows.welch_p.isna().all()
    assert not rows.starred.any()


def test_holm_steps_down_and_stays_monotone():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]


def test_holms_family_is_the_pairs_and_not_the_cells():
    cells = pair([50, 50], [69, 71]) + pair([50, 50], [50, 52], task="sgd")
    row = frames.summary(Analysis(outcome(cells))).query("task == 'trec'").iloc[0]
    assert row.holm_p == pytest.approx(2 * row.welch_p)


def test_pearson_and_spearman_on_four_points():
    row = correlation(line_up([10, 20, 30, 40], [80, 60, 70, 50]))
    assert (row.n, row.pearson_r, row.spearman_r) == pytest.approx((4, -0.8, -0.8))
    assert row.pearson_p == pytest.approx(0.2)  # with four points, r is uniform under the null
    assert row.spearman_p == pytest.approx(8 / 24)
    fisher = [math.tanh(math.atanh(-0.8) + z) for z in (-1.959964, 1.959964)]
    assert [row.pearson_low, row.pearson_high] == pytest.approx(fisher)


def test_the_layer_that_validation_chooses_stands_for_a_model_of_any_depth():
    def layer(name, number, validated, tested):
        runs = [replicate(tested, val_accuracy=validated)]
        return cell(model=name, representation=f"layer-{number}", replicates=runs)

    chosen = {"a": 80, "b": 60, "c": 70, "d": 50}
    cells = [layer(name, 0, 10, 90) for name in chosen]
    cells += [layer(name, n, 20, score) for n, (name, score) in enumerate(chosen.items(), 1)]
    models = [model(name, 10 * n) for n, name in enumerate(chosen, 1)]
    row = Analysis(outcome(cells, models=models)).main_correlation
    assert (row.setting.representation, row.pearson_r) == ("best", pytest.approx(-0.8))
    assert [point.score for point in row.points] == list(chosen.values())


def test_a_sampled_permutation_p_is_never_zero():
    row = correlation(line_up(range(10, 22), range(90, 78, -1)))
    assert row.spearman_p == pytest.approx(1e-4)


def test_three_points_have_no_interval_and_no_small_permutation_p():
    row = correlation(line_up([10, 20, 30], [80, 70, 60]))
    assert (row.pearson_r, row.spearman_p) == pytest.approx((-1, 1 / 3))
    assert math.isnan(row.pearson_low)


@pytest.mark.parametrize(
    ("perplexities", "accuracies", "n", "note"),
    [
        ([10, 20], [80, 70], 2, "fewer than three models"),
        ([10, 20, math.inf], [80, 70, 60], 2, "fewer than three models"),
        ([10, 20, 30], [70, 70, 70], 3, "no variance in accuracy"),
        ([10, 10, 10], [80, 70, 60], 3, "no variance in perplexity"),
    ],
)
def test_a_note_stands_where_no_number_can(perplexities, accuracies, n, note):
    row = correlation(line_up(perplexities, accuracies))
    assert (row.n, row.note) == (n, note)
    assert row[ESTIMATES].isna().all()


def test_a_model_without_a_group_or_a_fit_is_no_point():
    models = [model("a", 10), model("b", 20), model("c", 30, group=None), model("d", None)]
    assert correlation(line_up([], [80, 70, 60, 50], models=models)).n == 2


def test_model_seeds_are_averaged_into_one_point():
    seeds = {"a": [(8, 90), (12, 70)], "b": [(19, 72), (21, 68)], "c": [(30, 60)]}
    models, cells = [], []
    for name, own in seeds.items():
        models += [
            model(name, perplexity, model_seed=seed) for seed, (perplexity, _) in enumerate(own)
        ]
        runs = [replicate(accuracy, model_seed=seed) for seed, (_, accuracy) in enumerate(own)]
        cells.append(cell(model=name, replicates=runs))
    sweep = outcome(cells, models=models)
    row = correlation(sweep)
    assert (row.n, row.independent, row.pearson_r) == pytest.approx((3, 3, -1))
    assert list(frames.results(Analysis(sweep)).perplexity) == [8, 12, 19, 21, 30]

    alias = [replace(own, name="alias") for own in models[:2]]
    cells.append(cell(model="alias", replicates=cells[0].replicates))
    assert correlation(outcome(cells, models=[*models[:1], *models[2:], *alias])).n == 3


def test_twins_are_two_points_that_lend_each_other_no_certainty():
    single = line_up([10, 20, 30, 40], [80, 60, 70, 50])
    models = [model(own.name, own.fit.perplexity, "shuffled") for own in single.models]
    cells = [
        replace(own, coordinates=own.coordinates._replace(dialog_training="shuffled"))
        for own in single.cells
    ]
    row = correlation(outcome([*single.cells, *cells], models=[*single.models, *models]))
    assert (row.n, row.independent) == (8, 4)
    assert list(row[ESTIMATES]) == pytest.approx(list(correlation(single)[ESTIMATES]))
    assert "too few independent models" in row.note


def test_one_model_under_several_names_and_trainings_counts_once():
    sweep = line_up([10, 20, 30, 40, 50], [80, 75, 71, 65, 60])
    row = correlation(replace(sweep, models=[replace(m, source="same") for m in sweep.models]))
    assert (row.n, row.independent) == (5, 1)
    assert row[["pearson_p", "pearson_low", "spearman_p"]].isna().all()


def test_the_average_takes_only_models_that_have_every_task():
    trec = line_up([10, 20, 30, 40], [80, 60, 70, 0])
    sgd = line_up([10, 20, 30], [60, 60, 30], task="sgd")
    row = correlation(outcome([*trec.cells, *sgd.cells], models=trec.models), task="average")
    assert (row.n, row.tasks, row.pearson_r) == pytest.approx((3, 2, -1))


def test_corpora_and_perturbations_are_never_mixed():
    plain = line_up([10, 20, 30], [80, 70, 60])
    shuffled = [cell([50], model=name, perturbation="shuffled-words") for name in "ab"]
    models = [*plain.models, model("z", fit=fit(5, corpus="chats"))]
    corpora = [data("dailydialog"), data("chats")]
    sweep = outcome([*plain.cells, *shuffled, cell(model="z")], models=models, corpora=corpora)
    rows = frames.correlations(Analysis(sweep)).query(
        "group == 'all' and task == 'trec' and leading"
    )
    assert rows.set_index(["corpus", "perturbation"]).n.to_dict() == {
        ("dailydialog", "none"): 3,
        ("dailydialog", "shuffled-words"): 2,
        ("chats", "none"): 1,
    }


def test_bits_per_byte_lead_where_tokenizers_differ():
    same = line_up([10, 20, 30], [80, 70, 65])
    mixed = replace(same, models=[*same.models[:2], model("c", fit=fit(30, tokenizer="bytes"))])
    assert correlation(same).leading
    assert correlation(mixed, measure="bits_per_byte").leading
    assert not correlation(mixed).leading
    assert "tokenizers differ" in correlation(mixed).note


def test_each_pooling_has_its_own_row_of_p_values():
    tied = [cell([70, 72, 74], representation=f"{kind}:last") for kind in ("embeddings", "states")]
    sweep = outcome([*pair([50, 51, 52], [80, 81, 82]), *tied])
    [section] = sheets.significance(Analysis(sweep)).sections
    shown = {probe.text: p.text for _, probe, p in section.rows}
    assert shown == {"mlp": "<0.001", "mlp, pooled as :last": "1.000"}


def test_the_terminal_names_the_tasks_of_correlations_under_different_metrics():
    falling = line_up([10, 20, 30], [80, 70, 60], task="p")
    rising = line_up([10, 20, 30], [60, 70, 80], task="q")
    tasks = [data("p"), data("q", metric="mcc")]
    text = printed(replace(falling, cells=falling.cells + rising.cells, tasks=tasks))
    assert "p scratch 3 -1.00" in " ".join(text.split())
    assert "q scratch 3 +1.00" in " ".join(text.split())
