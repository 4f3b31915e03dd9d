"""What saves memory or time on a large model leaves its numbers as they are."""

import pytest
import tiny
import torch

from trainables.data.records import dialog_of
from trainables.models import likelihood
from trainables.models.layers import LAST
from trainables.models.stacks import blocks_of, stack_of
from trainables.models.text.perturbations import untrained
from trainables.models.text.responses import Responses
from trainables.probes.methods import MSP
from trainables.probes.msp.decoder import DecoderProbe

DIALOGS = [["Hi!", "OK, book a flight", "no"], ["a hotel", "yes"]]
IDS = torch.tensor([[5, 9, 7, 11, 6], [8, 6, 5, 0, 0]])
WITH_DECODER_PROBES = [*tiny.TRANSFORMERS, "mixtral", *(set(tiny.OTHERS) - {"longformer"})]


@pytest.mark.parametrize("family", [*tiny.TRANSFORMERS, *tiny.OTHERS])
@torch.no_grad()
def test_the_pass_stops_at_the_highest_layer_that_is_asked_for(load, family):
    model, mask = load(family), IDS > 0
    whole = model.encoder(input_ids=IDS, attention_mask=mask.long(), output_hidden_states=True)
    for wanted in ({0}, {1}, {0, 2}, {1, LAST}):
        model.layers.read(IDS, mask, wanted, (found := {}).__setitem__)
        for n in wanted:
            expected = whole.last_hidden_state if n == LAST else whole.hidden_states[n]
            torch.testing.assert_close(found[n][mask], expected[mask])
    ran = []
    for block in blocks_of(model.encoder):
        block.register_forward_hook(lambda *_: ran.append(1))
    model.layers.read(IDS, mask, {0, 1}, lambda n, _: ran.append(f"kept {n}"))
    is_padded = family == "longformer"  # so its blocks' inputs are not its layers
    assert ran == ([1, 1, "kept 0", "kept 1"] if is_padded else ["kept 0", 1, "kept 1"])


@pytest.mark.parametrize("family", sorted(WITH_DECODER_PROBES))
def test_a_cut_decoder_is_the_same_without_loading_the_other_blocks(load, family):
    def probe(model):
        torch.manual_seed(0)
        return DecoderProbe(model, ["yes", "no"], MSP, 0.1, layers=1).eval()

    cut = load(family, layers=1)
    assert len(blocks_of(stack_of(cut.network))) == 1
    ours, theirs = probe(cut), probe(load(family))
    states, masks = torch.randn(2, 5, ours.state_width), torch.ones(2, 3, 5, dtype=torch.bool)
    assert torch.equal(ours(states, masks), theirs(states, masks))


@pytest.mark.parametrize("family", [*tiny.GENERATORS, "granite", "gemma3", "nested"])
def test_logits_in_chunks_give_the_same_losses_gradients_and_dropout(load, monkeypatch, family):
    model = load(family, dropout=0.2)
    network, responses = model.network.train(), Responses(model, map(dialog_of, DIALOGS))
    batch, head, sizes = responses.batch(range(len(responses))), network.get_output_embeddings(), []
    head.register_forward_hook(lambda _, __, logits: sizes.append(logits.shape[1]))

    def step():
        torch.manual_seed(0)
        losses = likelihood.token_losses(network, batch)
        gradients = torch.autograd.grad(losses.sum(), [model.word_table.weight, head.weight])
        return losses, gradients, torch.rand(1)

    whole = step()
    assert sizes.pop() > 3
    monkeypatch.setattr(likelihood, "LOGITS_AT_ONCE", 3 * len(head.weight))
    torch.testing.assert_close(step(), whole, atol=1e-4, rtol=1e-4)
    assert max(sizes) == 3


@pytest.mark.parametrize("family", ["llama", "dialogpt", "bart", "t5"])
@torch.no_grad()
def test_weights_in_bf16_are_scored_with_logits_in_fp32(load, family):
    exact, halved = load(family), load(family, dtype="bf16")
    assert untrained(halved).word_table.weight.dtype == torch.bfloat16
    likelihood.keep_logits_exact(halved.network)
    assert halved.word_table.weight.dtype == torch.bfloat16
    assert halved.network.get_output_embeddings()(halved.word_table.weight).dtype == torch.float32
    batch = Responses(exact, map(dialog_of, DIALOGS)).batch([0, 1])
    ours, theirs = (likelihood.token_losses(m.network, batch).mean() for m in (halved, exact))
    assert ours.item() == pytest.approx(theirs.item(), rel=0.02)
