"""Fed the papers' figures, the summarizer must come to the papers' statistics."""

import math
from dataclasses import replace

import pytest
from records import cell, data, fit, model, outcome

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.report.tables.sheets import against_papers, fits
from sweeper.report.text.caveats import caveats, stamp
from sweeper.stats import published

TASKS = ["trec", "dnli", "multiwoz", "sgd", "snips", "wnli", "scenariosa", "topic", "average"]
TABLE_6 = {
    "scratch": [-0.72, -0.61, -0.65, -0.43, -0.82, -0.24, -0.99, 0.40, -0.75],
    "pretrained": [-0.76, -0.80, -0.74, -0.81, -0.71, 0.61, -0.93, 0.65, -0.76],
    "all": [-0.55, -0.84, -0.71, -0.87, -0.63, 0.30, -0.73, -0.64, -0.92],
}
# Where Table 6 does not follow from the paper's own Tables 4 and 5.
RECOMPUTED = {
    ("scratch", "wnli"): 0.35,
    ("all", "wnli"): 0.55,
    ("scratch", "average"): -0.76,
    ("all", "average"): -0.80,
}


@pytest.fixture(scope="module")
def saleh():
    models = [
        model(name, figure.value, training, group="scratch" if "small" in name else "pretrained")
        for (name, training), figure in published.perplexities().items()
        if figure.source.startswith("Saleh")
    ]
    cells = [
        cell([figure.value], **at._asdict())
        for at, figure in published.accuracies().items()
        if figure.source.startswith("Saleh") and at.representation == "states"
    ]
    rows = frames.correlations(Analysis(outcome(cells, models=models)))
    return rows.query("measure == 'perplexity'").set_index(["group", "task"])


@pytest.mark.parametrize("group", TABLE_6)
def test_salehs_tables_4_and_5_give_table_6(saleh, group):
    for task, printed in zip(TASKS, TABLE_6[group], strict=True):
        row = saleh.loc[group, task]
        exact = group == "pretrained" or (group, task) in RECOMPUTED
        expected = RECOMPUTED.get((group, task), printed)
        assert row.pearson_r == pytest.approx(expected, abs=0.005 if exact else 0.015), task
        assert row.n == (12 if group == "all" else 6)


def test_only_topic_changes_sign_when_salehs_groups_are_pooled(saleh):
    assert list(saleh[saleh.note.str.contains("pooled sign")].index) == [("all", "topic")]


def test_welch_agrees_with_60_of_the_63_marks_in_lis_table_1():
    table = {at: f for at, f in published.accuracies().items() if f.source == "Li et al., Table 1"}
    steps = [step / math.sqrt(2.5) for step in (-2, -1, 0, 1, 2)]  # mean 0, deviation 1
    cells = [cell([f.value + f.sd * x for x in steps], **at._asdict()) for at, f in table.items()]

    agreed = {}
    for row in frames.summary(Analysis(outcome(cells))).itertuples(index=False):
        agrees = row.starred == table[row[:6]].starred
        pair = row.model, row.task, row.method
        agreed[pair] = agreed.get(pair, True) and agrees
    assert (sum(agreed.values()), len(agreed)) == (60, 63)


def replication(**changes):
    ours = model("blenderbot-small", 12.0, as_published=True)
    return outcome([cell(model="blenderbot-small")], **{"models": [ours]} | changes)


def texts(sheet):
    return [field.text for section in sheet.sections for row in section.rows for field in row]


def test_the_published_figure_stands_beside_ours():
    analysis = Analysis(replication())
    assert texts(against_papers(analysis))[1:] == ["ours", "72.0", "", "Li et al., Table 1", "92.1"]
    assert "10.4 (Li et al., Table 8)" in texts(fits(analysis))


DEPARTURES = [{"synthetic": True}, {"partial": True}, {"limited": True}, {"built_in": False}]


@pytest.mark.parametrize("departure", DEPARTURES, ids=str)
def test_nothing_published_stands_beside_other_data(departure):
    changes = {"tasks": [data(**departure)], "corpora": [data("dailydialog", **departure)]}
    analysis = Analysis(replication(**changes))
    assert not against_papers(analysis)
    assert "published perplexity" not in fits(analysis).heads


def test_nothing_published_stands_beside_a_swapped_model_or_a_rehearsal():
    swapped = Analysis(replication(models=[model("blenderbot-small", fit=fit(12.0))]))
    assert not against_papers(swapped)
    assert "published perplexity" not in fits(swapped).heads
    assert not against_papers(Analysis(replace(replication(), limit=10**6)))


def test_a_cut_decoder_is_named_and_never_set_beside_the_papers_figure():
    def analysed(**cut):
        at = {"model": "bart", "dialog_training": "none", "method": "msp"}
        cells = [cell(**at, task="trec", **cut), cell(**at, task="snips", representation="layer-1")]
        return Analysis(outcome(cells, models=[model("bart", None, "none", as_published=True)]))

    whole, cut = analysed(), analysed(decoder_layers=2)
    assert against_papers(whole)
    assert not against_papers(cut)
    assert caveats(whole) == []
    assert [stamp(each) for each in (whole, cut)] == ["", "A decoder was cut"]
    assert list(map(str, caveats(cut))) == [
        "A decoder was cut: bart keeps 2 blocks for msp (trec)."
    ]
