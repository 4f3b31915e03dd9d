"""Each target's regression, loss and metrics, held to scikit-learn and SciPy."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge

import sweeper
from sweeper.api.trained import values_of
from trainables.data.folds import folds_of
from trainables.data.labels import of_set, strata
from trainables.probes import adam, linear
from trainables.probes.calibration import HeldOut, calibrated
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.mlp import Mlp
from trainables.probes.mlp_stack import StackedEpochs
from trainables.probes.problem import Problem
from trainables.probes.scoring import INFLUENCED, Predictions, score, threshold_of
from trainables.probes.target import Classes, target_of
from trainables.training.device import accelerator
from trainables.training.learner import Learner
from trainables.training.loop import train
from trainables.training.stacking import train_stack

METRIC = {"number": "pearson", "labels": "auroc", "classes": "auroc"}


def sample(kind, count=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 8))
    noisy = x[:, :3] + rng.normal(size=(count, 3))
    labels = {
        "number": [str(50 + 10 * value) for value in noisy[:, 0]],
        "labels": [of_set(np.array(["a", "b", "c"])[row > [0, 1, 1.5]]) for row in noisy],
        "classes": ["rare" if value > 1.8 else "usual" for value in noisy[:, 0]],
    }
    return torch.from_numpy(x).float(), labels[kind]


def posed(kind, balanced=False, **sizes):
    x, labels = sample(kind, **sizes)
    target = target_of(kind, labels, METRIC[kind], balanced, None)
    problem = Problem(target, {}, 32, accelerator("fp32"), None, None)
    return problem, Labelled(Vectors(x, torch.device("cpu")), target.encode(labels)), labels


def test_a_number_is_fitted_as_ridge_fits_it():
    problem, data, labels = posed("number")
    [fitted] = linear.fit(problem, (), data, posed("number", seed=1)[1])
    x, y = data.inputs.features.numpy(), np.array(labels, float)
    theirs = Ridge(alpha=fitted.figures["penalty"] * len(y)).fit(x, y).predict(x)
    ours = problem.target.predicted(linear.scores(problem, fitted.probe, data.inputs))
    np.testing.assert_allclose(np.array(ours, float), theirs, atol=0.02)


@pytest.mark.parametrize("balanced", [False, True])
def test_each_label_is_fitted_as_a_logistic_regression_of_its_own(balanced):
    problem, data, _ = posed("labels", balanced)
    [fitted] = linear.fit(problem, (), data, posed("labels", seed=1)[1])
    x, strength = data.inputs.features.numpy(), 1 / (fitted.figures["penalty"] * 300)
    ours = linear.scores(problem, fitted.probe, data.inputs).sigmoid().detach()
    for label, has in enumerate(data.targets.T):
        theirs = LogisticRegression(C=strength, class_weight="balanced" if balanced else None)
        expected = theirs.set_params(tol=1e-8).fit(x, has).predict_proba(x)[:, 1]
        np.testing.assert_allclose(ours[:, label], expected, atol=3e-3)


def test_a_label_that_only_the_test_fold_has_is_never_predicted_there():
    problem, data, labels = posed("labels")
    folds = folds_of(strata(labels, "labels"), range(300), 5, seed=0)
    data.targets[folds != 0, 2] = 0
    [found] = linear.cross_validate(problem, data, [folds])
    assert found.logits[folds == 0, 2].max() < -100
    assert metrics.roc_auc_score(data.targets[:, 0], found.logits[:, 0]) > 0.75


@pytest.mark.parametrize(("kind", "balanced"), [("number", False), ("labels", True)])
def test_a_stack_takes_the_steps_that_autograd_takes(kind, balanced):
    problem, data, _ = posed(kind, balanced, count=64)
    learners = []
    for stacks in (None, StackedEpochs):
        torch.manual_seed(0)
        learner = Learner(Mlp([8, 6, len(problem.target.names)], 0), 1e-2, 3, 3, keeps_best=False)
        goal = adam.objective(problem, data, data, stacks)
        train_stack([learner], goal, problem.on) if stacks else train(learner, goal, problem.on)
        learners.append(learner)
    for alone, stacked in zip(*(learner.curve for learner in learners), strict=True):
        assert stacked == pytest.approx(alone, rel=1e-3)


def test_ranking_and_correlation_equal_scikit_learns_and_scipys_with_ties():
    rng = np.random.default_rng(0)
    true, scores = rng.integers(3, size=200), rng.integers(1, 9, size=(200, 3))
    scores[range(200), true] += 3
    scores = scores / scores.sum(1, keepdims=True)
    assert score("auroc", Predictions(true, true, scores)) == pytest.approx(
        100 * metrics.roc_auc_score(true, scores, multi_class="ovr")
    )
    assert score("auroc", Predictions(true, true, scores, positive=1)) == pytest.approx(
        100 * metrics.roc_auc_score(true == 1, scores[:, 1])
    )
    numbers = Predictions(true.astype(float), scores[:, 2].round(1))
    for name, theirs in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr)):
        assert score(name, numbers) == pytest.approx(100 * theirs(*numbers[:2]).statistic)


@pytest.mark.parametrize("metric", ["auroc", "pearson"])
def test_an_influence_is_what_the_score_loses_without_that_example(metric):
    rng = np.random.default_rng(0)
    true = rng.integers(2, size=300)
    values = true + rng.normal(size=300)
    found = Predictions(true, values, np.c_[-values, values], positive=1)
    whole, influences = INFLUENCED[metric](found)
    losses = [whole - score(metric, found.only(np.arange(300) != n)) for n in range(300)]
    np.testing.assert_allclose(influences, losses, atol=0.03 * np.abs(losses).max())


@pytest.mark.parametrize("negatives", [100, 300, 2000])
def test_a_threshold_gives_at_most_one_percent_of_false_alarms_on_average(negatives):
    rng = np.random.default_rng(0)
    rates = [1 - threshold_of(rng.random(negatives)) for _ in range(2000)]
    assert 0.009 < np.mean(rates) < 0.0105


@pytest.mark.parametrize(("balanced", "sharpness"), [(True, 1), (True, 4), (False, 0.3)])
def test_calibration_recovers_the_true_probabilities(balanced, sharpness):
    rng = np.random.default_rng(0)
    true = torch.from_numpy(rng.random(20_000) < 0.05).long()
    ratio = 2 * torch.from_numpy(rng.normal(2.0 * true)).float() - 2  # of the likelihoods, as a log
    target, balanced_logits = Classes("ab", balanced=balanced), torch.stack([0 * ratio, ratio], 1)
    logits = sharpness * balanced_logits + (not balanced) * target.prior(true)
    found = calibrated(target, true, {}, HeldOut(logits, true)).answers(target, logits)["p_b"]
    np.testing.assert_allclose(found, (ratio + np.log(0.05 / 0.95)).sigmoid(), atol=0.05)


@pytest.mark.parametrize("method", ["linear", "mlp"])
@pytest.mark.parametrize("kind", ["number", "labels"])
def test_probe_takes_numbers_and_sets_of_labels(kind, method):
    def split(seed):
        x, labels = sample(kind, seed=seed)
        return x.numpy(), values_of(labels, kind)

    keys = {"search": {"learning_rate": 1e-2, "dropout": 0.1}} if method == "mlp" else {}
    found = sweeper.probe(split(0), split(1), method=method, target=kind, seeds=2, **keys)
    scores = found.test_pearson if kind == "number" else found.test_macro_f1
    assert found.low[0] < scores.mean() < found.high[0]
    assert scores.mean() > 50


@pytest.mark.parametrize(
    ("labels", "keys", "message"),
    [
        (["high"] * 40, {"target": "number"}, "'high', which is not a number"),
        (["a"] * 40, {"target": "labels"}, "not a list of names"),
        (np.linspace(0, 1, 40), {}, 'give target="number"'),
        (np.arange(40) % 2, {"positive": 2}, "`2`, which no training example has"),
        (np.arange(40) % 2, {"metric": "pearson"}, "does not suit `target: classes`"),
    ],
)
def test_probe_refuses_labels_that_do_not_suit_their_target(labels, keys, message):
    with pytest.raises((sweeper.BadInput, sweeper.DataError), match=message):
        sweeper.probe((np.random.default_rng(0).normal(size=(40, 2)), labels), **keys)
