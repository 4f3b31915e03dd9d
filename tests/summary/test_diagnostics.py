import math

from summary.records import cell, data, outcome, replicate, trial

from sweeper.config.coordinates import Point
from sweeper.summary.analysis import analyse
from sweeper.summary.stats.diagnostics import MOST_LABELS, confusion_map, probe_training
from sweeper.summary.study import merge


def training(**changes):
    (only,) = merge([outcome([cell(**changes)])]).probes
    return probe_training(only)


def texts(grid):
    return [[square.text for square in row] for row in grid.squares]


def test_a_heat_map_averages_seeds_at_the_longest_budget_and_frames_the_winner():
    slow, fast, wild = Point(1e-4, 0.1), Point(1e-3, 0.1), Point(1e-3, 0.5)
    search = [
        *(trial(fast, 70), trial(fast, 80, seed=1), trial(fast, 10, max_epochs=2)),
        trial(slow, 60),
        *(trial(wild, 99), trial(wild, None, seed=1, diverged=True)),
    ]
    grid = training(search=search, winner=fast).search
    assert (grid.rows, grid.columns) == (["0.0001", "0.001"], ["0.1", "0.5"])
    assert texts(grid) == [["60.0", ""], ["75.0", "div."]]
    assert [(s.text, s.shade) for row in grid.squares for s in row if s.marked] == [("75.0", 1)]


def test_sampled_points_are_listed_rather_than_spread_over_a_sparse_grid():
    grid = training(search=[trial(Point(1e-4 * i, i / 40), 50 + i) for i in range(1, 21)]).search
    assert texts(grid) == [[f"{50 + i}.0"] for i in range(1, 21)]


def test_a_curve_stops_where_its_loss_stops_being_a_number():
    run = replicate(None, curve=[{"train_loss": x} for x in (2.0, 9.0, math.nan)])
    (chart,) = training(replicates=[run]).charts
    assert [line.points for line in chart.lines] == [[(1, 2.0), (2, 9.0)]]


def test_the_confusion_matrix_is_of_the_best_cell_on_validation_data():
    labels = ["x", "x", "x", "y"]
    guesses = replicate(50, val_accuracy=90, predictions=lambda: ["x", "x", "y", "x"])
    lucky = replicate(100, labels=labels, val_accuracy=80)
    cells = [cell(replicates=[guesses]), cell(replicates=[lucky], method="linear")]
    grid = confusion_map(analyse([outcome(cells, tasks=[data(labels=labels)])]).confusions["trec"])
    assert (grid.rows, texts(grid)) == (["x", "y"], [["67", "33"], ["100", ""]])


def test_rare_labels_are_pooled_so_that_rows_still_sum_to_100():
    counts = {(f"label {i}", f"label {i}"): 75 - i for i in range(40)}
    grid = confusion_map(counts | {("label 0", "label 39"): 25})
    assert (len(grid.rows), grid.columns[-1]) == (MOST_LABELS, "(others)")
    assert (texts(grid)[0][0], texts(grid)[0][-1]) == ("75", "25")
