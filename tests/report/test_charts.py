"""Heat maps and curves of searches that the product has really run, and confusion matrices."""

from statistics import fmean

import pytest
from command import mlflow_runs, track
from inline import collect, finish, plan_of
from optuna.trial import TrialState
from records import cell, data, outcome, replicate
from spaces import space

from sweeper.report.analysis import Analysis
from sweeper.report.plots import canvas
from sweeper.report.plots.charts import MOST_LABELS, confusion_map, probe_training
from sweeper.report.report import write_report
from sweeper.run.bundles import bundled
from trainables import worker

HALVING = {
    "search": {"learning_rate": [1e-5, 1e-3, 1e-2], "dropout": 0.1, "prune": "halving", "seeds": 2},
    "probe": {"max_epochs": 6, "patience": 6},
}


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    """The plans share a store, and so their dialog model."""
    folder = tmp_path_factory.mktemp("searches")
    return lambda **changes: plan_of(space(folder, **changes), folder / "out")


@pytest.fixture(scope="module")
def halved(planned):
    return finish(planned(**HALVING))


def probed(plan):
    (only,) = Analysis(collect(plan)).probes
    return only


def texts(grid):
    return [[square.text for square in row] for row in grid.squares]


def test_a_heat_map_averages_seeds_frames_the_winner_and_marks_what_was_pruned(halved):
    own = probed(halved)
    grid = probe_training(own).search
    assert (grid.rows, grid.columns) == (["1e-05", "0.001", "0.01"], ["0.1"])
    trials = halved.cells[0].study.optuna.trials
    assert [trial.state for trial in trials].count(TrialState.PRUNED) == 2
    for rate, trial, (square,) in zip((1e-5, 1e-3, 1e-2), trials, grid.squares, strict=True):
        runs = [run for run in own.outcome.search if run.point.learning_rate == rate]
        pruned = trial.state == TrialState.PRUNED
        assert [len(run.curve) for run in runs] == [2 if pruned else 6] * 2
        assert square.text == f"{fmean(run.val_accuracy for run in runs):.1f}"
        assert (square.note, square.marked) == (("pruned", False) if pruned else ("", True))


def test_the_page_and_the_figure_say_pruned(halved, tmp_path, monkeypatch):
    drawn, render = [], canvas.render
    monkeypatch.setattr(canvas, "render", lambda figure: drawn.append(figure) or render(figure))
    report = write_report(Analysis(collect(halved)), tmp_path)
    assert report.read_text().count("<small>pruned</small>") == 2
    (axes,) = next(f.axes for f in drawn if "over the search" in f.texts[0].get_text())
    assert sum(text.get_text().endswith("pruned") for text in axes.texts) == 2


def test_a_point_is_paused_until_its_rung_is_complete_and_mlflow_follows(planned, tmp_path):
    def searches():
        track(collect(plan), tmp_path / "small")
        _, runs = mlflow_runs(tmp_path, "small")
        return sorted(
            (
                run.data.tags["pruned"],
                run.info.status,
                run.info.run_name.partition("dropout 0.3")[2].partition(" / ")[0],
            )
            for run in runs
            if run.data.tags["role"] == "search" and "superseded" not in run.data.tags
        )

    finish(planned())  # the dialog model and its features
    plan = planned(**HALVING | {"search": HALVING["search"] | {"dropout": 0.3, "seeds": 1}})
    [jobs] = bundled((job, 1) for job, _ in plan.wanted())
    worker.run(worker.Bundle(tuple(jobs[:2]), plan.results.store.uri))
    plan.results.ran(jobs[:2], "")
    assert [row[0].note for row in probe_training(probed(plan)).search.squares] == ["paused"] * 2
    assert searches() == [("false", "FINISHED", " (paused at epoch 2)")] * 2
    finish(plan)
    pruned = ("true", "KILLED", " (pruned at epoch 2)")
    assert searches() == [("false", "FINISHED", ""), pruned, pruned]


def test_a_diverged_point_has_no_figure(planned):
    plan = finish(planned(search={"learning_rate": [1e-2, 1e30], "dropout": 0.1}))
    assert texts(probe_training(probed(plan)).search)[1] == ["div."]


def test_sampled_points_are_listed_rather_than_spread_over_a_sparse_grid(planned):
    ranges = {"learning_rate": {"low": 1e-4, "high": 1e-2}, "dropout": {"low": 0.0, "high": 0.5}}
    own = probed(finish(planned(search=ranges | {"sampler": "tpe", "trials": 11})))
    runs = sorted(own.outcome.search, key=lambda run: run.point)
    assert len(runs) == 11
    assert texts(probe_training(own).search) == [[f"{run.val_accuracy:.1f}"] for run in runs]


def test_the_curves_are_the_replicates_own(halved):
    own = probed(halved)
    accuracy, loss = probe_training(own).charts
    assert [line.best_epoch for line in accuracy.lines] == [run.best_epoch for run in own.scored]
    first = own.scored[0].curve
    assert [(line.dashed, line.points[-1]) for line in loss.lines] == [
        (True, (6, first[-1]["train_loss"])),
        (False, (6, first[-1]["val_loss"])),
    ]


def test_the_confusion_matrix_is_of_the_best_cell_on_validation_data():
    labels = ["x", "x", "x", "y"]
    guesses = replicate(50, val_accuracy=90, predictions=lambda: ["x", "x", "y", "x"])
    lucky = replicate(100, labels=labels, val_accuracy=80)
    cells = [cell(replicates=[guesses]), cell(replicates=[lucky], method="linear")]
    grid = confusion_map(Analysis(outcome(cells, tasks=[data(labels=labels)])).confusions["trec"])
    assert (grid.rows, texts(grid)) == (["x", "y"], [["67", "33"], ["100", ""]])


def test_rare_labels_are_pooled_so_that_rows_still_sum_to_100():
    counts = {(f"label {i}", f"label {i}"): 75 - i for i in range(40)}
    grid = confusion_map(counts | {("label 0", "label 39"): 25})
    assert (len(grid.rows), grid.columns[-1]) == (MOST_LABELS, "(others)")
    assert (texts(grid)[0][0], texts(grid)[0][-1]) == ("75", "25")
