"""Dialogs as a model's chat template lays them out: by their speakers, with system messages.

The template is rendered with placeholders, and the texts are tokenized apart from it. So the border
of each turn is exact, and a text that spells a special token stays text.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from functools import cache, partial
from itertools import count
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2 import TemplateError

from trainables.data.records import OTHER_SPEAKER, Dialog, Message, turns_of
from trainables.models.text.tokens import Ids, Layout, Reading, batches, tokenize

TURN = "\ue000"  # stands for a turn: a private-use character, which no template writes
TODAY, DATE_STRING = date(2025, 1, 1), "1 Jan 2025"  # for every chat template
FIRST_SYSTEM = 0xF0000  # the placeholders of system messages count from this private-use character


class Frame(NamedTuple):
    """What the template makes of one sequence of roles."""

    given: list[Message]  # with placeholders, in a form that the template accepts
    texts: list[str]  # before each turn, and after the last


class Template:
    def __init__(self, tokenizer: Any, usual: Layout) -> None:
        self.tokenizer, self.usual = tokenizer, usual
        self.frame, self.pieces = cache(self._frame), cache(self._pieces)
        self.special = set(tokenizer.added_tokens_decoder)

    def read(self, dialogs: Iterable[Dialog], *, edited: bool) -> Iterator[Reading]:
        """Each dialog's layout and the ids of its turns.

        `edited` turns are as the template leaves them, which may be without old reasoning.
        """
        for chats in batches(dialogs):
            surroundings, texts = [], []
            for chat in chats:
                frame = self.frame(tuple(message.role for message in chat))
                own = list(turns_of(chat))
                before, turns = zip(*self._filled(frame, own, edited=edited), strict=True)
                surroundings.append([*before, frame.texts[-1]])
                texts.append([*turns, *(m.content for m in chat if m.role == "system")])
            for around, ids in zip(surroundings, tokenize(self.tokenizer, texts), strict=True):
                spoken = len(around) - 1
                yield self._layout(around, ids[spoken:]), ids[:spoken]

    def _frame(self, roles: Sequence[str]) -> Frame:
        """Render these roles in the first form that the template accepts.

        A template may take system messages only as one at the start, or not at all. One that
        insists on alternation gets an empty turn of the other speaker.
        """
        numbers = count(FIRST_SYSTEM)
        whole = [Message(r, chr(next(numbers)) if r == "system" else TURN) for r in roles]
        turns = [message for message in whole if message.role != "system"]
        joined = "\n\n".join(m.content for m in whole if m.role == "system")
        forms = [whole, [Message("system", joined), *turns], turns] if joined else [turns]
        reason = "it leaves out turns"
        for given in (each for form in forms for each in (form, list(_alternating(form)))):
            try:
                texts = rendered(self.tokenizer, [m[:2] for m in given]).split(TURN)
            except TemplateError as error:
                reason = str(error)
                continue
            if len(texts) - 1 == len(turns):
                return Frame(given, texts)
        raise ValueError(f"the chat template cannot lay out {', '.join(roles)}: {reason}")

    def _filled(self, frame: Frame, turns: list[str], *, edited: bool) -> Iterator[tuple[str, str]]:
        """Each turn after the text that the template puts before it.

        The mark goes at the end of each turn, where it survives if the template removes the start.
        """
        own = iter(turns)
        marked = [(r, next(own) + TURN if text == TURN else text) for r, text, _ in frame.given]
        *parts, _ = rendered(self.tokenizer, marked).split(TURN)
        if len(parts) != len(turns):  # a turn has the mark in it
            parts = [before + turn for before, turn in zip(frame.texts, turns, strict=False)]
        for part, before, turn in zip(parts, frame.texts, turns, strict=False):
            if not part.startswith(before):  # as when it has reasoning, and the placeholder none
                before = commonprefix([part, before])  # noqa: RUF071 (they are no paths)
                turn = part.removeprefix(before)
            elif edited and part != before + turn:
                turn = part.removeprefix(before).lstrip()
            # A space belongs to the token of the word after it.
            yield (before[:-1], f" {turn}") if before.endswith(" ") else (before, turn)

    def _pieces(self, text: str) -> list[Ids | int]:
        """The tokens of a template's text, with each system message's index in its place."""
        parts = re.split(f"([{chr(FIRST_SYSTEM)}-\U000ffffd])", text)
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        return [ord(part) - FIRST_SYSTEM if n % 2 else encode(part) for n, part in enumerate(parts)]

    def _layout(self, texts: Sequence[str], system: Sequence[Ids]) -> Layout:
        """The layout of one dialog. System messages are cut to half of the positions."""
        positions = self.usual.positions
        is_cut = sum(map(len, system)) > positions // 2
        if is_cut:
            system = [ids[: positions // 2 // len(system)] for ids in system]
        opening, *between, last = (
            [id for p in self.pieces(text) for id in (system[p] if isinstance(p, int) else p)]
            for text in texts
        )
        closing = (last[:1] if self.special.intersection(last[:1]) else last) or self.usual.closing
        return Layout(opening, [*between, closing], closing, positions, is_cut)


def _alternating(messages: Iterable[Message]) -> Iterator[Message]:
    previous = "assistant"
    for message in messages:
        if message.role == previous:
            yield Message(OTHER_SPEAKER[previous], "")
        yield message
        previous = previous if message.role == "system" else message.role


def rendered(tokenizer: Any, messages: Sequence[tuple[str, str]]) -> str:
    """The chat template's text. A template for images may take content only as a list of parts."""
    template = undated(tokenizer.get_chat_template())

    def render(wrap: Callable[[str], Any]) -> str:
        chat = [{"role": role, "content": wrap(content)} for role, content in messages]
        return tokenizer.apply_chat_template(
            chat, chat_template=template, tokenize=False, date_string=DATE_STRING
        )

    text = render(str)
    return text if TURN in text else render(lambda text: [{"type": "text", "text": text}])


def undated(template: str) -> str:
    """Fix the date in a template that prints today's, so that results do not depend on the day."""
    call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(call, lambda found: json.dumps(TODAY.strftime(found[2])), template)


def chat_layout(tokenizer: Any, positions: int) -> Layout:
    """What the template puts around a user, an assistant and a user."""
    text = rendered(tokenizer, [(role, TURN) for role in ("user", "assistant", "user")])
    opening, after_user, after_assistant, _ = (
        tokenizer.encode(part, add_special_tokens=False) for part in text.split(TURN)
    )
    if not after_user or not after_assistant:
        raise ValueError("its chat template puts no token between turns")
    return Layout(opening, [after_user, after_assistant], after_assistant[:1], positions)
