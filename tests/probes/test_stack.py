"""Stacked MLP probes, against autograd and the plain loop."""

import probing
import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.utils._python_dispatch import TorchDispatchMode

from trainables.models.budgets import PROBE_WEIGHTS_AT_ONCE
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.mlp import Mlp
from trainables.probes.mlp_stack import Stack, StackedEpochs
from trainables.probes.target import Classes
from trainables.training.device import accelerator
from trainables.training.learner import Learner
from trainables.training.loop import train
from trainables.training.stacking import train_stack

SHAPES = [(8, 3), (8, 16, 3), (8, 6, 5, 4, 3)]


def learner(rate=1e-2, dropout=0.2, epochs=4, seed=0, sizes=SHAPES[1]):
    torch.manual_seed(seed)
    return Learner(Mlp(sizes, dropout), rate, epochs, epochs, True, seed=seed, dropout=dropout)


def curves(learners, stacked=True, until=None, precision="fp32", examples=203, batch=8, **options):
    features = torch.randn(examples + 100, 8, generator=torch.Generator().manual_seed(0))
    targets = (features[:, 0] > 0).long() + (features[:, 1] > 1).long()
    parts = (slice(examples), slice(examples, None))
    cpu, on = torch.device("cpu"), accelerator(precision)
    data = [Labelled(Vectors(features[p], cpu), targets[p]) for p in parts]
    goal = probing.objective(*data, batch, StackedEpochs if stacked else None, on, **options)
    if stacked:
        train_stack(learners, goal, on, until)
    else:
        for own in learners:
            train(own, goal, on)
    return [[e[name] for e in own.curve for name in ("train_loss", "val_loss")] for own in learners]


@pytest.mark.parametrize("sizes", SHAPES)
@pytest.mark.parametrize("batches", [1, 3])
def test_outputs_and_gradients_are_autograds(sizes, batches):
    learners = [learner(seed=seed, sizes=sizes) for seed in range(3)]
    x, weight = torch.randn(batches, 7, 8), torch.rand(batches, 1, 7)
    targets = torch.randint(3, (batches, 7))
    kept = [(torch.rand(3, width, 7) > 0.3) / 0.7 for width in sizes[1:-1]]
    stack = Stack(learners, Classes("abc"), torch.float32)
    logits = stack.differentiate(x, kept, one_hot(targets, 3).mT * weight, weight)
    for n, own in enumerate(learners):
        first, *later = own.module.layers
        z = first(x[n % batches])
        for layer, mask in zip(later, kept, strict=True):
            z = layer(z.relu() * mask[n].T)
        losses = cross_entropy(z, targets[n % batches], reduction="none")
        (losses * weight[n % batches]).sum().backward()
        torch.testing.assert_close(logits[n].T, z)
        for found, expected in zip(stack.gradients, own.weights.values(), strict=True):
            torch.testing.assert_close(found[n], expected.grad)


@pytest.mark.parametrize("sizes", SHAPES)
@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_without_dropout_it_takes_the_steps_of_the_plain_loop(sizes, balanced, precision, error):
    def trained(stacked):
        learners = [learner(rate, 0, 2, sizes=sizes) for rate in (1e-3, 3e-3)]
        return curves(learners, stacked=stacked, balanced=balanced, precision=precision)

    for ours, plain in zip(trained(True), trained(False), strict=True):
        assert ours == pytest.approx(plain, rel=error)


def test_dropout_costs_the_training_loss_what_it_does_in_the_plain_loop():
    def loss(stacked, dropout):
        one = learner(rate=1e-12, dropout=dropout, epochs=1)
        one.module.layers[1].weight.data *= 10
        return curves([one], stacked=stacked, examples=8000, batch=500)[0][0]

    assert loss(True, 0.5) == pytest.approx(loss(False, 0.5), rel=0.03)
    assert loss(True, 0.5) > 1.2 * loss(True, 0)


@pytest.mark.parametrize("at_once", [10**6, 400])
@pytest.mark.parametrize("seeds", [(0, 0, 0, 0), (0, 1, 2, 3)])
def test_a_probe_does_not_depend_on_its_company(seeds, at_once, monkeypatch):
    monkeypatch.setitem(PROBE_WEIGHTS_AT_ONCE, "cpu", at_once)
    points = [(1e-2, 0.2, 4), (1e-2, 0.5, 2), (1e30, 0.1, 4), (1e-3, 0.0, 4)]
    settings = [(*point, seed) for point, seed in zip(points, seeds, strict=True)]
    company = [learner(*each) for each in settings]
    for each, found in zip(settings, curves(company), strict=True):
        assert found == pytest.approx(curves([learner(*each)])[0], rel=1e-5)
    assert [own.diverged for own in company] == [False, False, True, False]


def test_it_carries_on_from_a_checkpoint_with_the_same_steps(tmp_path):
    stopped, resumed, unbroken = ([learner(seed=seed) for seed in (0, 1)] for _ in range(3))
    assert len(curves(stopped, until=1)[0]) == 2
    for one, other in zip(stopped, resumed, strict=True):
        one.save(tmp_path / "state")
        other.load(tmp_path / "state")
    assert curves(resumed) == curves(unbroken)


class Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


def test_a_search_takes_a_tenth_of_the_plain_loops_calls():
    def calls(stacked):
        points = [(rate, dropout / 10) for rate in (1, 2, 3, 4, 5) for dropout in range(5)]
        learners = [learner(rate / 1000, dropout, epochs=1) for rate, dropout in points]
        with Calls() as counted:
            curves(learners, stacked=stacked, precision="bf16", examples=12_800, batch=128)
        return counted.count

    assert calls(False) > 10 * calls(True)
