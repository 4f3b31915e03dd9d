"""The penalized regression, against scikit-learn."""

from itertools import product

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from sweeper.space.schema import Search
from trainables.data.folds import folds_of
from trainables.probes import linear
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.ladders import EDGES, beyond
from trainables.probes.losses import OfClasses
from trainables.probes.penalties import EXACT
from trainables.probes.problem import Problem
from trainables.probes.regression import Dense
from trainables.probes.sparse import Rows, Sparse
from trainables.probes.target import Classes
from trainables.training.device import accelerator

WEIGHTED = {"balanced": True, "metric": "macro_f1"}


def sample(examples=240, width=20, classes=2, signal=2.0):
    """Correlated features, and classes of unlike sizes."""
    rng = np.random.default_rng(0)
    shares = np.arange(1, classes + 1) ** 1.5
    labels = rng.choice(classes, examples, p=shares / shares.sum())
    features = rng.normal(size=(examples, width)) + 2 * rng.normal(size=(examples, 1)) + 1
    features += signal * np.eye(width)[labels]
    return torch.from_numpy(features).float(), torch.from_numpy(labels)


def problem(classes=2, balanced=False, metric="accuracy", **settings):
    target = Classes([str(n) for n in range(classes)], metric, balanced)
    return Problem(target, settings, 0, accelerator("fp32"), None, None)


def cross_validated(features, labels, folds, classes=2, **target):
    data = Labelled(Vectors(features, torch.device("cpu")), labels)
    [found] = linear.cross_validate(problem(classes, **target), data, [folds])
    return found


def reference(features, labels, penalty, balanced=False):
    weights = "balanced" if balanced else None
    strength = 1 / (penalty * len(labels))
    probe = LogisticRegression(C=strength, class_weight=weights, tol=1e-10, max_iter=10_000)
    return probe.fit(features.double().numpy(), labels.numpy())


@pytest.mark.parametrize("penalty", [1, 1e-2])
@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("kind", ["tall", "wide", "sparse"])
def test_it_agrees_with_scikit_learn(kind, classes, balanced, penalty):
    features, labels = sample(width=400 if kind == "wide" else 20, classes=classes)
    if kind == "sparse":  # each row adds a feature to the one before, in runs of 20
        grown = (features * torch.eye(20).repeat(len(features) // 20, 1)).view(-1, 20, 20).cumsum(1)
        blocks = [[Rows.normalized(part.numpy())] for part in grown.flatten(0, 1).split(70)]
        assert all(rows.has_runs and rows.steps.nnz < 100 for [rows] in blocks)
        features = torch.nn.functional.normalize(grown.flatten(0, 1))
    design = Sparse(blocks) if kind == "sparse" else Dense(features)
    own = problem(classes, balanced, penalty=penalty, lean=0)
    probe = linear.fit_to(design, own, labels, labels[:0]).probe
    theirs = reference(features, labels, penalty, balanced)
    probe.requires_grad_(False)
    weights, shares = probe.weight[-len(theirs.coef_) :], probe(features).softmax(1)
    assert np.linalg.norm(weights.numpy() - theirs.coef_) < 0.01 * np.linalg.norm(theirs.coef_)
    np.testing.assert_allclose(shares, theirs.predict_proba(features.numpy()), atol=3e-3)


@pytest.mark.parametrize("classes", [2, 4])
def test_each_fold_is_answered_by_a_fit_to_the_other_folds(classes):
    features, labels = sample(classes=classes)
    folds = folds_of(labels.numpy(), range(len(labels)), 5, seed=0)
    found = cross_validated(features, labels, folds, classes)
    for fold, figures in enumerate(found.by_fold):
        held = folds == fold
        theirs = reference(features[~held], labels[~held], figures["penalty"])
        expected = theirs.predict_proba(features[held].numpy())
        np.testing.assert_allclose(found.logits[held].softmax(1), expected, atol=3e-3)


@pytest.mark.parametrize(("fold", "target"), [(0, {}), (3, WEIGHTED)])
def test_scrambling_the_labels_of_a_fold_changes_nothing_that_was_chosen_for_it(fold, target):
    features, labels = sample(width=60)
    folds = folds_of(labels.numpy(), range(len(labels)), 5, seed=0)
    held = torch.from_numpy(folds == fold)
    before, after = (
        cross_validated(features, own, folds, **target)
        for own in (labels, torch.where(held, 1 - labels, labels))
    )
    assert after.by_fold[fold] == pytest.approx(before.by_fold[fold], abs=1e-4)
    torch.testing.assert_close(after.logits[held], before.logits[held], atol=1e-2, rtol=0)
    assert after.by_fold[fold - 1]["val_loss"] > before.by_fold[fold - 1]["val_loss"] + 0.05


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_best_penalty_lies_inside_the_path_at_any_scale(scale):
    features, labels = sample()
    fitted = linear.fit_to(Dense(scale * features), problem(), labels[:160], labels[160:])
    penalties = [penalty for penalty, _ in fitted.figures["path"]]
    assert max(penalties) > fitted.figures["penalty"] > min(penalties)
    assert fitted.figures["val_accuracy"] > 85


def test_class_weights_do_not_cost_macro_f1_by_naming_the_rare_class_too_often():
    rng = np.random.default_rng(0)
    labels = torch.from_numpy(rng.random(3000) < 0.08).long()
    features = torch.from_numpy(rng.normal(size=(3000, 5))).float() + labels[:, None]
    folds = folds_of(labels.numpy(), range(3000), 5, seed=0)
    found = cross_validated(features, labels, folds, **WEIGHTED)
    plain = reference(features, labels, found.whole.figures["penalty"], balanced=True)
    floor = f1_score(labels, plain.predict(features.numpy()), average="macro") + 0.04
    for logits in (found.logits, found.whole.probe(features)):
        assert f1_score(labels, logits.argmax(1), average="macro") > floor


def test_a_class_that_only_the_test_fold_has_is_never_predicted_there():
    features, labels = sample(classes=3)
    labels[0] = 3
    folds = folds_of(labels.numpy(), range(len(labels)), 5, seed=0)
    found = cross_validated(features, labels, folds, classes=4)
    assert found.logits.isfinite().all()
    assert found.logits[folds == folds[0]].softmax(1)[:, 3].max() == 0
    assert (found.logits.argmax(1) == labels).float().mean() > 0.7


def test_features_that_never_vary_predict_the_commonest_class():
    _, labels = sample()
    folds = folds_of(labels.numpy(), range(len(labels)), 5, seed=0)
    for width in (3, 300):
        found = cross_validated(torch.zeros(len(labels), width), labels, folds)
        assert found.logits.argmax(1).unique().tolist() == [1]


def test_a_search_grows_only_where_its_winner_lies_at_an_edge():
    usual, axes = Search(), ("learning_rate", "dropout")
    tried = list(product(usual.learning_rate, usual.dropout))
    assert [(min(own), max(own)) for own in zip(*tried, strict=True)] == [*EDGES.values()]
    assert beyond((2e-4, 0.2), tried, axes) == []
    assert beyond((5e-4, 0.1), tried, axes) == [(1e-3, 0.1), (5e-4, 0)]
    assert beyond((5e-4, 0.1), tried, axes[1:]) == [(5e-4, 0)]
    # At its new rate, the winner is still at the edge of the dropouts.
    grown = beyond((1e-3, 0.1), [*tried, (1e-3, 0.1), (5e-4, 0)], axes)
    assert grown == [(3e-3, 0.1), (1e-3, 0)]


@pytest.mark.parametrize("penalty", [1e-4, 1e-5, 1e-6, 1e-7])
def test_a_loss_that_is_as_small_as_its_rounding_ends_a_fit_where_it_is(penalty):
    features, labels = sample(width=400, classes=7, signal=12)
    regression = OfClasses(Dense(features), labels, 7, balanced=False)
    rows = torch.rand(24, len(labels), generator=torch.Generator().manual_seed(0)) < 0.8
    weights = regression.solve(rows, torch.full((24,), penalty), regression.zeros(24), EXACT)
    losses, _ = regression.loss(regression.logits(weights, rows), regression.shares(rows))
    objectives = losses + penalty / 2 * weights[..., :-1].square().sum((1, 2))
    assert objectives.max() < 1.5 * objectives.median() < 0.01
