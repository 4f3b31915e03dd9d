import numpy as np
import probing
import pytest
import tiny
import torch

from trainables.models.representations import source_masks
from trainables.probes.inputs import Labelled
from trainables.probes.msp.decoder import DecoderProbe
from trainables.probes.msp.last_block import narrow
from trainables.training.device import accelerator, prepare
from trainables.training.learner import Learner
from trainables.training.loop import train

CLASSES = ["book flight", "book hotel"]
DECODER_METHODS = list(probing.SWITCHES)
every_family = pytest.mark.parametrize("family", tiny.LISTED)


def probe_of(model, method="msp", dropout=0.0):
    torch.manual_seed(0)
    return DecoderProbe(model, CLASSES, probing.SWITCHES[method], dropout).eval()


def two_examples():
    """Of 5 tokens, 2 of them history, and of 40."""
    states = torch.randn(45, 16, generator=torch.Generator().manual_seed(0))
    return probing.token_states(states, np.array([[0, 2, 5], [5, 30, 40]]))


def trained(probe):
    data = Labelled(two_examples(), torch.tensor([0, 1]))
    learner = Learner(probe, 1e-2, max_epochs=4, patience=4, keeps_best=False)
    train(learner, probing.objective(data, data, 2), accelerator("fp32"))
    return learner


@every_family
@pytest.mark.parametrize("method", DECODER_METHODS)
def test_logits_do_not_depend_on_the_batch(load, family, method):
    probe, inputs = probe_of(load(family), method), two_examples()
    [[alone]] = inputs.logits([probe], np.array([0]))
    [[other, beside]] = inputs.logits([probe], np.array([1, 0]))
    torch.testing.assert_close(beside, alone)
    assert not torch.allclose(other, alone)


@every_family
@pytest.mark.parametrize("precision", ["fp32", "bf16"])  # which choose different attention kernels
def test_each_soft_token_reads_only_its_source(load, family, precision):
    probe = probe_of(load(family))
    prepare(probe, accelerator(precision))
    states = torch.randn(1, 6, 16)
    masks = source_masks(torch.tensor([4]), torch.tensor([6]), 6)
    changed = torch.cat([states[:, :4], torch.randn(1, 2, 16)], 1)
    [before], [after] = probe.decode(states, masks), probe.decode(changed, masks)
    assert torch.equal(before[0], after[0])
    assert not torch.allclose(before[1], after[1])

    unmasked = probe_of(load(family), "msp-no-sources")
    assert not torch.allclose(
        unmasked.decode(states, masks)[0, 0], unmasked.decode(changed, masks)[0, 0]
    )


@every_family
def test_msp_learns_and_leaves_the_model_bit_for_bit(load, family):
    model = load(family, dropout=0.0)
    before = {name: tensor.clone() for name, tensor in model.network.state_dict().items()}
    curve = trained(probe_of(model)).curve
    assert curve[-1]["val_loss"] < curve[0]["train_loss"]
    assert all(
        torch.equal(tensor, before[name]) for name, tensor in model.network.state_dict().items()
    )


@every_family
@pytest.mark.parametrize(
    ("method", "parts"),
    [
        ("prompt", {"soft_tokens", "verbalizer"}),
        ("msp-no-fusion", {"soft_tokens", "verbalizer", "decoder"}),
        ("msp", {"soft_tokens", "verbalizer", "decoder", "fusion"}),
    ],
)
def test_each_method_trains_its_own_parts(load, family, method, parts):
    probe = probe_of(load(family), method)
    before = {name: tensor.clone() for name, tensor in probe.state_dict().items()}
    trained(probe)
    moved = [
        name for name, tensor in probe.state_dict().items() if not torch.equal(tensor, before[name])
    ]
    assert {name.split(".")[0] for name in moved} == parts


@every_family
def test_the_verbalizer_starts_from_every_piece_of_a_label(load, family):
    model = load(family)
    flight, hotel = probe_of(model).verbalizer
    assert not torch.allclose(flight, hotel)
    pieces = model.tokenizer.encode(" book hotel", add_special_tokens=False)
    torch.testing.assert_close(hotel, model.word_table.weight[pieces].mean(0))


@every_family
def test_the_probe_holds_no_vocabulary_table(load, family):
    model = load(family)
    assert model.word_table.weight.shape not in [p.shape for p in probe_of(model).parameters()]


@every_family
def test_the_searched_dropout_reaches_the_decoder(load, family):
    def is_noisy(dropout):
        probe = probe_of(load(family, dropout=dropout), "msp-no-fusion", dropout).train()
        first, second = (two_examples().logits([probe], np.arange(2)) for _ in range(2))
        return not torch.equal(first, second)

    assert is_noisy(0.3)
    assert not is_noisy(0.0)


@pytest.mark.parametrize("family", ["bart", "blenderbot", "blenderbot-small", "t5", "transformer"])
def test_soft_tokens_that_are_words_give_the_models_own_logits(load, family):
    """So the embedding scale, the causal mask and T5's output scale are all the model's."""
    model = load(family)
    probe, ids = probe_of(model, "prompt"), torch.arange(5, 17)
    probe.soft_tokens.data = model.word_table(ids)
    probe.verbalizer.data = model.network.get_output_embeddings().weight
    states = torch.randn(1, 6, 16)
    own = model.network.eval()(encoder_outputs=(states,), decoder_input_ids=ids[None]).logits
    masks = source_masks(torch.tensor([4]), torch.tensor([6]), 6)
    torch.testing.assert_close(probe(states, masks), own[:, -3:].mean(1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["dialogpt", "bert"])
def test_a_lone_stack_lends_the_decoder_its_weights(load, family):
    model = load(family)
    own, copy = model.encoder.state_dict(), probe_of(model).decoder.state_dict()
    shared = own.keys() & copy.keys()
    assert len(shared) == len(own) - 1  # all but the word table
    assert all(torch.equal(own[name], copy[name]) for name in shared)
    assert all("cross" in name for name in copy.keys() - shared)


@pytest.mark.parametrize("family", ["bart", "blenderbot", "blenderbot-small", "transformer"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_narrowed_last_block_gives_the_same_logits_and_gradients(load, family, attention):
    found = []
    for probe in (probe_of(load(family)), narrow(probe_of(load(family)))):
        probe.decoder.set_attn_implementation(attention)
        inputs = two_examples().batch(np.arange(2))
        (logits := probe(*inputs)).square().sum().backward()
        found.append([logits, *(weight.grad for weight in probe.parameters())])
    assert probe.decode(*inputs).shape[1] == 3
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
