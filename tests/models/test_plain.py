"""`format: plain`, against a few lines of transformers."""

import math

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

import sweeper
from trainables.data.records import Message, dialog_of
from trainables.models.likelihood import totals
from trainables.models.text.perturbations import without_history
from trainables.models.text.reader import Reader
from trainables.models.text.responses import Responses
from trainables.training.device import accelerator

DIALOGS = [["Hi!", "OK, book a flight.", "no ?"], ["the hotel", "yes"], ["Hi"]]
LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}


@pytest.mark.parametrize("family", ["llama", "dialogpt", "bert", "roberta", "bart", "t5"])
@pytest.mark.parametrize("pooling", ["", ":words", ":last"])
def test_features_are_those_of_a_short_script(checkpoint, family, pooling):
    folder = checkpoint(family)
    tokenizer, network = (
        hf.AutoTokenizer.from_pretrained(folder),
        hf.AutoModel.from_pretrained(folder),
    )
    network = network.get_encoder() if network.config.is_encoder_decoder else network
    expected = []
    for turns in DIALOGS:
        text = "\n".join(turns)
        inputs = tokenizer(text, return_tensors="pt", return_offsets_mapping=True)
        spans = inputs.pop("offset_mapping")[0].tolist()
        with torch.no_grad():
            states = network(inputs.input_ids, output_hidden_states=True).hidden_states[1][0]
        border = len(text) - len(turns[-1])
        own = [n for n, of in enumerate(inputs.sequence_ids()) if of == 0]
        words = [n for n in own if text[slice(*spans[n])] != "\n"]
        if pooling == "":
            words = list(range(own[0], len(states)))
        current = [n for n in words if spans[n][1] > border or n > own[-1]]
        history = [n for n in words if n not in current] or current
        means = torch.cat([states[history].mean(0), states[current].mean(0)])
        expected.append(states[own[-1]] if pooling == ":last" else means)
    found = sweeper.encode({"path": folder, "format": "plain"}, DIALOGS, f"layer-1{pooling}")
    np.testing.assert_allclose(found, torch.stack(expected), atol=2e-4)


def joining():
    """As Qwen's and Llama 3's tokenizers, it makes one token of a full stop and a line break."""
    symbols = [*pre_tokenizers.ByteLevel.alphabet(), ".Ċ", "<|end|>"]
    backend = Tokenizer(models.BPE(tiny.numbered(symbols), [(".", "Ċ")]))
    split = pre_tokenizers.Split(Regex(r" ?\w+| ?[^\s\w]+\n*|\s+"), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
    backend.decoder = decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>")


@pytest.mark.parametrize("encoded", [True, False])
def test_a_token_that_spans_a_line_break_belongs_to_its_turn(encoded):
    tokenizer, dialog = joining(), ["Hi.", "é 你 <|end|>", "OK."]
    reader = Reader(tokenizer, LLAMA, None, plain=True)
    given = [dialog_of(dialog)]
    [(layout, turns, *_)] = reader.read(given) if encoded else next(reader.passages(given))
    last = "OK." if encoded else "OK.\n"
    assert [tokenizer.decode(ids) for ids in turns] == ["Hi.\n", dialog[1], last]
    assert [tokenizer.decode(ids) for ids in layout.separators] == ["", "\n", ""]
    text = "\n".join([*dialog[:2], last])
    assert list(layout.source(turns).ids) == tokenizer.encode(text, split_special_tokens=True)


def test_perplexity_is_that_of_the_text_after_the_first_line(load):
    model = load("llama", plain=True)
    nats, tokens = totals(
        model.network.eval(), Responses(model, [dialog_of(DIALOGS[0])]), 4, accelerator("fp32")
    )
    ids = model.tokenizer("\n".join(DIALOGS[0]) + "\n", return_tensors="pt").input_ids
    labels = ids.clone()
    labels[:, : len(model.tokenizer.encode("Hi!\n"))] = -100
    assert tokens.sum() == (labels >= 0).sum()
    with torch.no_grad():
        loss = model.network(ids, labels=labels).loss
    assert math.isclose(nats.sum() / tokens.sum(), loss, rel_tol=1e-5)


def test_a_tokenizer_without_offsets_reads_plain_text_too(load):
    model = load("blenderbot-small", plain=True)
    [(layout, turns)] = model.read([dialog_of(["hi", "ok"])])
    assert list(layout.source(turns).ids) == model.tokenizer.encode("hi\nok")


def test_without_its_history_a_turn_keeps_its_speaker_and_the_system_message(load):
    said = [("system", "yes"), ("user", "Hi"), ("assistant", "OK")]
    model = load("llama")
    [(layout, turns)] = model.read([without_history(tuple(Message(*each) for each in said))])
    text = model.tokenizer.decode([*layout.opening, *layout.source(turns).ids])
    assert text == "<|start|>system\nyes<|end|>\n<|start|>assistant\nOK<|end|>"
