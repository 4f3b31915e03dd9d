import re

import pytest
from records import cell, data, full_sweep, line_up, model, outcome, printed

from sweeper.report.analysis import Analysis
from sweeper.report.tables import sheets

TASKS = ["trec", "dnli", "multiwoz", "sgd", "snips", "wnli", "scenariosa-turns", "topic"]


def bold(cells):
    columns = sheets.accuracy(Analysis(outcome(cells))).columns
    return [float(field.text) for column in columns for field in column if field.bold]


def test_the_table_has_means_marks_majority_average_and_perplexity():
    cells = [
        cell([50, 51, 52], representation="embeddings"),
        cell([70, 72, 74]),
        cell([60, 60, 63], task="sgd"),
    ]
    lines = [" ".join(line.split()) for line in printed(outcome(cells)).splitlines()]
    head = lines.index("trec sgd average")
    assert lines[0] == "The labels of trec can be read from m."
    assert lines[head + 2 : head + 6] == [
        "majority 50.0 50.0 50.0",
        "m, ordered perplexity 20.0, 2.000 bits per byte",
        "mlp embeddings 51.0 ±1.0 - -",
        "mlp states 72.0*±2.0 61.0 ±1.7 66.5",
    ]


def test_bold_is_the_finished_row_that_leads_its_model_beyond_the_noise():
    cells = [cell([55] * 3), cell([70] * 3, method="msp")]
    cells += [cell([99] * 3, method="prompt", state="failed")]
    cells += [cell([80] * 3, model="b"), cell([78] * 3, model="b", method="msp")]
    assert bold(cells) == [70]


def test_bold_needs_a_lead_over_a_row_that_differs_in_two_coordinates_too():
    def rows(rival):
        return [
            cell([50] * 3),
            cell([90] * 3, method="msp"),
            cell([rival] * 3, representation="embeddings"),
        ]

    assert (bold(rows(89)), bold(rows(50))) == ([], [90])


def test_models_of_one_row_compete_with_each_other():
    assert bold([cell([55] * 3), cell([70] * 3, model="b")]) == [70]
    assert bold([cell([60] * 3)]) == []


@pytest.mark.parametrize(("width", "parts"), [(50, 2), (80, 1), (100, 1), (140, 1)])
def test_eight_tasks_fit_without_losing_a_figure(width, parts):
    sweep = full_sweep([model()], TASKS, methods=["mlp", "msp-no-sources"], examples=40)
    text = printed(sweep, width)
    assert len(re.findall(r"majority +\d", text)) == parts
    assert "…" not in text
    for own in Analysis(sweep).probes:
        assert f" {own.mean:.1f}" in text
        assert f"±{own.sd:.1f}" in text


def test_unfinished_cells_show_as_such():
    cells = [
        cell((), task="a", state="pending"),
        cell((), task="b", state="failed"),
        cell([70, None], task="c", state="failed"),
    ]
    text = " ".join(printed(outcome(cells)).split())
    assert "0 of 3 cells complete, 1 pending, 2 failed" in text
    assert "mlp states pending failed 70.0† -" in text


@pytest.mark.parametrize("caveat", ["synthetic", "partial", "limited"])
def test_caveats_are_said_where_they_apply(caveat):
    assert caveat not in printed(outcome([cell()]))
    assert caveat in printed(outcome([cell()], tasks=[data(**{caveat: True})]))


def test_headline_correlations_or_the_reason_for_none():
    text = " ".join(printed(line_up([10, 20, 30, 40], [80, 60, 70, 50])).split())
    assert "mlp on states against perplexity trec scratch 4 -0.80 -1.00 to +0.70 0.200" in text
    assert "0.200 -0.80 0.333 1" in text
    assert "(1) Too few independent models for a verdict." in text
    assert "Two models are too few for a correlation." in printed(line_up([10, 20], [80, 60]))


def test_names_are_neither_markup_nor_control_codes():
    sweep = outcome([cell(model="[/bold]\x1b[2J", task="[red]:dog:")], overrides=["x=[/]"])
    text = printed(sweep)
    assert all(name in text for name in ("[/bold]", "[red]:dog:", "x=[/]"))
    assert "\x1b" not in text
