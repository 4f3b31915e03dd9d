"""A chat model reads a dialog as its own template lays it out, by the speakers in the data."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from inline import finish, plan_of
from spaces import space

import sweeper
from sweeper.api.plain import dialogs_in
from trainables.data.records import turns_of
from trainables.models.text.responses import UNSCORED, Responses
from trainables.store import examples, features

# It has a default system message, and keeps the reasoning only of the last turn.
THINKING = (
    "{% if messages[0].role != 'system' %}<|start|>system\nbe kind<|end|>\n{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{{ m.content if loop.last else m.content.split('</think>')[-1].lstrip() }}<|end|>\n"
    "{% endfor %}"
)
STRICT = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}" + tiny.CHAT
)


# It gives the last answer a block of reasoning, which is empty if the answer has none.
REASONING = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{% set parts = m.content.split('</think>') %}"
    "{% if loop.last and m.role == 'assistant' %}"
    "<think>\n{{ parts[0][7:] if parts[1:] else '' }}\n</think>\n{% endif %}"
    "{{ parts[-1].lstrip() }}<|end|>\n{% endfor %}"
)
IN_PARTS = tiny.CHAT.replace("m.content", "m.content[0].text")
DATED = "{{ strftime_now('%Y') }}" + tiny.CHAT


def chat(*said):
    roles = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": roles[text[0]], "content": text[2:]} for text in said]


CHATS = [
    chat("u Hi"),
    chat("u Hi", "a OK", "u a hotel"),
    chat("a how can i help?", "u a hotel"),
    chat("u Hi", "u a hotel"),
    chat("s you book flights", "u a hotel"),
    chat("u Hi", "a OK", "s now cancel", "u yes"),
    chat("u Hi", "a <think>who?</think> OK", "u me", "a <think>so</think> yes"),
]


def with_template(load, template):
    model = load("llama")
    model.tokenizer.chat_template = template
    return model


def ids_of(model, messages):
    [(layout, turns)] = model.read(dialogs_in([messages]))
    return [*layout.opening, *layout.source(turns).ids]


def own_ids(tokenizer, messages):
    """Up to the token that ends the last turn."""
    return tokenizer.apply_chat_template(messages, return_dict=False)[:-1]


@pytest.mark.parametrize("template", [tiny.CHAT, THINKING, REASONING])
@pytest.mark.parametrize("messages", CHATS)
def test_the_ids_are_those_of_apply_chat_template(load, template, messages):
    model = with_template(load, template)
    assert ids_of(model, messages) == own_ids(model.tokenizer, messages)


def test_a_strict_template_gets_empty_turns_and_no_system_message(load):
    model = with_template(load, STRICT)
    accepted = chat("u ", "a OK", "u Hi", "a ", "u yes")
    given = chat("s be kind", "a OK", "u Hi", "u yes")
    assert ids_of(model, given) == own_ids(model.tokenizer, accepted)


def test_a_template_that_takes_one_system_message_gets_them_all_in_it(load):
    only_first = (
        "{% if 'system' in messages[1:] | map(attribute='role') %}{{ raise_exception('') }}"
    )
    model = with_template(load, only_first + "{% endif %}" + tiny.CHAT)
    expected = own_ids(model.tokenizer, chat("s be kind\n\ncancel", "u Hi", "u yes"))
    assert ids_of(model, chat("s be kind", "u Hi", "s cancel", "u yes")) == expected


@pytest.mark.parametrize(
    ("template", "same_as"),
    [(DATED, "2025" + tiny.CHAT), (IN_PARTS, tiny.CHAT)],
)
def test_a_template_may_print_the_date_or_take_its_content_in_parts(load, template, same_as):
    expected = own_ids(with_template(load, same_as).tokenizer, CHATS[1])
    assert ids_of(with_template(load, template), CHATS[1]) == expected


def test_a_template_of_plain_words_and_spaces_gives_its_own_ids(load):
    model = with_template(
        load, "{% for m in messages %}[{{ m.role }}] {{ m.content }} [/]{% endfor %}"
    )
    expected = model.tokenizer.apply_chat_template(CHATS[1], return_dict=False)
    assert ids_of(model, CHATS[1]) == expected


@pytest.mark.parametrize(
    "content", ["x" * 200_000, {"tools": []}, None], ids=["long", "dict", "null"]
)
def test_no_system_message_refuses_a_dialog(content):
    [dialog] = dialogs_in([[{"role": "system", "content": content}, "Hi"]])
    assert turns_of(dialog) == ("Hi",)


def test_a_system_message_stays_text_and_leaves_room_for_the_turns(load):
    model = load("llama")
    [(layout, turns)] = model.read(dialogs_in([chat("s " + "<|end|>" * 100, "u Hi")]))
    assert layout.opening.count(model.tokenizer.eos_token_id) == 1
    source = layout.source(turns)
    assert (model.tokenizer.decode(source.ids), source.truncated) == ("Hi<|end|>", True)


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        (["Agent", "Customer", "Customer"], "auu"),
        (["Ann", "Bo", "Bo", "Ann"], "uaau"),
        (["bot", "Ann"], "au"),
        (["USER", "SYSTEM", "SYSTEM"], "uaa"),
        ([0, 0, 1], "uua"),
        (["assistant", None, "user"], "auu"),
    ],
)
def test_speakers_are_known_by_their_names_or_by_who_begins(names, roles):
    [dialog] = dialogs_in([[{"speaker": name, "text": "Hi"} for name in names]])
    assert "".join(message.role[0] for message in dialog) == roles


def test_responses_are_scored_under_their_speakers_headers(load):
    model, messages = load("llama"), chat("s be kind", "a Hi", "u OK", "u yes")
    batch = Responses(model, dialogs_in([messages])).batch([0])
    assert batch["input_ids"][0].tolist() == own_ids(model.tokenizer, messages)[:-1]
    scored = batch["labels"][batch["labels"] != UNSCORED]
    assert model.tokenizer.decode(scored) == "OK<|end|>yes<|end|>"


def test_the_speakers_of_a_task_file_reach_the_stored_features(checkpoint, load, tmp_path):
    rows = [
        {"messages": messages, "label": str(n % 2), "split": split}
        for split in ("train", "validation", "test")
        for n, messages in enumerate(CHATS)
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    entry = {"name": "m", "path": str(checkpoint("llama"))}
    settings = {"tasks": [{"name": "chats", "file": "chats.jsonl"}], "corpus": None}
    file = space(tmp_path, models=[entry], representations=["states:last"], **settings)
    plan = finish(plan_of(file, tmp_path / "out"))
    [cell] = plan.cells
    stored = features.Encoded.of(
        plan.results.store, *cell.features(), cell.task.texts, "test"
    ).vectors()

    model, test = load("llama"), plan.cells[0].task.data.test
    with torch.no_grad():
        rows = (torch.tensor([own_ids(model.tokenizer, messages)]) for messages in CHATS)
        expected = torch.stack([model.encoder(ids).last_hidden_state[0, -2] for ids in rows])
    order = [dialogs_in(CHATS).index(each) for each in examples.dialogs(plan.results.store, test)]
    assert sorted(order) == list(range(len(CHATS)))
    torch.testing.assert_close(stored, expected[order], atol=1e-4, rtol=1e-4)
    found = sweeper.encode(checkpoint("llama"), CHATS, "states:last")
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_model_without_a_template_reads_a_system_message_before_the_turns(load):
    model = replace(load("llama"), separator="!")
    assert ids_of(model, chat("s be kind", "a Hi", "u OK")) == ids_of(
        model, ["be kind", "Hi", "OK"]
    )
