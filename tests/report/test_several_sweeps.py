from dataclasses import replace

from records import cell, data, line_up, model, outcome

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.space.coordinates import Point

FIRST = line_up([10, 20, 30], [80, 70, 60], names="abc", name="first")


def second(**changes):
    return line_up([30, 40], [60, 55], **{"names": "cd", "name": "second"} | changes)


def points(*outcomes):
    rows = frames.correlations(Analysis(*outcomes)).query(
        "group == 'all' and task != 'average' and leading"
    )
    return rows.set_index(["corpus", "task"]).n.to_dict()


def test_sweeps_share_a_correlation_and_a_shared_model_counts_once():
    assert points(FIRST, second()) == {("dailydialog", "trec"): 4}
    assert list(frames.results(Analysis(FIRST, second())).model) == list("abcd")


def test_a_shared_model_counts_once_under_two_names():
    models = [replace(FIRST.models[2], name="alias"), model("d", 40)]
    assert points(FIRST, second(names=["alias", "d"], models=models)) == {
        ("dailydialog", "trec"): 4
    }


def test_two_models_of_one_name_stay_two():
    other = second(models=[model("c", 35, chosen="another run"), model("d", 40)])
    assert points(FIRST, other) == {("dailydialog", "trec"): 5}
    assert list(frames.summary(Analysis(FIRST, other)).model) == ["a", "b", "c", "c (second)", "d"]


def test_one_model_probed_in_two_ways_keeps_both_results_and_is_one_point():
    other = outcome([cell([65], model="c", key="more epochs")], models=FIRST.models[2:], name="b")
    assert list(frames.summary(Analysis(FIRST, other))["mean"]) == [80, 70, 60, 65]
    assert points(FIRST, other) == {("dailydialog", "trec"): 3}


def test_two_searches_with_different_winners_keep_both_results():
    probed = cell([65], model="c", winner=Point(1e-2, 0.1))
    other = outcome([probed], models=FIRST.models[2:], name="b")
    for order in ([FIRST, other], [other, FIRST]):
        assert sorted(frames.summary(Analysis(*order))["mean"]) == [60, 65, 70, 80]


def test_a_finished_cell_replaces_its_pending_twin():
    waiting = [cell((), model="c", state="pending")]
    early = outcome(waiting, models=[model("c", None, chosen=None)], name="early")
    rows = frames.summary(Analysis(early, FIRST)).query("model == 'c'")
    assert list(zip(rows.state, rows.perplexity, strict=True)) == [("complete", 30)]


def test_different_data_of_one_name_is_not_pooled():
    assert points(FIRST, second(tasks=[data(digest="a sample")])) == {
        ("dailydialog", "trec"): 3,
        ("dailydialog", "trec (second)"): 2,
    }
    assert points(FIRST, second(corpora=[data("dailydialog", digest="a sample")])) == {
        ("dailydialog", "trec"): 3,
        ("dailydialog (second)", "trec"): 2,
    }


def test_a_task_called_average_is_not_taken_for_the_average():
    rows = frames.correlations(Analysis(line_up([10, 20, 30], [80, 70, 60], task="average")))
    assert set(rows.task) == {"average (trial)", "average"}
