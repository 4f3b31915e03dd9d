from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from probing import represent

from trainables.models.text.perturbations import shuffled
from trainables.models.text.tokens import tokenize

SHORT, LONG = ["hi", "ok"], ["book a flight", "yes yes", "no ! cancel the hotel"]


@torch.no_grad()
def read(model, sources, names, has_history=True):
    model.network.eval()
    return represent(model, sources, names, has_history=has_history)


@pytest.mark.parametrize("family", tiny.TRANSFORMERS)
def test_words_and_last_read_the_turns_own_tokens(load, family):
    model = load(family)
    short, turns = tokenize(model.tokenizer, [SHORT, LONG])
    names = [
        f"{v}{p}" for v in ("embeddings", "states", "layer-1") for p in ("", ":words", ":last")
    ]
    sources = [model.layout.source(each) for each in (short, turns)]
    found = read(model, sources, [*names, "combined:last"])
    second = len(turns[0]) + len(model.layout.separator(0))
    third = second + len(turns[1]) + len(model.layout.separator(1))
    history = [*range(len(turns[0])), *range(second, second + len(turns[1]))]
    for vectors in ("embeddings", "states", "layer-1"):
        tokens = found[vectors].tokens[1]
        current = tokens[third : third + len(turns[2])]
        words = torch.cat([tokens[history].mean(0), current.mean(0)])
        torch.testing.assert_close(found[f"{vectors}:words"].pooled[1], words)
        assert torch.equal(found[f"{vectors}:last"].pooled[1], current[-1])
    ends = model.embed(torch.tensor([short[-1][-1], turns[-1][-1]]))
    both = torch.cat([ends, found["states:last"].pooled], 1)
    assert torch.equal(found["combined:last"].pooled, both)


def test_a_history_cut_down_to_its_separator_is_no_history(load):
    model = load("dialogpt")
    source = replace(model.layout, positions=4).source([[5, 6], [7, 8]])
    assert list(source.ids) == [0, 7, 8, 0]
    [pooled] = read(model, [source], ["embeddings:words"])["embeddings:words"].pooled
    assert torch.equal(pooled, model.embed(torch.tensor([7, 8])).mean(0).repeat(2))


def test_a_turn_without_tokens_does_not_borrow_from_its_history(load):
    model = load("bert")
    found = read(model, [model.layout.source([[7], []])], ["states:words", "states:last"])
    assert not found["states:last"].pooled.any()
    history, current = found["states:words"].pooled.chunk(2, 1)
    assert history.any()
    assert not current.any()


def test_shuffling_changes_the_last_word_and_not_the_mean_of_the_words(load):
    model = load("llama")
    turns = [list(range(10, 20)), list(range(20, 40))]
    mixed = shuffled(model.layout.source(turns), np.random.default_rng(0))
    names = ["embeddings:words", "embeddings:last"]
    found = read(model, [model.layout.source(turns), mixed], names)
    torch.testing.assert_close(*found["embeddings:words"].pooled)
    last = int(mixed.ids[-2])
    assert last in turns[1][:-1]
    assert torch.equal(found["embeddings:last"].pooled[1], model.embed(torch.tensor(last)))
