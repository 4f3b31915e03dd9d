import math

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from trainables.data.records import dialog_of
from trainables.models.likelihood import totals
from trainables.models.text.responses import UNSCORED, Responses, windows
from trainables.models.text.tokens import tokenize
from trainables.stages.finetune import objective
from trainables.training.device import accelerator, prepare

ONE, FIFTY = "a", " ".join(["a", "!"] * 25)
DIALOGS = [["hi", ONE], ["ok", FIFTY], ["hi ok", ONE, "no"], *([f"{n} .", "yes"] for n in range(5))]


@torch.no_grad()
def by_hand(model, dialogs):
    """One response at a time, unpadded, through the network's ordinary forward pass."""
    layout, network, losses = model.layout, model.network.eval(), []
    for turns in tokenize(model.tokenizer, dialogs):
        for n in range(1, len(turns)):
            target = [*turns[n], model.tokenizer.eos_token_id]
            if model.family.kind == "decoder":
                past = [id for k in range(n) for id in (*turns[k], *layout.separator(k))]
                logits = network(torch.tensor([[*layout.opening, *past, *target[:-1]]])).logits
            else:
                source = torch.tensor([layout.source(turns[:n]).row.tolist()])
                start = [network.config.decoder_start_token_id, *layout.opening]
                logits = network(
                    input_ids=source,
                    attention_mask=torch.ones_like(source),
                    decoder_input_ids=torch.tensor([[*start, *target[:-1]]]),
                ).logits
            scores = logits[0, -len(target) :].log_softmax(-1)
            losses += [-float(scores[at, id]) for at, id in enumerate(target)]
    return losses


@pytest.mark.parametrize("family", tiny.GENERATORS)
def test_the_attention_of_bf16_training_hides_the_future_and_the_padding(load, family):
    model = load(family)
    losses = by_hand(model, DIALOGS)
    prepare(model.network, accelerator("bf16"))
    del model.network.forward  # accelerate's, which would round to bf16
    nats, _ = totals(
        model.network, Responses(model, map(dialog_of, DIALOGS)), 7, accelerator("fp32")
    )
    assert nats.sum() == pytest.approx(sum(losses), rel=1e-6)


@pytest.mark.parametrize("family", tiny.GENERATORS)
def test_perplexity_is_weighted_by_token_at_any_batch_size(load, family):
    model = load(family)
    losses = by_hand(model, DIALOGS)
    for batch_size in (1, 2, 7):
        nats, tokens = totals(
            model.network,
            Responses(model, map(dialog_of, DIALOGS)),
            batch_size,
            accelerator("fp32"),
        )
        assert tokens.sum() == len(losses)
        perplexity = math.exp(nats.sum() / tokens.sum())
        assert perplexity == pytest.approx(math.exp(np.mean(losses)), rel=1e-4)


def test_the_end_token_is_scored_where_it_also_pads(load):
    model = load("dialogpt")
    end = model.tokenizer.eos_token_id
    model.tokenizer.pad_token = model.tokenizer.eos_token
    batch = Responses(model, map(dialog_of, [["Hi", "OK"], ["Hi", "a long answer"]])).batch(
        np.arange(2)
    )
    assert batch["input_ids"][0, -1] == end  # padding
    short = batch["labels"][0]
    assert short[short != UNSCORED].tolist() == [model.tokenizer.convert_tokens_to_ids("OK"), end]


@pytest.mark.parametrize("family", tiny.GENERATORS)
def test_a_dialog_longer_than_the_model_is_scored_whole(load, family):
    model = load(family)
    dialog = ["a ! " * 150, "ok", "! a " * 100]
    [turns] = tokenize(model.tokenizer, [dialog])
    responses = Responses(model, map(dialog_of, [dialog]))
    batch = responses.batch(np.arange(len(responses)))
    assert max(tensor.shape[1] for tensor in batch.values()) == tiny.POSITIONS
    end = model.tokenizer.eos_token_id
    assert batch["labels"][batch["labels"] != UNSCORED].tolist() == [*turns[1], end, *turns[2], end]
    assert np.isfinite(totals(model.network, responses, 2, accelerator("fp32")).nats).all()
    if "attention_mask" in batch:  # the turn being answered ends the source
        ending = [*turns[1], *model.layout.closing]
        assert batch["input_ids"][-1, -len(ending) :].tolist() == ending


@settings(derandomize=True)
@given(st.integers(0, 50), st.integers(1, 200), st.integers(2, 40))
def test_windows_score_each_token_once_and_with_context(first, length, room):
    spans = list(windows(0, first, first + length, room))
    assert [at for _, a, b in spans for at in range(a, b)] == list(range(first, first + length))
    assert all(end - start <= room for start, _, end in spans)
    assert all(scored - start >= min(scored, room // 2) for start, scored, _ in spans)


def test_a_training_batch_holds_like_sources_but_responses_of_any_length(load):
    random = np.random.default_rng(0)
    dialogs = [[" ".join(["a"] * n) for n in random.integers(1, 20, 2)] for _ in range(800)]
    rows = Responses(load("bart"), map(dialog_of, dialogs))
    batches = objective(rows, rows, 16, None, accelerator("fp32")).batches(random)
    sources, responses = np.mean([rows.lengths[batch].std(0) for batch in batches], 0)
    assert sources < 0.1 * rows.lengths[:, 0].std()
    assert responses > 0.8 * rows.lengths[:, 1].std()
