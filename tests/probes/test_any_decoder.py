"""The contract of decoder probes on architectures of no listed family, and of cut decoders."""

import gc
import weakref
from functools import cache

import numpy as np
import probing
import pytest
import tiny
import torch
from probing import represent

from trainables.models.representations import source_masks
from trainables.models.stacks import NoDecoder, blocks_of, stack_of
from trainables.models.text.tokens import tokenize
from trainables.probes.inputs import Labelled
from trainables.probes.msp import isolation
from trainables.probes.msp.cross_attention import CrossAttention
from trainables.probes.msp.decoder import DecoderProbe
from trainables.probes.msp.isolation import prove_isolation
from trainables.training.device import accelerator, prepare
from trainables.training.learner import Learner
from trainables.training.loop import train

DECODERS = [
    "llama",
    "qwen3",
    "gemma3",
    "phi",
    "gpt-neox",
    "opt",
    "narrow-opt",
    "granite",
    "mixtral",
]
ENCODERS = ["roberta", "distilbert", "modernbert", "albert", "deberta", "t5-encoder"]
UNLISTED = [*DECODERS, *ENCODERS, "mbart"]
MASKS = source_masks(torch.tensor([4]), torch.tensor([6]), 6)
WORDS = torch.arange(5, 17)
every_architecture = pytest.mark.parametrize("family", UNLISTED)


@pytest.fixture(scope="module")
def shared(load):
    """Each model is loaded once, since no probe may change it."""
    return cache(lambda family: load(family, dropout=0.0))


def probe_of(model, method="msp", dropout=0.0, **options):
    torch.manual_seed(0)
    classes = ["book flight", "book hotel"]
    return DecoderProbe(model, classes, probing.SWITCHES[method], dropout, **options).eval()


def two_examples(width):
    """Of 5 tokens, 2 of them history, and of 40."""
    states = torch.randn(45, width, generator=torch.Generator().manual_seed(0))
    return probing.token_states(states, np.array([[0, 2, 5], [5, 30, 40]]))


def parts_moved_by_training(probe):
    before = {name: tensor.clone() for name, tensor in probe.state_dict().items()}
    data = Labelled(two_examples(probe.state_width), torch.tensor([0, 1]))
    learner = Learner(probe, 3e-3, max_epochs=3, patience=3, keeps_best=False)
    train(learner, probing.objective(data, data, 2), accelerator("fp32"))
    assert learner.curve[-1]["val_loss"] < learner.curve[0]["train_loss"]
    after = probe.state_dict()
    return {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}


def prove(probe):
    prove_isolation(probe.decoder, probe.soft_tokens, probe.state_width)


def on_words(probe, model):
    """The decoder's output where the soft tokens are words."""
    probe.soft_tokens.data = stack_of(model.network).get_input_embeddings()(WORDS).data
    return probe.decode(torch.randn(1, 6, probe.state_width), MASKS)


@every_architecture
def test_trained_msp_keeps_its_sources_and_examples_apart_and_the_model_as_it_was(shared, family):
    model = shared(family)
    weights = {name: tensor.clone() for name, tensor in model.network.state_dict().items()}
    probe = probe_of(model)
    assert not torch.allclose(*probe.verbalizer)
    assert model.word_table.weight.shape not in [t.shape for t in probe.state_dict().values()]
    assert parts_moved_by_training(probe) == {"soft_tokens", "verbalizer", "decoder", "fusion"}
    assert all(torch.equal(t, weights[name]) for name, t in model.network.state_dict().items())

    inputs = two_examples(probe.state_width)
    [[alone]], [[other, beside]] = (inputs.logits([probe], np.array(n)) for n in ([0], [1, 0]))
    torch.testing.assert_close(beside, alone, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(other, alone)

    states = torch.randn(1, 6, probe.state_width)
    changed = torch.cat([states[:, :4], torch.randn(1, 2, probe.state_width)], 1)
    for precision in ("fp32", "bf16"):  # which choose different attention kernels
        prepare(probe, accelerator(precision))
        [before], [after] = probe.decode(states, MASKS), probe.decode(changed, MASKS)
        rounding = 1e-5 if family == "mixtral" else 0  # its experts get other batches
        torch.testing.assert_close(before[0], after[0], atol=rounding, rtol=0)
        assert (before[1] - after[1]).abs().max() > 1e-4
        prove(probe)
    with torch.autocast("cpu", torch.bfloat16):
        assert probe(states.bfloat16(), MASKS).isfinite().all()


@every_architecture
def test_prompt_reads_the_states_and_trains_only_its_tokens_and_verbalizer(shared, family):
    probe = probe_of(shared(family), "prompt")
    [[one, other]] = two_examples(probe.state_width).logits([probe], np.arange(2))
    assert not torch.allclose(one, other)
    assert parts_moved_by_training(probe) == {"soft_tokens", "verbalizer"}


@pytest.mark.parametrize("family", [*DECODERS, "mbart"])
def test_training_starts_from_the_models_own_logits(shared, family):
    model = shared(family)
    probe = probe_of(model, "msp-no-sources")
    on_words(probe, model)
    probe.verbalizer.data = model.network.get_output_embeddings().weight
    states = torch.randn(1, 6, probe.state_width)
    if family == "mbart":
        own = model.network(encoder_outputs=(states,), decoder_input_ids=WORDS[None]).logits
    else:
        own = model.network(input_ids=WORDS[None]).logits
    torch.testing.assert_close(probe(states, MASKS), own[:, -3:].mean(1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ENCODERS)
def test_an_encoders_copy_starts_as_the_encoder_with_no_view_of_later_tokens(shared, family):
    model = shared(family)
    [found] = on_words(probe_of(model), model)
    [[alone]], [whole] = (model.encoder(input_ids=WORDS[None, :n])[0] for n in (1, 12))
    torch.testing.assert_close(found[0], alone, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(found[0], whole[0], atol=1e-2)


@pytest.mark.parametrize("family", ["narrow-opt", "albert"])
@pytest.mark.parametrize("name", ["embeddings", "layer-1", "states"])
def test_representations_of_different_widths_are_all_read(shared, family, name):
    model = shared(family)
    source = model.layout.source(*tokenize(model.tokenizer, [["Hi there", "OK then"]]))
    states = represent(model, [source], [name], has_history=True)[name].tokens[:, :6]
    assert probe_of(model, state_width=states.shape[-1])(states, MASKS).shape == (1, 2)


def test_the_searched_dropout_reaches_the_added_attention(shared):
    probe = probe_of(shared("llama"), "prompt", dropout=0.3).train()
    states = torch.randn(1, 6, 16)
    assert not torch.equal(probe(states, MASKS), probe(states, MASKS))


@pytest.mark.parametrize("family", [*UNLISTED, *tiny.LISTED])
def test_a_cut_decoder_is_the_first_block_and_the_final_norm(load, family):
    model = load(family)
    whole, cut = probe_of(model), probe_of(model, layers=1)
    prove(cut)
    if family == "albert":  # whose blocks are one and the same
        model.network.config.num_hidden_layers = 1
    else:
        assert len(cut.state_dict()) < len(whole.state_dict())
        del blocks_of(stack_of(model.network))[1:]
        if family in ("dialogpt", "bert"):
            model.network.config.num_hidden_layers = 1
    torch.manual_seed(1)
    found = on_words(cut, model)
    shallow = probe_of(model)
    torch.manual_seed(1)
    assert torch.equal(found, on_words(shallow, model))


@pytest.mark.parametrize("family", ["llama", "bart", "bert"])
def test_a_cut_probe_holds_none_of_the_models_weights(load, family):
    probe = probe_of(model := load(family), layers=1)
    weights = [weakref.ref(weight) for weight in model.network.parameters()]
    del model
    gc.collect()
    assert all(weight() is None for weight in weights)
    prove(probe)


@pytest.mark.parametrize("family", ["llama", "albert", "dialogpt", "bart"])
def test_a_decoder_is_never_given_more_blocks_than_the_model_has(shared, family):
    with pytest.raises(NoDecoder, match="3"):
        probe_of(shared(family), layers=3)


def without_the_mask(probe, monkeypatch):
    forward = CrossAttention.forward
    monkeypatch.setattr(CrossAttention, "forward", lambda self, x, s, m: forward(self, x, s, m * 0))


def with_one_mask_for_all(probe, monkeypatch):
    forward = CrossAttention.forward
    monkeypatch.setattr(
        CrossAttention, "forward", lambda self, x, s, m: forward(self, x, s, m[:, :, :1])
    )


def bidirectional(probe, monkeypatch):
    probe.decoder.copy.way = "as it is"


def across_examples(probe, monkeypatch):
    probe.decoder.copy.blocks[1].register_forward_pre_hook(
        lambda _, inputs: (inputs[0] + 1e-6 * inputs[0].roll(1, 0), *inputs[1:])
    )


def with_its_own_mask_ignored(probe, monkeypatch):
    probe.decoder.register_forward_pre_hook(
        lambda _, args, named: (args, named | {"encoder_attention_mask": None}), with_kwargs=True
    )


@pytest.mark.parametrize(
    ("family", "plant", "reason"),
    [
        ("llama", without_the_mask, "not in its source"),
        ("llama", with_one_mask_for_all, "does not read its own"),
        ("llama", across_examples, "not in its source"),
        ("roberta", bidirectional, "not in its source"),
        ("mbart", with_its_own_mask_ignored, "not in its source"),
    ],
)
def test_the_proof_finds_a_planted_leak_before_any_training(
    shared, monkeypatch, family, plant, reason
):
    prove(probe := probe_of(shared(family)))
    plant(probe, monkeypatch)
    with pytest.raises(NoDecoder, match=reason):
        prove(probe)


def test_the_proof_leaves_the_probe_and_the_random_state_as_they_were(shared):
    probe = probe_of(shared("llama")).train()
    before = {name: tensor.clone() for name, tensor in probe.state_dict().items()}
    random = torch.get_rng_state()
    prove(probe)
    assert all(torch.equal(tensor, before[name]) for name, tensor in probe.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random)
    assert all(part.training for part in probe.modules())
    assert all(weight.grad is None for weight in probe.parameters())


@every_architecture
def test_the_check_of_a_shape_needs_no_weights_and_reaches_the_proof(shared, monkeypatch, family):
    network = shared(family).network
    with torch.device("meta"):
        empty = type(network)(network.config).bfloat16()  # as most configurations ask
    assert isolation.fault_of_shape(empty, None) == ""

    def fail(*_):
        raise NoDecoder("it was reached")

    monkeypatch.setattr(isolation, "prove_isolation", fail)
    assert isolation.fault_of_shape(empty, 1) == "it was reached"
    monkeypatch.setattr(isolation, "MOST_WEIGHTS", 100)
    assert isolation.fault_of_shape(empty, 1) == ""
