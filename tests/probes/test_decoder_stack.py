"""Decoder probes in one stack, as a GPU trains them, against the plain loop."""

import copy
from collections import Counter

import numpy as np
import probing
import pytest
import tiny
import torch
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode

from trainables.probes.inputs import Labelled
from trainables.probes.msp.decoder import DecoderProbe
from trainables.probes.msp.decoder_stack import (
    SEARCHED,
    DecoderEpochs,
    DecoderStack,
    can_be_stacked,
)
from trainables.training.device import accelerator, choose_plain_attention
from trainables.training.learner import Learner
from trainables.training.loop import train
from trainables.training.stacking import train_stack

FAMILIES = [*tiny.LISTED, "llama", "roberta"]


@pytest.fixture
def learner(load):
    def made(family, method="msp", *, rate=1e-3, dropout=0.0, seed=0, epochs=2, marked=True):
        built_with = SEARCHED if marked else dropout
        model = load(family, dropout=built_with)
        torch.manual_seed(seed)
        probe = DecoderProbe(
            model, ["book flight", "book hotel"], probing.SWITCHES[method], built_with
        )
        choose_plain_attention(probe)
        return Learner(probe, rate, epochs, epochs, False, seed=seed, dropout=dropout)

    return made


def data(count=10):
    random = np.random.default_rng(0)
    lengths = random.integers(2, 9, count)
    spans = np.column_stack([lengths.cumsum() - lengths, lengths // 2, lengths])
    states = torch.from_numpy(random.normal(size=(lengths.sum(), 16))).float()
    inputs = probing.token_states(states, spans)
    return Labelled(inputs, (torch.arange(count) % 3 == 0).long())


def losses(learners, *, stacked=True, precision="fp32", count=10, batch=4, **options):
    on = accelerator(precision)
    goal = probing.objective(
        data(count), data(4), batch, DecoderEpochs if stacked else None, on, **options
    )
    if stacked:
        train_stack(learners, goal, on)
    else:
        for own in learners:
            train(own, goal, on)
    return [[e[name] for e in own.curve for name in ("train_loss", "val_loss")] for own in learners]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", ["msp", "prompt"])
@pytest.mark.parametrize("examples", [[0, 1, 2], [[0, 1, 2], [5, 4, 3]]])
def test_outputs_and_gradients_are_those_of_each_alone(learner, family, method, examples):
    learners, inputs = [learner(family, method, seed=seed) for seed in range(2)], data().inputs
    assert can_be_stacked(learners[0].module, accelerator("fp32"))
    stack, examples, targets = DecoderStack(learners), np.array(examples), torch.tensor([0, 1, 1])
    logits = stack(*inputs.batch(examples))
    stack.accumulate(sum(cross_entropy(own, targets) for own in logits))
    for n, (own, rows) in enumerate(zip(learners, np.broadcast_to(examples, (2, 3)), strict=True)):
        expected = own.module.eval()(*inputs.batch(rows))
        cross_entropy(expected, targets).backward()
        torch.testing.assert_close(logits[n], expected, atol=1e-4, rtol=1e-4)
        for found, weight in zip(stack.adam.gradients, own.weights.values(), strict=True):
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            torch.testing.assert_close(found[n], gradient, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seeds", [(0, 0), (0, 1)])
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-3), ("bf16", 0.03)])
def test_without_dropout_it_takes_the_steps_of_the_plain_loop(learner, seeds, precision, error):
    settings = [{"rate": r, "seed": seed} for r, seed in zip((1e-3, 3e-3), seeds, strict=True)]
    options = {"precision": precision, "balanced": True}
    together = losses([learner("dialogpt", **each) for each in settings], **options)
    for each, found in zip(settings, together, strict=True):
        [plain] = losses([learner("dialogpt", **each, marked=False)], stacked=False, **options)
        assert found == pytest.approx(plain, rel=error)


def test_each_probe_drops_at_its_own_rate(learner):
    def spread(run):
        return torch.stack([run() for _ in range(150)]).std(0).mean((-2, -1))

    batch, rates = data().inputs.batch(np.arange(10)), (0.0, 0.1, 0.5)
    stack = DecoderStack([learner("dialogpt", dropout=rate) for rate in rates])
    stack.probe.train()
    alone = [learner("dialogpt", dropout=rate, marked=False).module.train() for rate in rates]
    with torch.no_grad():
        expected = spread(lambda: torch.stack([probe(*batch) for probe in alone]))
        torch.testing.assert_close(spread(lambda: stack(*batch)), expected, atol=1e-6, rtol=0.1)


def test_a_point_does_not_depend_on_its_company(learner):
    points = [
        {"rate": 1e-3, "dropout": 0.2, "epochs": 1},
        {"rate": 1e30, "dropout": 0.1},
        {"rate": 1e-3, "dropout": 0.4, "epochs": 3},
    ]
    company = [learner("bart", **point) for point in points]
    for point, found in zip(points, losses(company), strict=True):
        assert found == pytest.approx(losses([learner("bart", **point)])[0], rel=1e-3)
    assert [own.diverged for own in company] == [False, True, False]


def test_randomness_out_of_reach_keeps_a_probe_out_of_stacks(learner):
    probe = learner("dialogpt").module
    probe.decoder.set_attn_implementation("sdpa")  # which would drop at the mark's rate
    assert not can_be_stacked(probe, accelerator("fp32"))


def test_a_batch_that_does_not_fit_is_split_from_then_on(learner, monkeypatch):
    expected, whole, refused = losses([learner("dialogpt")]), DecoderEpochs._losses, []

    def within_memory(self, stack, examples, divisor):
        found = whole(self, stack, examples, divisor)
        if examples.shape[1] * self.inputs.spans[examples, 2].max() > 12:
            refused.append(examples)
            raise torch.OutOfMemoryError
        return found

    monkeypatch.setattr(DecoderEpochs, "_losses", within_memory)
    assert losses([learner("dialogpt")])[0] == pytest.approx(expected[0], rel=1e-3)
    assert 0 < len(refused) <= 3


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.counts[function.overloadpacket.__name__] += 1
        return function(*args, **(kwargs or {}))


def calls_of_a_step(one, probes, **options):
    def calls(steps):
        with Calls() as counted:
            losses([copy.deepcopy(one) for _ in range(probes)], count=4 * steps, **options)
        return counted.counts

    return calls(3) - calls(2)


@pytest.mark.parametrize(("method", "probes", "gain"), [("msp", 10, 4), ("prompt", 25, 10)])
def test_a_search_takes_a_fraction_of_the_plain_loops_calls(learner, method, probes, gain):
    alone = learner("dialogpt", method, dropout=0.1, epochs=1, marked=False)
    plain = calls_of_a_step(alone, 1, stacked=False)
    stacked = calls_of_a_step(learner("dialogpt", method, dropout=0.1, epochs=1), probes)
    assert plain.total() > gain * stacked.total() / probes


@pytest.mark.parametrize("family", ["dialogpt", "bert", "t5", "llama", "transformer"])
def test_a_step_never_waits_for_the_device(learner, family):
    calls = calls_of_a_step(learner(family, epochs=1), 2)
    assert calls["bmm"]
    assert not calls.keys() & {"_local_scalar_dense", "nonzero", "equal", "masked_select"}
