"""What a job gets when it loads a model, whatever the check has seen before."""

import shutil

import pytest
import tiny
import torch
import transformers as hf
from probing import represent

from trainables.data.records import dialog_of
from trainables.models import dialog_model
from trainables.models.checkpoint.files import CheckpointError
from trainables.models.likelihood import token_losses
from trainables.models.text.responses import Responses
from trainables.models.text.tokens import tokenize
from trainables.probes.methods import MSP
from trainables.probes.msp.decoder import DecoderProbe


@pytest.fixture
def copy(checkpoint, tmp_path):
    return lambda family: shutil.copytree(checkpoint(family), tmp_path / family)


@torch.no_grad()
def represented(model, name="states"):
    sources = map(model.layout.source, tokenize(model.tokenizer, [["Hi!", "OK"], ["a"]]))
    return represent(model, list(sources), [name], has_history=True)[name]


def without(part):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if part not in name}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (without("layer.1.output.dense.bias"), "left random: encoder.layer.1.output.dense.bias"),
        (lambda t: t | {"bert.embeddings.LayerNorm.bias": torch.ones(3)}, "LayerNorm.bias is"),
    ],
)
def test_no_weight_in_use_is_left_random(copy, change, said):
    tiny.edit_weights(folder := copy("bert"), change)
    with pytest.raises(CheckpointError, match=said):
        dialog_model.load(folder)


def test_without_its_output_layer_a_model_gives_its_states_and_no_loss(copy, load):
    tiny.edit_weights(folder := copy("llama"), without("lm_head"))
    model = dialog_model.load(folder)
    assert torch.equal(represented(model).pooled, represented(load("llama")).pooled)
    with pytest.raises(CheckpointError, match="no output layer"):
        token_losses(model.network, Responses(model, map(dialog_of, [["Hi", "OK"]])).batch([0]))


def test_a_saved_model_keeps_its_settings_for_generation(copy, tmp_path):
    tiny.edit_json((folder := copy("llama")) / "generation_config.json", eos_token_id=[0, 2])
    dialog_model.load(folder).save(tmp_path / "saved")
    assert hf.GenerationConfig.from_pretrained(tmp_path / "saved").eos_token_id == [0, 2]


def test_a_decoder_probe_never_starts_from_a_random_output_layer(copy):
    tiny.edit_json((folder := copy("dialogpt")) / "config.json", tie_word_embeddings=False)
    with pytest.raises(CheckpointError, match="no output layer"):
        DecoderProbe(dialog_model.load(folder), ["yes", "no"], MSP, 0.1)


@pytest.mark.parametrize("claims_a_decoder", [False, True])
@pytest.mark.parametrize(
    ("family", "kind"), [("t5-encoder", hf.T5EncoderModel), ("mt5-encoder", hf.MT5EncoderModel)]
)
def test_an_encoder_of_t5_gives_the_states_of_transformers(copy, family, kind, claims_a_decoder):
    reference = kind.from_pretrained(folder := copy(family))
    tiny.edit_json(folder / "config.json", is_encoder_decoder=claims_a_decoder)
    model = dialog_model.load(folder)
    expected = reference(torch.tensor([model.tokenizer.encode("Hi!</s>OK")])).last_hidden_state
    torch.testing.assert_close(represented(model).tokens[:1], expected)
    assert not model.family.generates


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_loaded_weights_do_not_follow_their_file(copy, load, name):
    folder = copy("bert")
    if name.endswith(".bin"):
        torch.save(load("bert").network.state_dict(), folder / name)
        (folder / "model.safetensors").unlink()
    model = dialog_model.load(folder)
    with (folder / name).open("r+b") as file:
        file.write(bytes((folder / name).stat().st_size))
    assert torch.equal(represented(model).pooled, represented(load("bert")).pooled)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("family", ["bert", "llama", "rnn"])
def test_states_that_are_not_numbers_fail_with_that_reason(load, family, value):
    model = load(family)
    model.word_table.weight.data[model.layout.closing[0], 0] = value
    with pytest.raises(ArithmeticError, match="`embeddings` holds values that are not numbers"):
        represented(model, "embeddings")
    with pytest.raises(ArithmeticError, match="`combined` holds values that are not numbers"):
        represented(model, "combined")


def test_a_layer_below_the_one_that_is_not_numbers_can_be_probed(load):
    model = load("bert")
    sound = represented(model, "layer-1").pooled
    model.network.encoder.layer[1].output.dense.bias.data[0] = float("nan")
    assert torch.equal(represented(model, "layer-1").pooled, sound)
    with pytest.raises(ArithmeticError, match="`states` holds values that are not numbers"):
        represented(model)
