"""The score on the test examples that were not seen in training."""

import pytest
from records import LABELS, cell, data, outcome, printed
from sklearn.metrics import f1_score

from sweeper.report.analysis import Analysis
from sweeper.report.report import write_report
from sweeper.report.tables import frames


def sweep(seen, accuracies=(70, 80), **task):
    """The first examples are the seen ones, and also those that a replicate gets right."""
    return outcome(
        [cell(accuracies)], tasks=[data(test_in_train=seen, **{"built_in": False} | task)]
    )


def words(text):
    return " ".join(text.split())


def test_the_unseen_score_stands_beside_the_whole_score(tmp_path):
    leaky = sweep(60)
    assert list(frames.results(Analysis(leaky)).test_unseen) == [25, 50]
    assert list(frames.summary(Analysis(leaky)).iloc[0][["mean", "mean_unseen"]]) == [75, 37.5]
    text = words(printed(leaky))
    assert "trec trec (unseen)" in text
    assert "75.0 ±7.1 37.5 ±17.7" in text
    assert "60 were seen in training, and its unseen score rests on the other 40" in text
    page = write_report(Analysis(leaky), tmp_path).read_text()
    assert page.count("On the 40 test examples of 100 not seen in training, it is 37.5.") == 2


def test_it_is_in_the_tasks_metric_and_a_diverged_replicate_has_none():
    leaky = sweep(61, (70, None), metric="macro_f1")
    guesses = leaky.cells[0].replicates[0].predictions()
    scored, diverged = frames.results(Analysis(leaky)).test_unseen.fillna(-1)
    assert scored == pytest.approx(100 * f1_score(LABELS[61:], guesses[61:], average="macro"))
    assert diverged == -1


@pytest.mark.parametrize("seen", [0, 100])
def test_there_is_none_if_nothing_or_everything_is_seen(seen):
    assert frames.summary(Analysis(sweep(seen))).mean_unseen.isna().all()
    text = words(printed(sweep(seen)))
    assert "(unseen)" not in text
    assert ("so it has no score on unseen dialogs" in text) == bool(seen)


def test_a_built_in_task_with_a_few_repeats_has_it_only_in_the_details():
    few = sweep(2, built_in=True)
    assert frames.summary(Analysis(few)).mean_unseen[0] == pytest.approx(100 * 73 / 98)
    assert "seen" not in printed(few)
    assert "(unseen)" in printed(sweep(20, built_in=True))
