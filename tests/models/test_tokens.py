import numpy as np
import pytest
import tiny
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models

from trainables.models.text.perturbations import shuffled
from trainables.models.text.tokens import Layout, tokenize

# The opening, the history and the current turn of `Hi!`, `.` and `OK`.
EXPECTED = {
    "bart": ("<s>", "Hi ! </s> . </s>", "OK </s>"),
    "roberta": ("<s>", "Hi ! </s> . </s>", "OK </s>"),
    "blenderbot": ("", "ĠHi ! Ġ Ġ . Ġ", "ĠOK </s>"),
    "blenderbot-small": ("", "hi ! __newln__ . __newln__", "ok __newln__"),
    **dict.fromkeys(["t5", "pegasus"], ("", "▁Hi ! </s> ▁ . </s>", "▁OK </s>")),
    "dialogpt": ("", "Hi ! <|endoftext|> . <|endoftext|>", "OK <|endoftext|>"),
    "bert": ("[CLS]", "hi ! [SEP] . [SEP]", "ok [SEP]"),
    "llama": (
        "<|start|> u s e r Ċ",
        "Hi ! <|end|> Ċ <|start|> a s s i s t a n t Ċ . <|end|> Ċ <|start|> u s e r Ċ",
        "OK <|end|>",
    ),
    **dict.fromkeys(["transformer", "rnn", "rnn-attn"], ("", "hi ! </s> . </s>", "ok </s>")),
}


def source_of(model, turns):
    [ids] = tokenize(model.tokenizer, [turns])
    return model.layout.source(ids)


@pytest.mark.parametrize("family", tiny.ALL)
def test_turns_give_the_expected_tokens(load, family):
    model = load(family)
    source = source_of(model, ["Hi!", ".", "OK"])
    parts = (source.opening, source.ids[: source.border], source.ids[source.border :])
    spelt = tuple(
        " ".join(model.tokenizer.convert_ids_to_tokens(list(map(int, part)))) for part in parts
    )
    assert spelt == EXPECTED[family]
    assert not source.truncated


@pytest.mark.parametrize("family", tiny.ALL)
def test_a_turn_that_spells_a_special_token_stays_text(load, family):
    tokenizer = load(family).tokenizer
    special = tokenizer.eos_token or tokenizer.sep_token
    [[ids]] = tokenize(tokenizer, [[f"a {special} a"]])
    assert tokenizer.convert_tokens_to_ids(special) not in ids


@pytest.mark.parametrize("family", tiny.ALL)
def test_a_long_history_loses_its_oldest_tokens(load, family):
    model = load(family)
    long, short = (source_of(model, [*past, "OK"]) for past in (["a ! " * 150], ["a"]))
    assert long.truncated
    assert len(model.layout.opening) + len(long.ids) == tiny.POSITIONS
    assert list(long.ids[long.border :]) == list(short.ids[short.border :])


def test_a_space_can_name_the_separator(load):
    model = load("dialogpt", separator="\n")
    assert model.tokenizer.decode(source_of(model, ["Hi", "OK"]).ids) == "Hi\nOK\n"


def test_a_separator_that_the_tokenizer_lacks_is_refused(load):
    with pytest.raises(ValueError, match="no token for the separator"):
        source_of(load("bert", separator="☃"), ["hi"])


def test_the_separator_may_be_the_unknown_token_where_it_spells_it(load):
    model = load("llama", separator="<|endoftext|>")
    assert model.tokenizer.unk_token == "<|endoftext|>" != model.tokenizer.eos_token
    ids = source_of(model, ["Hi", "OK"]).ids.tolist()
    assert model.tokenizer.decode(ids) == "Hi<|endoftext|>OK<|endoftext|>"


@pytest.mark.parametrize("role", ["pad_token", "eos_token", "unk_token", "bos_token", "sep_token"])
@pytest.mark.parametrize("family", ["dialogpt", "bert", "t5", "blenderbot-small", "transformer"])
def test_a_word_with_a_special_role_stays_that_word(checkpoint, tmp_path, family, role):
    plain = hf.AutoTokenizer.from_pretrained(checkpoint(family))
    [expected] = tokenize(plain, [["hi!", "! ok !"]])
    assert plain.convert_tokens_to_ids("!") in expected[0]
    setattr(plain, role, "!")
    plain.save_pretrained(tmp_path)
    assert list(tokenize(hf.AutoTokenizer.from_pretrained(tmp_path), [["hi!", "! ok !"]])) == [
        expected
    ]


def test_without_an_unknown_token_a_spelt_marker_becomes_its_letters():
    pieces = Tokenizer(models.Unigram([(piece, -1.0) for piece in ["</s>", *"</s>a!"]]))
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="</s>", pad_token="!")
    [[ids]] = tokenize(tokenizer, [["a</s>!"]])
    assert tokenizer.convert_ids_to_tokens(ids) == [*"a</s>!"]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=6), st.integers(4, 60))
def test_truncation_keeps_the_newest_tokens_and_the_border(lengths, positions):
    turns = [[10 * n + 10] * length for n, length in enumerate(lengths)]
    source = Layout([0], [[1, 2]], [3], positions).source(turns)
    whole = Layout([0], [[1, 2]], [3], 10_000).source(turns)
    assert list(source.ids) == list(whole.ids[-(positions - 1) :])
    assert list(source.ids[source.border :]) == [*turns[-1], 3][-(positions - 1) :]
    assert source.truncated == (len(source.ids) < len(whole.ids))


def test_shuffled_words_are_those_that_fit_and_stay_on_their_side_of_the_border():
    turns = [list(range(10, 20)), list(range(20, 27)), list(range(30, 38))]
    source = shuffled(Layout([], [[1]], [2], 22).source(turns), np.random.default_rng(0))
    ids, border = source.ids.tolist(), source.border
    assert (border, ids[4], ids[12], ids[21]) == (13, 1, 1, 2)
    history, current = ids[:4] + ids[5:12], ids[13:21]
    assert sorted(history) == list(range(16, 27)) != history
    assert sorted(current) == turns[2] != current
