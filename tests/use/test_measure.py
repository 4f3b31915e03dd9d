"""The eraser, the hooks, the interval and the verdicts of `use`."""

import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser
from scipy import stats
from torch.nn.functional import one_hot
from use import known

from trainables.data.records import Example, dialog_of
from trainables.models import replies
from trainables.use import erasure, leace
from trainables.use.material import Lacking, material_of
from trainables.use.preference import GROUPS, Sample, openings_of, preference, with_interval

TURNS = [["Hi", "OK"], ["a b", "no"], ["OK"], ["Hi", "book it"], ["yes"], ["a", "b c", "no"]] * 3
FAMILIES = ["llama", "dialogpt", "gemma3", "mamba", "bart", "t5", "rnn", "rnn-attn"]


def states(count=6000, width=8):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, count, p=[0.6, 0.3, 0.1])
    x = (rng.normal(size=(count, width)) + np.eye(width)[labels]) @ rng.normal(size=(width, width))
    return torch.from_numpy(x * np.logspace(-1, 1, width) + 5).float(), torch.from_numpy(labels)


def erased_by(erasers, x):
    return erasers.applied(x[None], torch.ones(1, len(x), dtype=bool), torch.tensor([0]))[0]


def test_the_eraser_is_that_of_concept_erasure(monkeypatch):
    monkeypatch.setattr(leace, "RIDGE", 0)
    x, labels = states()
    plain = {"shrinkage": False, "constrain_cov_trace": False, "svd_tol": 1e-8}
    theirs = LeaceEraser.fit(x.double(), one_hot(labels).double(), **plain)
    ours = leace.fit(x, torch.arange(len(x)), labels[None])
    torch.testing.assert_close(erased_by(ours, x), theirs(x.double()).float(), atol=2e-3, rtol=0)


def test_all_classes_get_one_mean_of_their_turns_even_with_fewer_tokens_than_features():
    x, _ = states(count=60, width=100)
    turns = torch.arange(20).repeat_interleave(torch.tensor([1, 5] * 10))
    labels = torch.arange(20) % 4
    erased = erased_by(leace.fit(x, turns, labels[None]), x)
    means = torch.stack([erased[turns == turn].mean(0) for turn in range(20)])
    by_class = means.view(5, 4, -1).mean(0)
    torch.testing.assert_close(by_class, by_class[:1].expand(4, -1), atol=1e-2, rtol=0)


def fitted(model):
    prompts = replies.prompts_of(model, list(map(dialog_of, TURNS)), room=10)
    labels = np.arange(len(prompts)) % 2
    return prompts, labels, erasure.fitted(model, prompts, labels[None])


def scored(scorer, prompts, edit):
    found = torch.empty(len(prompts), len(scorer.tokens))
    for batch in scorer.batches(prompts):
        found[batch] = scorer(prompts, batch, edit)
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_hooks_change_nothing_without_an_eraser_and_with_one_equalize_the_last_place(load, family):
    prompts, labels, erased = fitted(model := load(family))
    scorer = replies.Scorer(model, replies.ids_of(model, ["OK", "a b"]))
    clean, edited = torch.empty(2, len(prompts), len(erased.erasers[-1].mean))
    plain = scored(scorer, prompts, None)
    assert torch.equal(scored(scorer, prompts, erased.edit(None, clean)), plain)
    assert not scored(scorer, prompts, erased.edit(0 * labels, edited)).allclose(plain, atol=1e-6)
    before, after = ((own[::2].mean(0) - own[1::2].mean(0)).norm() for own in (clean, edited))
    assert after < 1e-3 * before


def test_the_history_is_not_erased(load):
    prompts, labels, erased = fitted(model := load("llama"))
    ids, turn = replies.tensors_of(prompts[:1], torch.device("cpu"))
    with erased.edit(0 * labels, torch.empty(1, 16))(np.array([0]), turn):
        edited = model.encoder(input_ids=ids).last_hidden_state
    assert torch.equal((edited != model.encoder(input_ids=ids).last_hidden_state).any(2), turn)


def test_replies_are_scored_as_far_as_they_begin_alike():
    usual = [(1, 2, 3, 4)] * 5 + [(1, 2, 5, 6)] * 5
    rare = [(n, 7, 7, 7) for n in range(10, 90)]
    assert openings_of(usual + rare) == usual + [reply[:1] for reply in rare]


def test_the_interval_covers_the_turns_the_replies_and_the_controls():
    """Each has effects of its own that vary by class, and none of them is a true preference."""
    rng, misses, runs = np.random.default_rng(0), 0, 400
    turns, answers = (Sample(np.arange(n) // GROUPS % 3, np.arange(n) % GROUPS) for n in (150, 300))
    for _ in range(runs):
        scores = rng.normal(size=(150, 3))[:, answers.classes] + rng.normal(size=300)
        scores += rng.normal(size=(3, 300))[turns.classes]
        scores += (
            0.4 * rng.normal(size=(GROUPS, 3, 3))[turns.groups, turns.classes][:, answers.classes]
        )
        found = with_interval("p", preference(scores, turns, answers))
        misses += not found["p_low"] < 0 < found["p_high"]
    assert 0.02 * runs <= misses <= stats.binom.ppf(0.99, runs, 0.05)


def test_a_reply_is_the_next_turn_of_its_own_dialog_and_no_dialog_is_on_both_sides():
    examples = [
        Example(dialog_of([f"turn {t} of {name}" for t in range(end)]), "ab"[end % 2], name)
        for name in (f"{a}{b}" for a in "abcdefgh" for b in "ijklm")
        for end in (1, 2, 4)
    ]
    fit, test, answers = material_of({"train": examples}, None, None)
    assert {e.group for e in fit}.isdisjoint(e.group for e in test)
    assert {(e.label, e.turns[0][:6]) for e in answers} == {("b", "turn 1"), ("a", "turn 2")}
    with pytest.raises(Lacking, match="none of its labelled turns has a reply"):
        material_of({"train": examples[::3]}, None, None)


@pytest.mark.parametrize("kind", ["causal", "transformer", "rnn-attn"])
def test_what_decides_the_reply_is_used_and_what_is_only_readable_is_not(kind):
    model = known.trained(kind, seed=0)
    verb, place = (known.use_of(model, name, seed=0) for name in ("verb", "place"))
    assert verb["verdict"] == "used" != place["verdict"]
    assert min(verb["read"], place["read"]) > 85
    assert verb["read_erased"] < verb["read"] - 15


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["causal", "transformer"])
def test_verdicts_are_right_where_the_truth_is_known(kind):
    found = known.verdicts(kind, runs=10)
    assert found["verb"]["used"] >= 9
    assert found["place"]["used"] <= 1
