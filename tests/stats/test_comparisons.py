"""Which cells are compared, and their intervals against figures worked out by hand."""

import math
from dataclasses import replace

import pytest
from records import LABELS, cell, data, findings, full_sweep, model, outcome, replicate
from scipy import stats

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames, sheets
from sweeper.report.text.wording import contrast_name, pair_name
from sweeper.results.dialogs import inferred_dialogs
from sweeper.stats.differences import average
from sweeper.stats.significance import holm


def pair(embeddings, states, **changes):
    return [cell(embeddings, representation="embeddings", **changes), cell(states, **changes)]


def only(cells, **changes):
    (row,) = frames.comparisons(Analysis(outcome(cells, **changes))).itertuples()
    return row


def compared(cells, **changes):
    rows = frames.comparisons(Analysis(outcome(cells, **changes)))
    return [(row.differs_in, row.a, row.b, row.difference) for row in rows.itertuples()]


def t(freedom):
    return stats.t.isf(0.025, freedom)


def test_a_row_names_both_cells():
    rows = frames.comparisons(Analysis(outcome(pair([70] * 2, [60] * 2))))
    assert ",".join(rows.columns) == (
        "differs_in,a,b,model,dialog_training,task,method,representation,perturbation,"
        "metric,difference,low,high,p,holm_p,b_method,b_representation"
    )
    assert ",".join(map(str, rows.iloc[0][:11])) == (
        "representation,embeddings,states,m,ordered,trec,mlp,,none,accuracy,10.0"
    )


def test_both_cells_are_scored_on_the_same_examples():
    # They disagree on 10 examples of 100, all one way. Unpaired, the margin would be 13 points.
    row = only(pair([70] * 2, [60] * 2))
    error = math.sqrt((10 * 0.9**2 + 90 * 0.1**2) / 0.99 + 1)
    assert (row.low, row.high) == pytest.approx((10 - t(99) * error, 10 + t(99) * error))
    assert row.p == pytest.approx(2 * stats.t.sf(10 / error, 99))


def test_ten_turns_of_one_dialog_are_one_piece_of_evidence():
    task = data(test_dialogs=lambda: [n // 10 for n in range(100)])
    row = only(pair([70] * 2, [60] * 2), tasks=[task])
    assert row.high - 10 == pytest.approx(t(9) * math.sqrt((9**2 + 9 * 1**2) / 0.9 + 1))


def test_the_seeds_add_their_own_margin():
    row = only(pair([68, 70, 72], [70] * 3))
    # On four examples, a third or two thirds of the seeds differ from the other cell.
    dialogs = t(99) ** 2 * (4 / 9 / 0.99 + 1)
    assert row.high == pytest.approx(math.sqrt(dialogs + t(2) ** 2 * 4 / 3))


def test_one_collapsed_seed_is_no_win_for_the_other_method():
    labels = LABELS * 2
    mlp = cell([85, 85, 86, 86, 87], labels)
    msp = cell([83.5, 87, 87.5, 64.5, 88], labels, method="msp")
    tasks = [data(labels=labels)]
    row = only([mlp, msp], tasks=tasks)
    assert row.difference == -3.7
    assert row.low < -10 < 5 < row.high
    analysis = Analysis(outcome([mlp, msp], tasks=tasks))
    for sheet in (sheets.accuracy(analysis), sheets.differences(analysis)):
        assert not any(field.bold for part in sheet.sections for r in part.rows for field in r)
    assert "higher with" not in " ".join(findings(analysis))


def trainings(means, **changes):
    runs = [replicate(a, seed, model_seed=m) for m, a in enumerate(means) for seed in range(5)]
    return cell(replicates=runs, **changes)


def test_model_seeds_are_the_runs_and_cancel_between_cells_that_share_them():
    models = [model(name, model_seed=seed) for name in "mn" for seed in range(3)]
    first = trainings([60, 75, 90], representation="embeddings")
    assert only([first, trainings([45, 60, 75])], models=models).low > 0
    other = trainings([45, 60, 75], model="n", representation="embeddings")
    assert only([first, other], models=models).low < 15 - t(2) * math.sqrt(2 * 15**2 / 3)


@pytest.mark.parametrize(
    ("accuracies", "dialogs"), [([90], None), ([90, 91], lambda: [0] * 100)], ids=["seed", "dialog"]
)
def test_a_single_seed_or_dialog_gives_a_difference_and_no_interval(accuracies, dialogs):
    row = only(pair(accuracies, [50, 50]), tasks=[data(test_dialogs=dialogs)])
    assert row.difference >= 40
    assert all(map(math.isnan, (row.low, row.high, row.p, row.holm_p)))


def test_the_file_and_the_report_are_one_family():
    models = [model(name, perplexity) for name, perplexity in zip("abc", (5, 30, 60), strict=True)]
    sweep = full_sweep(models, ["trec", "sgd"], methods=["mlp", "msp"])
    rows = frames.comparisons(Analysis(sweep))
    assert list(rows.holm_p) == pytest.approx(holm(rows.p))
    excludes_zero = (rows.low > 0) | (rows.high < 0)
    assert list(excludes_zero) == list(rows.holm_p < 0.05)
    assert 0 < excludes_zero.sum() < (rows.p < 0.05).sum()
    shown = [pair.gap for pair in Analysis(sweep).differences]
    assert sorted((g.low, g.high) for g in shown) == sorted(zip(rows.low, rows.high, strict=True))


def test_an_average_claims_no_more_than_its_tasks():
    cells = [c for task in "wxyz" for c in pair([73] * 3, [70] * 3, task=task)]
    [[row]] = Analysis(outcome(cells)).contrasts.values()
    assert (len(row), average(row).size, average(row).low) == (4, 3, row[0].gap.low)
    assert not average(row).clear


def test_the_papers_comparisons_find_their_cells():
    glove = {"dialog_training": "none", "representation": "embeddings"}
    cells = [
        *pair([60], [62]),
        cell([65], method="msp"),
        cell([58], dialog_training="shuffled"),
        cell([70], representation="combined"),
        cell([70], representation="combined", model="large"),
        cell([65], model="glove-mini", **glove),
        cell([76], model="glove", **glove),
    ]
    models = [model(), model(dialog_training="shuffled"), model("large", group="pretrained")]
    rows = Analysis(outcome(cells, models=models)).differences
    named = (row for row in rows if row.contrast.values)
    assert {(contrast_name(r.contrast), pair_name(r)): r.gap.size for r in named} == {
        ("embeddings minus states", "m, ordered: mlp"): -2,
        ("MSP minus MLP", "m, ordered: states"): 3,
        ("ordered minus shuffled", "m: mlp, states"): 4,
        ("combined minus GloVe", "m, ordered: mlp, against glove-mini"): 5,
        ("combined minus GloVe", "large, ordered: mlp, against glove"): -6,
    }


def test_models_methods_layers_and_controls_are_compared_once_each():
    cells = [
        cell([50], model="base", dialog_training="none"),
        cell([70]),
        cell([71], method="msp"),
        cell([60], method="linear"),
        cell([64], representation="layer-2"),
        cell([40], perturbation="shuffled-words"),
        cell([99], method="prompt", state="failed"),
    ]
    assert compared(cells) == [
        ("method", "mlp", "linear", 10),
        ("method", "msp", "linear", 11),
        ("method", "msp", "mlp", 1),
        ("model", "m", "base", 20),
        ("perturbation", "none", "shuffled-words", 30),
        ("representation", "layer-2", "states", -6),
    ]


def test_without_states_the_deepest_layer_is_the_last():
    cells = [cell([50 + n], representation=f"layer-{n}") for n in (10, 9)]
    assert compared(cells) == [("representation", "layer-9", "layer-10", -1)]


def test_a_snapshot_meets_its_own_model_only():
    models = [model(), model("m@1", snapshot=("m", 1)), model("n")]
    found = compared([cell(model=own.name) for own in models], models=models)
    assert [row[1:3] for row in found] == [("m", "n"), ("m@1", "m")]


def test_many_models_meet_the_first_only():
    assert len(compared([cell(model=f"m{n}") for n in range(8)])) == 28
    found = compared([cell(model=f"m{n}") for n in range(9)])
    assert [row[1:3] for row in found] == [("m0", f"m{n}") for n in range(1, 9)]


def test_predictions_are_read_once_however_often_the_table_is_written():
    reads = []
    first, second = pair([70], [60])
    run = replace(first.replicates[0], predictions=lambda: reads.append(1) or LABELS)
    sweep = outcome([replace(first, replicates=[run]), second])
    assert frames.comparisons(Analysis(sweep)).equals(frames.comparisons(Analysis(sweep)))
    assert reads == [1]


def test_predictions_that_do_not_fit_the_test_set_are_refused():
    sweep = outcome(pair([70], [60]), tasks=[data(labels=LABELS[:40])])
    with pytest.raises(ValueError, match="100 stored predictions for 40 test examples"):
        frames.comparisons(Analysis(sweep))


@pytest.mark.parametrize(
    ("examples", "dialogs"),
    [
        (["a", "x", "ab", "abc", "xy"], [0, 1, 0, 0, 1]),
        (["ab", "abcde", "xbc"], [0, 0, 1]),
        (["abc", "bcd", "cde", "xyz"], [0, 0, 0, 1]),
        (["ab", "bc", "cd", "xy"], [0, 0, 0, 1]),
        (["pa", "pb", "qa"], [0, 0, 1]),
        (["h" + turn for turn in "abcdefgijklm"], list(range(12))),
    ],
    ids=[
        "every turn",
        "a sample",
        "a window",
        "a window of one turn",
        "one premise",
        "a stock greeting",
    ],
)
def test_dialogs_are_recognized_by_their_turns(examples, dialogs):
    assert inferred_dialogs(examples) == dialogs  # a letter is a turn
