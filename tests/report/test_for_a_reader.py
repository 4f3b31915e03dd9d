"""The report's examples and figures."""

import shutil
import subprocess
from dataclasses import replace
from itertools import product

import pytest
from records import (
    cell,
    data,
    lis_table,
    model,
    outcome,
    replicate,
    trial,
)

from sweeper.report.analysis import Analysis
from sweeper.report.plots import canvas
from sweeper.report.plots.canvas import shortened
from sweeper.report.plots.controls import by_layer
from sweeper.report.report import write_report
from sweeper.report.text.caveats import stamp
from sweeper.space.coordinates import Point
from sweeper.stats.mistakes import mistakes


def test_a_cell_says_which_warnings_are_of_its_dialog_training(tmp_path):
    models = [model(training=[trial(key="x", best_epoch=20)], chosen="x")]
    page = write_report(Analysis(outcome([cell()], models=models)), tmp_path).read_text()
    assert "the last one allowed in dialog training</a>" in page


def test_the_mistakes_are_the_commonest_and_of_several_kinds():
    labels = [*"aaabbc"]
    runs = [
        replicate(0, seed, predictions=lambda said=said: [*said])
        for seed, said in enumerate(["bbbcbz", "bbbcbc", "bbbcac"])
    ]
    [own] = Analysis(outcome([cell(replicates=runs)], tasks=[data(labels=labels)])).probes
    assert mistakes(own, 2) == [(0, "a", "b", 3), (3, "b", "c", 3)]
    assert mistakes(own, 9)[4:] == [(4, "b", "a", 1), (5, "c", "z", 1)]


def test_examples_stay_text_and_can_be_left_out(tmp_path):
    turns = [("a secret", '<img src=x onerror="alert(1)">')] * 100
    sweep = outcome([cell()], tasks=[data(test_turns=lambda: turns)])
    page = write_report(Analysis(sweep), tmp_path).read_text()
    assert "a secret<p dir=auto>&lt;img src=x" in page
    page = write_report(Analysis(sweep), tmp_path, text=False).read_text()
    assert "Test example 75 is <b>a</b>, and was taken for <b>b</b> (3 of 3 wrong)" in page
    assert "secret" not in page


def test_a_limited_corpus_stamps_only_what_shows_perplexity():
    limited = Analysis(outcome([cell()], corpora=[data("dailydialog", limited=True)]))
    assert (stamp(limited), stamp(limited, of_fit=True)) == ("", "Limited corpus")
    assert stamp(Analysis(outcome([cell()], tasks=[data(limited=True)]))) == "Limited data"


@pytest.mark.parametrize("last", [["states"], ["layer-12", "states"]])
def test_the_layer_plot_ends_with_the_last_layer(last):
    cells = [cell(representation=name) for name in ["layer-4", "layer-8", *last]]
    [line] = by_layer(Analysis(outcome(cells, models=[model(layers=12)])))["trec"].values()
    assert [spot.x for spot in line] == [4, 8, 12]


def test_names_that_differ_in_the_middle_are_told_apart():
    long = [f"llama-3.1-8b-instruct-tuned-{x}-on-support-tickets-merged" for x in ("v1", "v2")]
    names = shortened([*long, "short"], 30)
    assert ("v1" in names[long[0]], "v2" in names[long[1]], names["short"]) == (True, True, "short")
    assert max(map(len, names.values())) <= 30
    many = [
        f"{'a' * 20}{x}{'b' * 20}{y}{'c' * 20}{z}{'d' * 20}" for x, y, z in product("01", repeat=3)
    ]
    assert len(set(shortened(many, 19).values())) == 8


def drawn(text):
    with canvas.styled():
        return canvas.tiled(text, "", [canvas.Tile("", lambda axes: None)])


def test_a_figure_draws_chinese_if_a_font_has_it_and_says_what_none_has():
    assert drawn("ab\U00030000").missing == "\U00030000"
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"])):
        pytest.skip("needs a Chinese font")
    assert drawn("问候").missing == ""
    assert drawn("问候").png != drawn("投诉").png  # boxes would look alike


@pytest.mark.slow
def test_a_report_of_1260_cells_is_under_ten_megabytes(tmp_path):
    grid = [Point(*point) for point in product((5e-5, 1e-4, 2e-4, 3e-4, 5e-4), range(5))]
    classes = [f"ReserveRestaurant{n}" for n in range(30)]
    sweep = lis_table(30, grid=grid, epochs=60, classes=classes)
    assert len(sweep.cells) == 1260
    assert write_report(Analysis(replace(sweep, name="large")), tmp_path).stat().st_size < 10e6
