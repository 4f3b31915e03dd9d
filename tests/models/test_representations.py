import pytest
import tiny
import torch
from probing import represent

from trainables.models.lstm import read_packed, read_padded
from trainables.models.text.perturbations import randomize_embeddings
from trainables.models.text.tokens import tokenize

SHORT, LONG = ["hi", "ok"], ["book a flight , the a hotel", "yes yes", "no ! cancel the hotel"]


@torch.no_grad()
def represented(model, dialogs, names, has_history=True):
    model.network.eval()
    sources = [model.layout.source(turns) for turns in tokenize(model.tokenizer, dialogs)]
    return represent(model, sources, names, has_history=has_history), sources


@pytest.mark.parametrize("family", tiny.ALL)
def test_features_do_not_depend_on_the_batch(load, family):
    model = load(family)
    names = ["embeddings", "states", "combined"]
    names += ["layer-0", "layer-1"] if family in tiny.TRANSFORMERS else []
    alone, [source] = represented(model, [SHORT], names)
    beside, _ = represented(model, [LONG, SHORT], names)
    for name in names:
        torch.testing.assert_close(beside[name].pooled[1], alone[name].pooled[0])
        if alone[name].tokens is not None:
            torch.testing.assert_close(
                beside[name].tokens[1, : len(source.ids)], alone[name].tokens[0]
            )


@pytest.mark.parametrize("family", tiny.TRANSFORMERS)
def test_pooling_is_the_mean_of_the_history_then_of_the_current_turn(load, family):
    found, [source] = represented(load(family), [LONG], ["embeddings", "states", "combined"])
    [tokens], [pooled] = found["states"]
    assert len(tokens) == len(source.ids)
    expected = torch.cat([tokens[: source.border].mean(0), tokens[source.border :].mean(0)])
    torch.testing.assert_close(pooled, expected)
    assert torch.equal(
        found["combined"].pooled[0], torch.cat([found["embeddings"].pooled[0], pooled])
    )


def test_a_single_turn_is_its_own_history(load):
    model = load("bart")
    [one] = represented(model, [["hi ok"]], ["states"], has_history=False)[0]["states"].pooled
    [two] = represented(model, [["hi ok"]], ["states"])[0]["states"].pooled
    assert len(one) == 16
    torch.testing.assert_close(two, torch.cat([one, one]))


@pytest.mark.parametrize("family", tiny.TRANSFORMERS)
def test_embeddings_are_what_the_encoder_makes_of_ids(load, family):
    model = load(family)
    ids = torch.tensor([[7, 8, 9]])
    from_ids = model.encoder.eval()(input_ids=ids).last_hidden_state
    torch.testing.assert_close(
        model.encoder(inputs_embeds=model.embed(ids)).last_hidden_state, from_ids
    )


@pytest.mark.parametrize("family", ["bart", "blenderbot-small", "dialogpt", "bert"])
def test_layer_0_has_positions_and_embeddings_have_none(load, family):
    found, _ = represented(
        load(family), [["! . !"]], ["embeddings", "layer-0", "layer-2", "states"]
    )
    found_ids = represented(load(family), [["!", "!"]], ["embeddings", "layer-0"])
    twice, [source] = found_ids
    words, inputs = (
        twice[name].tokens[0, [0, source.border]] for name in ("embeddings", "layer-0")
    )
    assert torch.equal(words[0], words[1])
    assert not torch.allclose(inputs[0], inputs[1])
    assert torch.equal(found["layer-2"].pooled, found["states"].pooled)


@pytest.mark.parametrize(("family", "size"), [("rnn", 2 * 32), ("rnn-attn", 2 * 32 + 32)])
def test_an_lstms_states_end_with_its_last_cell_state(load, family, size):
    model = load(family)
    found, [source] = represented(model, [LONG], ["states"])
    ids = torch.tensor([source.ids.tolist()])
    encoded = model.network.encode(ids, torch.ones_like(ids))
    [pooled] = found["states"].pooled
    assert len(pooled) == size
    torch.testing.assert_close(pooled[-32:], encoded.cell.flatten())
    first = encoded.outputs[0, : source.border].mean(0) if "attn" in family else encoded.hidden
    torch.testing.assert_close(pooled[:32], first.flatten())


def test_an_lstms_states_are_not_rounded_in_bf16(load):
    model = load("rnn")
    exact, _ = represented(model, [LONG], ["states"])
    with torch.autocast("cpu", torch.bfloat16):
        found, _ = represented(model, [LONG], ["states"])
    assert torch.equal(found["states"].pooled, exact["states"].pooled)


@pytest.mark.parametrize("layers", [1, 3])
def test_an_lstm_reads_padded_rows_as_it_reads_packed_ones(layers):
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(5, 7, layers, batch_first=True, bidirectional=True)
    words = torch.randn(4, 9, 5, requires_grad=True)
    mask = torch.arange(9) < torch.tensor([3, 9, 1, 6])[:, None]

    def values_and_gradients(read):
        encoded = read(lstm, words, mask)
        loss = sum(part.sin().sum() for part in encoded)
        return *encoded, *torch.autograd.grad(loss, [words, *lstm.parameters()])

    torch.testing.assert_close(values_and_gradients(read_padded), values_and_gradients(read_packed))


def test_padded_rows_get_dropout_between_layers_in_training_only():
    lstm = torch.nn.LSTM(5, 7, 2, batch_first=True, bidirectional=True, dropout=0.5)
    words, mask = torch.randn(2, 4, 5), torch.ones(2, 4, dtype=torch.bool)
    trained, frozen = (read_padded(lstm.train(mode), words, mask).cell for mode in (True, False))
    torch.testing.assert_close(trained[0], frozen[0])
    assert not torch.allclose(trained[1], frozen[1])
    torch.testing.assert_close(frozen, read_packed(lstm, words, mask).cell)


def test_random_embeddings_keep_only_the_scale(load):
    model = load("bart")
    before = model.word_table.weight.detach().clone()
    randomize_embeddings(model)
    after = model.encoder.get_input_embeddings().weight.detach()
    assert float(after.std()) == pytest.approx(float(before.std()), rel=0.05)
    assert abs(torch.corrcoef(torch.stack([before.flatten(), after.flatten()]))[0, 1]) < 0.1


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="no bf16 kernels")
def test_padded_rows_are_read_in_bf16_too():
    lstm = torch.nn.LSTM(5, 7, 2, batch_first=True, bidirectional=True)
    words, mask = torch.randn(2, 6, 5), torch.arange(6) < torch.tensor([[2], [6]])
    with torch.autocast("cpu", torch.bfloat16):
        rounded = read_padded(lstm, words, mask)
    rounded.cell.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in lstm.parameters())
    exact = read_packed(lstm, words, mask)
    torch.testing.assert_close(rounded, exact, atol=0.02, rtol=0, check_dtype=False)
