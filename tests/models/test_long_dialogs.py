"""A dialog is tokenized once for all its turns, and each still gets the ids that it has alone."""

import random

import pytest
import templates
import tiny
from models.test_templates import BITS, CALL, LLAMA, THOUGHT, TOOLS, said
from templates import TEMPLATES

from trainables.data.records import dialog_of
from trainables.models.text.reader import Reader


def random_run(draw):
    """A dialog's beginnings. It may have system messages, reasoning, calls and their results."""
    dialog, is_regular = [], draw.random() < 0.6
    for n in range(draw.randrange(2, 12)):
        role = draw.choice(["system", "user", "user", "assistant", "assistant"])
        role = ("user", "assistant")[n % 2] if is_regular else role
        text = "".join(draw.choices([*BITS, *THOUGHT, "Hi", "a", "."], k=draw.randrange(1, 6)))
        extra = {"tools": TOOLS} if n == 0 and draw.random() < 0.2 else {}
        if role == "assistant" and draw.random() < 0.3:
            dialog += [said(role, "", tool_calls=[CALL], reasoning_content="a"), said("tool", "ok")]
        dialog.append(said(role, text + draw.choice(["a", "", "."]), **extra))
    ends = (n for n, m in enumerate(dialog, 1) if m.role != "system" and m.text.strip())
    return [tuple(dialog[:end]) for end in ends]


def described(source):
    return source.row.tolist(), source.is_word.tolist(), source.border, source.truncated


def assert_as_alone(reader, name, count=25):
    draw = random.Random(name)
    for _ in range(count):
        run = random_run(draw)
        for dialog, found, (layout, turns) in zip(
            run, reader.sources(run), reader.read(run), strict=True
        ):
            assert described(found) == described(layout.source(turns)), dialog


@pytest.mark.parametrize("kind", ["bytes", "pieces", "stripping"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_under_any_template_each_beginning_has_its_own_ids(template, kind):
    tokenizer = templates.tokenizer(TEMPLATES[template], kind)
    assert_as_alone(Reader(tokenizer, LLAMA, positions=150), template + kind, count=12)


@pytest.mark.parametrize("positions", [12, 1000])
@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("family", [*tiny.LISTED, "roberta"])
def test_so_it_has_without_a_template(load, family, plain, positions):
    assert_as_alone(load(family, plain=plain, positions=positions).reader, family)


@pytest.mark.parametrize("positions", [12, 1000])
@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_and_where_a_token_joins_a_turn_and_its_line_break(kind, positions):
    tokenizer = templates.tokenizer(None, kind)
    tokenizer.add_tokens([".\n"])
    assert_as_alone(Reader(tokenizer, LLAMA, plain=True, positions=positions), kind, count=60)


def characters_tokenized(monkeypatch, reader, turns, text):
    real, seen = type(reader.tokenizer).__call__, []

    def counting(self, texts, **options):
        seen.extend(texts)
        return real(self, texts, **options)

    dialog = dialog_of([text] * turns)
    with monkeypatch.context() as patch:
        patch.setattr(type(reader.tokenizer), "__call__", counting)
        reader.sources([dialog[:end] for end in range(1, turns + 1)])
    return sum(map(len, seen))


@pytest.mark.parametrize("form", [{}, {"plain": True}, {"separator": "{eos}"}])
def test_ten_times_the_turns_are_ten_times_the_text(monkeypatch, form):
    reader = Reader(templates.tokenizer(tiny.CHAT), LLAMA, **form)
    few, many = (characters_tokenized(monkeypatch, reader, n, "a hotel") for n in (10, 100))
    assert 9 * few < many < 11 * few


def test_a_turn_that_is_tokenized_apart_costs_no_more_than_the_window(monkeypatch):
    tokenizer = templates.tokenizer(None)
    tokenizer.add_tokens([".\n"])
    reader = Reader(tokenizer, LLAMA, plain=True, positions=20)
    few, many = (characters_tokenized(monkeypatch, reader, n, "a hotel.") for n in (100, 1000))
    assert many < 11 * few
