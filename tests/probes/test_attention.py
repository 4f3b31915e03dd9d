import numpy as np
import torch
from probing import objective, token_states

import sweeper
from trainables.probes.attention import AttentionProbe
from trainables.probes.inputs import Labelled
from trainables.training.device import accelerator
from trainables.training.learner import Learner
from trainables.training.loop import train


def test_attention_finds_one_token_that_a_mean_drowns():
    rng, on = np.random.default_rng(0), accelerator("fp32")
    states, labels = rng.normal(size=(800, 30, 6)), rng.integers(2, size=800)
    states[range(800), rng.integers(30, size=800), :2] = np.c_[np.full(800, 6), 6 * labels - 3]
    tokens = token_states(
        torch.from_numpy(states).float().flatten(0, 1), [(30 * n, 0, 30) for n in range(800)]
    )
    data = Labelled(tokens, torch.from_numpy(labels))
    probe = AttentionProbe(6, queries=2, outputs=2)
    learner = Learner(probe, 3e-2, max_epochs=12, patience=12, keeps_best=False)
    train(learner, objective(data.only(np.arange(600)), data.only(np.arange(600, 800)), 64), on)
    assert sweeper.probe((states.mean(1), labels), seeds=1).test_accuracy[0] < 80
    assert learner.result()["val_accuracy"] > 95


def test_padding_changes_nothing():
    torch.manual_seed(0)
    tokens, probe = (
        token_states(torch.randn(12, 6), [(0, 1, 3), (3, 4, 9)]),
        AttentionProbe(6, 2, 3),
    )
    alone, padded = (tokens.logits([probe], np.array(own))[0, 0] for own in ([0], [0, 1]))
    torch.testing.assert_close(alone, padded)
