"""MLflow's defaults lead to the report's answer, and never to a choice on test data."""

import records
from command import mlflow_runs, track

from sweeper.report.analysis import Analysis
from sweeper.tracking.best import best_runs
from sweeper.tracking.runs import runs_of
from sweeper.tracking.views import PREFIX, route
from sweeper.tracking.writer import NOTE

# The validation score, the validation loss and the test score each favour another layer.
LAYERS = {"layer-10": (80, 0.5, 60), "layer-2": (70, 0.4, 65), "states": (60, 0.6, 90)}


def probed(layers=LAYERS, **changes):
    cells = []
    for name in layers:
        validation, loss, test = LAYERS[name]
        run = records.replicate(test, val_accuracy=validation, val_loss=loss, **changes)
        cells.append(records.cell(representation=name, replicates=[run], seeded=False))
    return records.outcome(cells, models=[records.model(layers=12)])


def ranked(outcome):
    cells = (run for run in runs_of(outcome) if run.role == "cell")
    return [run.params["Layer"] for run in sorted(cells, key=lambda run: run.metrics["Rank"])]


def test_cells_are_ranked_as_the_best_probe_is_chosen():
    assert ranked(probed()) == ["10", "02", "12"]
    regressions = probed(penalty=1.0)
    assert ranked(regressions) == ["02", "10", "12"]
    [best] = best_runs(Analysis(regressions))
    assert best.name == "best: layer-2 / m / ordered / trec / mlp = 65.0"
    assert best.metrics["low"] < best.metrics["mean"] == 65 < best.metrics["high"]
    curve = [(layer, figures["val_accuracy_by_layer"]) for layer, figures in best.curve]
    assert curve == [(2, 70), (10, 80), (12, 60)]


def test_a_name_begins_with_what_tells_it_from_its_siblings():
    cells = [records.cell([70, 72], task=task) for task in ("trec", "snips")]
    names = [run.name.partition(" / ")[0] for run in runs_of(records.outcome(cells))]
    assert names == ["trec", "seed 1", "seed 2", "snips", "seed 1", "seed 2", "summary"]


def test_the_best_probe_stays_on_top_with_the_users_note_and_view(tmp_path):
    track(probed(["layer-2"]), tmp_path / "x")
    client, [first, *_] = mlflow_runs(tmp_path, "x")
    client.set_tag(first.info.run_id, NOTE, "for the paper")
    client.set_experiment_tag(first.info.experiment_id, PREFIX + "mine", "my view")

    track(probed(), tmp_path / "x")
    client, [best, *others] = mlflow_runs(tmp_path, "x")
    assert [run.data.params["Layer"] for run in (first, best)] == ["02", "10"]
    assert best.data.tags[NOTE] == "for the paper"
    assert [each.dataset.name for each in best.inputs.dataset_inputs] == ["trec"]
    cell = next(run.data for run in others if run.data.tags["role"] == "cell")
    assert (min(cell.params), min(cell.metrics), next(iter(cell.metrics))) == (
        "Layer",
        "Rank",
        "Rank",
    )

    outcome = probed()
    outcome.cells.append(records.cell(perturbation="no-history"))  # which cannot be the best
    track(outcome, tmp_path / "x")
    client, runs = mlflow_runs(tmp_path, "x")
    assert [n for n, run in enumerate(runs) if run.data.tags["role"] == "best"] == [0]
    experiment = client.get_experiment(best.info.experiment_id)
    assert experiment.tags[PREFIX + "mine"] == "my view"
    link = route(experiment.experiment_id, experiment.tags)
    assert link.endswith("=best") and f"[Show the scores]({link})" in experiment.tags[NOTE]
