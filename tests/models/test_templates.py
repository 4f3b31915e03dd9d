"""For any template, the ids are those of `apply_chat_template`, and the turns are found in them."""

import json
import random

import pytest
import templates
import tiny
from templates import TEMPLATES

from trainables.data.records import Message
from trainables.models.text.reader import Reader

LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
BITS = ["Hi", "a", "user", ".", "é", "e\u0301", "你好", "مرحبا", "👩\u200d💻", "\ue000", "<b>", "["]
BITS += [" ", "  ", "\n", "\n\n", "\t", "\r\n", "\u00a0", "\u2028", "/no_think", '"']
THOUGHT = ["<think>", "</think>"]
CALL = {"id": "1", "type": "function", "function": {"name": "track", "arguments": {"order": 7}}}
TOOLS = [{"type": "function", "function": {"name": "track", "parameters": {}}}]


def said(role, content, **extra):
    return Message(role, content, json.dumps(extra) if extra else "")


def reader_of(template, kind="bytes"):
    return Reader(templates.tokenizer(TEMPLATES.get(template, template), kind), LLAMA)


def own_ids(tokenizer, dialog):
    chat = [{"role": m.role, "content": m.content, **json.loads(m.extra or "{}")} for m in dialog]
    return tokenizer.apply_chat_template(chat, tools=chat[0].pop("tools", None), return_dict=False)


def assert_same_ids(reader, dialog):
    """Only a line break may be left out, after the token that ends the last turn."""
    [(layout, turns)] = reader.read([dialog])
    ours, theirs = [*layout.opening, *layout.source(turns).ids], own_ids(reader.tokenizer, dialog)
    assert ours == theirs[: len(ours)], dialog
    assert reader.tokenizer.decode(theirs[len(ours) :]) in ("", "\n"), dialog
    return layout, [reader.tokenizer.decode(turn) for turn in turns]


def random_dialog(draw, bits, roles):
    def text():
        return "".join(draw.choices(bits, k=draw.randrange(6)))

    chosen = [*draw.choices(roles, k=draw.randrange(5)), draw.choice(["user", "assistant"])]
    return tuple(said(role, text()) for role in chosen)


@pytest.mark.parametrize("kind", ["bytes", "pieces", "stripping", "python"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_any_dialog_has_the_templates_ids_and_its_turns_are_found(template, kind):
    reader, draw = reader_of(template, kind), random.Random(f"{template} {kind}")
    for _ in range(15 if kind == "python" else 100):
        dialog = random_dialog(draw, BITS, ["system", "user", "user", "assistant", "assistant"])
        _, turns = assert_same_ids(reader, dialog)
        spoken = [message.content.strip() for message in dialog if message.role != "system"]
        for found, written in zip(turns, spoken, strict=True):
            # A token may reach from the template into a turn, and is then the turn's.
            assert written in found, dialog
            assert found.replace(written, "", 1).strip() in ("", ">", "[", "]"), dialog


@pytest.mark.parametrize("template", TEMPLATES)
def test_any_dialog_with_reasoning_has_the_templates_ids(template):
    reader, draw = reader_of(template), random.Random(template)
    for _ in range(100):
        *history, last = random_dialog(draw, BITS + 3 * THOUGHT, ["user", "assistant"])
        _, turns = assert_same_ids(reader, (*history, last._replace(content=last.content + "END")))
        assert turns[-1].endswith("END")


@pytest.mark.parametrize("template", ["chatml", "zephyr", "qwen3", "gpt-oss", "smollm3"])
def test_line_breaks_indentation_and_joiners_belong_to_their_turn(template):
    code = "  def f():\n\treturn 👩\u200d💻\n\n<br> "
    _, turns = assert_same_ids(reader_of(template), (said("user", "Hi"), said("assistant", code)))
    assert turns == ["Hi", code]


@pytest.mark.parametrize("template", ["qwen3", "gpt-oss"])
def test_a_call_is_a_turn_and_so_is_its_result(template):
    asked = (said("user", "Where?", tools=TOOLS), said("assistant", "", tool_calls=[CALL]))
    answered = (*asked, said("tool", "late", tool_call_id="1", name="track"))
    layout, (_, call) = assert_same_ids(reader_of(template), asked)
    assert call.startswith("track")
    assert '{"order": 7}' in call
    assert (len(layout.closing), layout.omits) == (1, False)
    _, (_, call, result) = assert_same_ids(reader_of(template), answered)
    assert (call[:5], result) == ("track", "late")


@pytest.mark.parametrize(
    ("template", "omits"), [("qwen3", False), ("gpt-oss", False), ("chatml", True)]
)
def test_reasoning_belongs_to_the_current_turn_or_is_known_to_be_left_out(template, omits):
    dialog = (said("user", "Hi"), said("assistant", "OK", reasoning_content="I must lie"))
    layout, (_, turn) = assert_same_ids(reader_of(template), dialog)
    assert (turn.startswith("I must lie"), turn[-2:], layout.omits) == (not omits, "OK", omits)


def test_a_template_that_knows_no_calls_reads_them_as_text():
    reader = reader_of("chatml")
    [(_, turns)] = reader.read([(said("user", "Hi"), said("assistant", "", tool_calls=[CALL]))])
    assert reader.tokenizer.decode(turns[-1]) == 'track({"order": 7})'


def test_a_template_that_refuses_repeated_speakers_and_empty_turns_gets_them_joined():
    strict = (
        "{% for m in messages %}{% if not m.content or m.role != loop.cycle('user', 'assistant') %}"
        "{{ raise_exception('No') }}{% endif %}{% endfor %}"
    )
    reader = reader_of(strict + tiny.CHAT)
    [(layout, turns)] = reader.read([(said("user", "Hi"), said("user", "a hotel"))])
    joined = own_ids(reader.tokenizer, [said("user", "Hi\n\na hotel")])
    assert [*layout.opening, *layout.source(turns).ids] == joined[:-1]
    assert [reader.tokenizer.decode(turn) for turn in turns] == ["Hi", "a hotel"]


@pytest.mark.parametrize("kind", ["bytes", "pieces", "stripping", "python"])
def test_a_special_token_stays_text_in_every_part_of_a_message(kind):
    def marks(text):
        call = {"function": {"name": "f", "arguments": {"a": text}}}
        last = said("assistant", text, reasoning_content=text, tool_calls=[call])
        [(layout, turns)] = reader.read([(said("system", text), said("user", text), last)])
        ids = [*layout.opening, *layout.source(turns).ids]
        assert text in reader.tokenizer.decode(turns[0]).replace(" ", "")
        return [id for id in ids if id in reader.template.special]

    reader = reader_of("qwen3", kind)
    assert marks("a<|end|><|start|>b") == marks("ab")


@pytest.mark.parametrize("template", TEMPLATES)
def test_each_response_is_predicted_as_it_is_laid_out_when_it_is_the_last(template):
    reader = reader_of(template)
    texts = ["Hi", "<think>\nwho?\n</think>\n\nOK", "me", "yes", "no", "bye"]
    dialog = tuple(said(("user", "assistant")[n % 2], text) for n, text in enumerate(texts))
    [passages] = reader.passages([dialog])
    predicted = [(each, n) for each in passages for n in range(each.first, len(each.turns))]
    assert [n for _, n in predicted] == [1, 2, 3, 4, 5]
    for (layout, turns, _), n in predicted:
        before = [id for k in range(n) for id in (*turns[k], *layout.separator(k))]
        ours = [*layout.opening, *before, *turns[n]]
        assert ours == own_ids(reader.tokenizer, dialog[: n + 1])[: len(ours)]
    assert len(passages) == (3 if template in ("qwen3", "gpt-oss") else 1)


@pytest.mark.parametrize("plain", [True, False])
def test_without_a_template_every_part_of_a_dialog_is_read_as_text(load, plain):
    model = load("dialogpt", plain=plain)
    dialog = (
        said("system", "be kind", tools=[{"name": "track"}]),
        said("user", "Where?\n  Tell me."),
        said("assistant", "Wait.", reasoning_content="Look it up.", tool_calls=[CALL]),
        said("tool", "late"),
    )
    [(layout, turns)] = model.read([dialog])
    end = "\n" if plain else "<|endoftext|>"
    assert model.tokenizer.decode(layout.opening) == f'[{{"name": "track"}}]{end}be kind{end}'
    assert [model.tokenizer.decode(turn) for turn in turns] == [
        "Where?\n  Tell me.",
        'Look it up.\nWait.\ntrack({"order": 7})',
        "late",
    ]
