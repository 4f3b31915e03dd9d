import dataclasses
import math

import numpy as np
import probing
import pytest
import torch

from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.mlp import Mlp, width_for
from trainables.probes.target import Classes
from trainables.training import batches
from trainables.training.device import accelerator
from trainables.training.learner import Learner
from trainables.training.loop import schedule, train


def objective():
    features = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    targets = (features[:, 0] * features[:, 1] > 0).long()
    parts = (slice(200), slice(200, None))
    data = [Labelled(Vectors(features[p], torch.device("cpu")), targets[p]) for p in parts]
    return probing.objective(*data, batch_size=32)


def learner(rate=1e-2, dropout=0.2, epochs=6):
    torch.manual_seed(0)
    return Learner(Mlp([8, 16, 2], dropout), rate, epochs, patience=epochs, keeps_best=True)


def run(learner, goal=None, until=None):
    train(learner, goal or objective(), accelerator("fp32"), until)
    return learner


def losses(learner):
    return [epoch["val_loss"] for epoch in learner.curve]


def test_a_probe_that_diverges_has_no_figures():
    broken = run(learner(rate=1e30)).result()
    assert broken["diverged"]
    assert "val_accuracy" not in broken


def test_carrying_on_from_a_checkpoint_takes_the_same_steps(tmp_path):
    stopped, resumed = run(learner(), until=2), learner()
    assert len(stopped.curve) == 2
    stopped.save(tmp_path / "state")
    resumed.load(tmp_path / "state")
    unbroken = run(learner())
    assert run(resumed).curve == unbroken.curve
    assert all(torch.equal(resumed.best[name], unbroken.best[name]) for name in unbroken.best)


def test_a_batch_too_large_for_memory_is_split_with_the_same_gradient():
    whole, sizes = objective(), []

    def small_memory(probe, batch):
        if len(batch) > 10:
            raise torch.OutOfMemoryError
        sizes.append(len(batch))
        return whole.loss(probe, batch)

    split = run(learner(dropout=0), dataclasses.replace(whole, loss=small_memory))
    assert set(sizes) == {8}
    assert losses(split) == pytest.approx(losses(run(learner(dropout=0))), rel=1e-4)


@pytest.mark.parametrize(
    ("curve", "best", "finished"),
    [
        ([(50, 1.0), (60, 0.9), (60, 0.8), (55, 0.9)], 3, False),  # a tie goes to the lower loss
        ([(70, 1.0), (60, 0.9), (60, 0.8), (60, 0.7)], 1, False),  # the loss still falls
        ([(50, 0.5), (60, 0.9), (70, 1.0), (80, 1.1)], 4, False),  # the accuracy still rises
        ([(50, 1.0), (70, 0.5), (70, 0.5), (60, 0.6)], 2, True),
    ],
)
def test_the_best_epoch_and_when_to_stop(curve, best, finished):
    one = Learner(Mlp([2, 2], 0), 1.0, max_epochs=10, patience=2, keeps_best=False)
    for accuracy, loss in curve:
        one.record({"val_accuracy": accuracy, "val_loss": loss})
    assert (one.best_epoch, one.finished) == (best, finished)


def test_the_best_epochs_weights_come_back():
    goal = objective()
    one = run(learner(rate=0.5, epochs=11), goal)
    assert one.best_epoch < 11
    one.restore_best()
    with torch.no_grad():
        score = goal.validate(one.module.eval())
    assert score["val_loss"] == one.result()["val_loss"]


def test_an_mlp_is_linear_relu_dropout_linear():
    probe, x = Mlp([8, 16, 3], 0.5), torch.randn(5, 8)
    first, second = probe.layers
    expected = second(first(x).relu())
    torch.testing.assert_close(probe.eval()(x), expected)
    noisy = probe.train()(x.repeat(4000, 1)).view(4000, 5, 3)
    assert noisy.std(0).min() > 0
    torch.testing.assert_close(noisy.mean(0), expected, atol=0.03, rtol=0)


def test_the_deep_mlp_has_the_size_asked_for():
    width = width_for(9_000_000, 1024, 4)
    with torch.device("meta"):
        weights = sum(p.numel() for p in Mlp([1024, *[width] * 4, 6], 0).parameters())
    assert weights == pytest.approx(9_000_000, rel=0.01)


def test_the_rate_warms_up_and_then_decays_with_the_inverse_square_root():
    assert [schedule(step, 4000) for step in (1000, 4000, 16000)] == [0.25, 1, 0.5]
    assert schedule(7, None) == 1


def test_a_label_unseen_in_training_is_an_error_and_adds_no_loss():
    target = Classes(["a", "b"])
    logits = torch.tensor([[[1.0, 0.0], [0.0, 1.0]]])
    [figures] = target.validated(logits, target.encode(["a", "new"]))
    assert figures == {"val_accuracy": 50, "val_loss": pytest.approx(math.log(1 + 1 / math.e))}


def test_batches_of_like_length_are_whole_random_and_little_padded():
    lengths = np.random.default_rng(0).integers(1, 40, 5000)
    first, second = (batches.like_lengths(lengths, 32, np.random.default_rng(n)) for n in (1, 2))
    assert sorted(np.concatenate(first)) == list(range(5000))
    assert len(first) == len(second) == math.ceil(5000 / 32)  # the warm-up counts on that
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 0.1 * len(first)
    padded = sum(len(batch) * lengths[batch].max() for batch in first)
    assert padded < 1.2 * lengths.sum()


def test_batches_of_whole_dialogs_hold_like_numbers_of_tokens():
    lengths = np.random.default_rng(0).integers(10, 300, 2000)
    drawn = batches.like_totals(lengths, 400, np.random.default_rng(1))
    assert sorted(np.concatenate(drawn)) == list(range(2000))
    assert len(drawn) == 400
    totals = np.array([lengths[batch].sum() for batch in drawn])
    assert totals.std() < 0.2 * totals.mean()
    assert sum(len(batch) * lengths[batch].max() for batch in drawn) < 1.2 * lengths.sum()


def test_a_decoder_probe_has_random_batches_and_computes_them_with_little_padding():
    lengths = np.random.default_rng(0).integers(1, 400, 640)
    spans = np.column_stack([lengths.cumsum() - lengths, 0 * lengths, lengths])
    inputs = probing.token_states(torch.zeros(1, 768).expand(lengths.sum(), -1), spans)
    data = Labelled(inputs, torch.zeros(640))
    goal = probing.objective(data, data, batch_size=64)
    for batch in goal.batches(np.random.default_rng(1)):
        assert lengths[batch].std() > 0.7 * lengths.std()
        parts = goal.parts(batch)
        assert sorted(np.concatenate(parts)) == sorted(batch)
        assert len(parts) <= 5
        assert sum(len(part) * lengths[part].max() for part in parts) < 1.4 * lengths[batch].sum()


def test_a_batch_computed_in_parts_has_the_gradient_of_the_whole():
    uneven = dataclasses.replace(objective(), parts=lambda batch: np.split(batch, [1, 5]))
    split, whole = run(learner(dropout=0), uneven), run(learner(dropout=0))
    assert losses(split) == pytest.approx(losses(whole), rel=1e-4)


def test_adams_mean_for_a_weight_without_gradient_decays_to_zero():
    own = run(learner(epochs=2), until=1)
    mean = own.adam["layers.0.weight"]["exp_avg"].fill_(1.3e-38)  # just above the denormals
    own.weights["layers.0.weight"].register_hook(torch.zeros_like)
    run(own)
    assert not mean.any()


def test_vanishing_gradients_become_zero_and_arithmetic_is_left_as_it_was():
    tiny = 1e-40  # a denormal number in fp32
    seen = []

    def vanishing(module, batch):
        weight = module.layers[0].weight * 1
        weight.register_hook(lambda gradient: seen.append(gradient.count_nonzero().item()))
        return (weight * 1e-20 * 1e-20).sum()

    run(learner(epochs=1), dataclasses.replace(objective(), loss=vanishing))
    assert set(seen) == {0}
    assert (torch.tensor(tiny) * 2).item() > 0
