"""A causal model reads a dialog once for all the examples that are prefixes of it."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from trainables.data.records import dialog_of
from trainables.jobs import Features, Pretrained
from trainables.models import dialog_model
from trainables.models.text.prefixes import longest_continuations
from trainables.stages import encode
from trainables.store import features

ONE, TWO = ["Hi", "book a flight", "yes", "no hotel"], ["Hi", "OK", "cancel"]
DIALOGS = [*(ONE[:n] for n in (3, 1, 4, 2, 3)), TWO, TWO[:2], ["the hotel"], ["x" * 150, "a"]]
TOKENS = Features(
    model=Pretrained(identity="", path=""), representation="states", per_token=True, history=True
)
NAMES = ("embeddings", "states", "layer-1:words", "states:last", "combined")
WANTED = [TOKENS, *(TOKENS.but(representation=name, per_token=False) for name in NAMES)]


@torch.no_grad()
def encoded(model, dialogs, folder):
    folders = [folder / str(n) for n in range(len(WANTED))]
    for each in folders:
        each.mkdir(parents=True)
    sources = model.sources(list(map(dialog_of, dialogs)))
    encode.write(model, sources, dict(zip(folders, WANTED, strict=True)))
    [states], spans, _ = vars(features.Encoded.whole(folders[0]).tokens("cpu")).values()
    tokens = np.concatenate([states[first : first + length] for first, _, length, _ in spans])
    return [torch.from_numpy(tokens), *(features.Encoded.whole(f).vectors() for f in folders[1:])]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("family", ["dialogpt", "llama", "gemma3", "mixtral", "opt"])
def test_shared_rows_give_the_features_of_each_example_alone(load, family, plain, tmp_path):
    model = load(family, plain=plain)
    model.network.eval()
    assert model.layers.are_causal
    rows = []
    with model.word_table.register_forward_hook(lambda _, ids, __: rows.append(len(ids[0]))):
        together = encoded(model, DIALOGS, tmp_path / "together")
    alone = [encoded(model, [turns], tmp_path / str(n)) for n, turns in enumerate(DIALOGS)]
    for found, expected in zip(together, zip(*alone, strict=True), strict=True):
        torch.testing.assert_close(found, torch.cat(expected), atol=2e-5, rtol=1e-4)
    assert max(rows) == (8 if family == "opt" and plain else 4)  # OPT's text ends with a token


def test_a_decoder_that_reads_both_ways_shares_nothing(tmp_path):
    folder = tiny.save("gemma3", tmp_path)
    tiny.edit_json(folder / "config.json", use_bidirectional_attention=True)
    model = dialog_model.load(folder)
    model.network.eval()
    sources = model.sources(list(map(dialog_of, DIALOGS)))
    assert not model.layers.are_causal
    assert np.array_equal(longest_continuations(model, sources), range(len(DIALOGS)))


def test_a_truncated_example_is_no_prefix(load):
    model = load("dialogpt")
    model.network.eval()
    layout = replace(model.layout, positions=5)
    sources = [layout.source([[5, 6], [7], [8]][:n]) for n in (1, 2, 3)]
    assert longest_continuations(model, sources).tolist() == [1, 1, 2]
