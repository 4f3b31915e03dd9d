"""Real Optuna studies over a real store. Results are made up, so that the right winner is known."""

import math
import warnings
from collections import Counter

import pytest
from optuna.trial import TrialState

from sweeper.plan.job_results import JobResults, Process
from sweeper.plan.pruning import sample_of, waves
from sweeper.plan.search import SearchPlan, study_of
from sweeper.space.schema import Search
from trainables.jobs import Data, Probe, Texts
from trainables.store.entries import Store

TEXTS = Texts(task=Data(train="a", validation="b", test="c"))
TEMPLATE = Probe.of(TEXTS, "mlp", batch_size=1, max_epochs=27, patience=3)
LISTED = Search().model_dump(include={"learning_rate", "dropout"})  # listed values never grow


def searched(folder, score, one_by_one=False, sample=None, **settings):
    """`score` gives a job's accuracy, or its accuracy and loss, or None if it diverges."""
    results = JobResults(Store(str(folder)))
    study = SearchPlan(Search(**settings), TEMPLATE, results, sample)
    process, ran = Process(study.steps(), results), []
    while jobs := process.wanted():
        for job in jobs[-1:] if one_by_one else jobs:
            value = score(job)
            accuracy, loss = value if isinstance(value, tuple) else (value, 1.0)
            figures = {"val_accuracy": accuracy, "val_loss": loss} if value is not None else {}
            results.store.put(
                job.key, {"diverged": not figures, "finished": not job.pause} | figures
            )
            results.ran([job], "")
            ran.append(job)
    return study, process, ran


def states(study):
    return Counter(trial.state for trial in study.optuna.trials)


def peak(job):
    return 90 - abs(job.learning_rate - 3e-4) * 1e4 - abs(job.dropout - 0.2) * 7


@pytest.mark.parametrize(("rates", "dropouts"), [([1e-4], [0.1]), ([1e-4, 3e-4, 5e-4], [0.2, 0.5])])
def test_a_grid_runs_each_point_once(tmp_path, rates, dropouts):
    with warnings.catch_warnings(action="error"):
        study, process, ran = searched(tmp_path, peak, True, learning_rate=rates, dropout=dropouts)
    assert sorted((job.learning_rate, job.dropout) for job in ran) == [
        (rate, dropout) for rate in rates for dropout in dropouts
    ]
    assert states(study) == {TrialState.COMPLETE: len(ran)}
    assert process.done


def test_a_lucky_seed_does_not_win(tmp_path):
    def score(job):
        return [95, 50, 50, 50, 50][job.seed] if job.dropout == 0.1 else 70

    study, _, ran = searched(tmp_path, score, learning_rate=1e-3, dropout=[0.1, 0.2], seeds=5)
    assert (study.winner.dropout, len(ran)) == (0.2, 10)


def test_a_point_with_a_diverged_seed_cannot_win(tmp_path):
    def score(job):
        return [99, None][job.seed] if job.dropout == 0.1 else 10

    study, *_ = searched(tmp_path, score, learning_rate=1e-3, dropout=[0.1, 0.2], seeds=2)
    assert study.winner.dropout == 0.2
    assert states(study) == {TrialState.COMPLETE: 1, TrialState.FAIL: 1}


def test_a_tie_goes_to_the_lower_loss(tmp_path):
    study, *_ = searched(tmp_path, lambda job: (80, abs(job.dropout - 0.3)), learning_rate=1e-3)
    assert study.winner.dropout == 0.3


@pytest.mark.parametrize("prune", ["auto", "halving"])
def test_a_search_in_which_all_diverge_has_no_winner(tmp_path, prune):
    study, process, _ = searched(tmp_path, lambda job: None, prune=prune)
    assert study.winner is None
    assert "every point of the search diverged" in process.failure


def test_halving_keeps_the_best_third_of_each_rung(tmp_path):
    study, _, ran = searched(tmp_path, peak, prune="halving")
    assert study.winner == (3e-4, 0.2)
    rungs = Counter(job.pause for job in ran)
    assert list(rungs.values())[:3] == [25, 9, 3]
    assert states(study)[TrialState.PRUNED] == 25 - rungs[None]
    assert all(job.resume for job in ran[25:])


@pytest.mark.parametrize("prune", ["none", "auto", "halving"])
def test_tpe_does_not_depend_on_the_order_in_which_jobs_end(tmp_path, prune):
    ranges = {"learning_rate": {"low": 1e-5, "high": 1e-3}, "dropout": {"low": 0, "high": 0.5}}
    first, second = (
        searched(
            tmp_path / str(order), peak, order, sampler="tpe", trials=15, prune=prune, **ranges
        )[0]
        for order in (False, True)
    )
    assert list(first.jobs) == list(second.jobs)
    assert len(first.jobs) == 15
    assert first.winner == second.winner


@pytest.mark.parametrize(("trials", "points"), [(12, 12), (40, 25)])
def test_tpe_never_trains_a_point_twice(tmp_path, trials, points):
    study, _, ran = searched(tmp_path, peak, sampler="tpe", trials=trials)
    assert len({(job.learning_rate, job.dropout) for job in ran}) == len(ran) == points
    assert states(study)[TrialState.COMPLETE] == points


def test_auto_tries_each_rate_and_then_the_extreme_dropouts(tmp_path):
    study, _, ran = searched(
        tmp_path, lambda job: peak(job) - 10 * job.dropout, prune="auto", **LISTED
    )
    assert [(job.learning_rate, job.dropout) for job in ran] == [
        *((rate, 0.3) for rate in Search().learning_rate),
        (3e-4, 0.1),
        (3e-4, 0.5),
    ]
    assert study.winner == (3e-4, 0.1)
    assert not any(job.sample or job.pause for job in ran)


@pytest.mark.parametrize(("dropouts", "points"), [([0.1], 5), ([0.1, 0.2], 6), ([0, 0.1, 0.2], 7)])
def test_auto_runs_as_many_points_as_the_plan_counts(tmp_path, dropouts, points):
    study, _, ran = searched(tmp_path, peak, prune="auto", dropout=dropouts)
    assert len({job.key for job in ran}) == len(ran) == sum(waves(study.search)) == points


def test_the_finalists_of_a_sample_are_judged_on_all_the_data(tmp_path):
    def score(job):  # the sample flatters every point, and the highest rate most
        return 99 - abs(job.dropout - 0.3) * 9 + job.learning_rate if job.sample else peak(job)

    study, _, ran = searched(tmp_path, score, sample=5000, prune="auto", **LISTED)
    assert [job.sample for job in ran] == [5000] * 7 + [None] * 2
    assert study.winner == (3e-4, 0.3)
    assert study.winning().sample is None
    values = study_of(study.tried(), study.bounds())
    assert (values.best_params["learning_rate"], values.best_value) == (3e-4, pytest.approx(89.3))
    assert Counter(t.state for t in values.trials) == {TrialState.COMPLETE: 2, TrialState.PRUNED: 5}


@pytest.mark.parametrize(
    ("prune", "sample"), [("none", None), ("halving", None), ("auto", None), ("auto", 5000)]
)
@pytest.mark.parametrize(
    ("best", "at_the_edge"),
    [((3e-3, 0.3), (5e-4, 0.3)), ((3e-4, 0.7), (3e-4, 0.5)), ((3e-3, 0.7), (5e-4, 0.5))],
)
def test_only_a_default_grid_grows_past_its_edge(tmp_path, prune, sample, best, at_the_edge):
    def score(job):
        return 90 - abs(math.log(job.learning_rate / best[0])) - abs(job.dropout - best[1])

    study, process, _ = searched(tmp_path, score, sample=sample, prune=prune)
    assert process.done
    assert study.winner == best
    found = study_of(study.tried(), study.bounds()).best_params
    assert found == study.winner._asdict()
    assert all(low < found[axis] < high for axis, (low, high) in study.bounds().items())
    listed, *_ = searched(tmp_path / "listed", score, sample=sample, prune=prune, **LISTED)
    assert listed.winner == at_the_edge


def test_finalists_that_diverge_give_way_to_the_next(tmp_path):
    def score(job):
        return job.learning_rate if job.sample or job.learning_rate < 5e-4 else None

    study, *_ = searched(tmp_path, score, sample=5000, prune="auto")
    assert study.winner == (3e-4, 0.3)


def test_only_a_large_task_with_points_to_spare_is_sampled():
    auto = Search(prune="auto")
    assert [sample_of(auto, n) for n in (19_999, 20_000, 310_000)] == [None, 5000, 31_000]
    assert sample_of(Search(), 310_000) is None
    assert sample_of(Search(prune="auto", learning_rate=1e-3), 310_000) is None
