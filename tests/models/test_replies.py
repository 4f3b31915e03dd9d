"""Scoring replies after one pass over their prompt."""

import numpy as np
import pytest
import torch

from trainables.data.records import dialog_of
from trainables.models import replies
from trainables.models.likelihood import token_losses
from trainables.models.text.responses import Responses

DIALOGS = [dialog_of(turns) for turns in (["Hi"], ["OK"], ["Hi", "a b", "book it"])]
REPLIES = ["OK", "a", "a b c", "a b d", "no!"]


def by_a_whole_pass(model, dialog, reply):
    turns = [message.text for message in dialog]
    responses = Responses(model, [dialog_of([*turns, reply])])
    losses = token_losses(model.network, responses.batch(np.array([len(responses) - 1])))
    [ids] = replies.ids_of(model, [reply])
    return -float(losses[-len(ids) :].sum())


@pytest.mark.parametrize("rows", [1000, 2])
@pytest.mark.parametrize("family", ["llama", "dialogpt", "bart", "t5", "rnn-attn", "mamba"])
@torch.no_grad()
def test_each_reply_scores_as_in_a_pass_of_its_own(load, family, rows):
    model = load(family)
    prompts = replies.prompts_of(model, DIALOGS, room=10)
    scorer = replies.Scorer(model, replies.ids_of(model, REPLIES))
    scorer.rows, found = rows, torch.empty(len(DIALOGS), len(REPLIES))
    for batch in scorer.batches(prompts):
        found[batch] = scorer(prompts, batch)
    expected = [[by_a_whole_pass(model, dialog, reply) for reply in REPLIES] for dialog in DIALOGS]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_transformer_reads_its_prompt_once(load):
    model, read = load("llama"), []
    prompts = replies.prompts_of(model, DIALOGS[2:], room=10)
    scorer = replies.Scorer(model, replies.ids_of(model, REPLIES))
    scorer(prompts, np.array([0]))  # which tries the cache
    model.word_table.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    scorer(prompts, np.array([0]))
    assert read == [len(prompts[0].opening) + len(prompts[0].ids), scorer.stems.numel()]


def test_replies_that_begin_alike_share_a_stem():
    assert replies.stems_of([(1,), (2, 9), (2, 3, 9), (2, 3, 8), (4, 9)]) == [(2, 3), (4,)]


def test_large_logits_are_not_rounded_under_bf16(load):
    model = load("dialogpt")
    head = model.network.get_output_embeddings()
    head.bias = torch.nn.Parameter(torch.full((len(head.weight),), 1000.0))
    prompts = replies.prompts_of(model, DIALOGS[:1], room=10)
    scorer = replies.Scorer(model, replies.ids_of(model, REPLIES))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = scorer(prompts, np.array([0]))
    torch.testing.assert_close(rounded, scorer(prompts, np.array([0])), atol=0.15, rtol=0)
