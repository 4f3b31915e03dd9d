"""Dialogs as a model's chat template lays them out: by their speakers, with system messages.

The template is rendered with placeholders, and the texts are tokenized apart from it. So the border
of each turn is exact, and a text that spells a special token stays text.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice, product
from typing import Any, NamedTuple

from jinja2 import TemplateError

from trainables.data.records import Message, messages_of
from trainables.models.tokens import DIALOGS_AT_ONCE, TURN, Ids, Layout, rendered, tokenize

Reading = tuple[Layout, Sequence[Ids]]  # of one dialog, with its turns
FIRST_SYSTEM = 0xF0000  # the placeholders of system messages count from this private-use character
OTHER = {"user": "assistant", "assistant": "user"}


class Frame(NamedTuple):
    """What the template makes of one sequence of roles."""

    given: list[Message]  # with placeholders, in a form that the template accepts
    texts: list[str]  # before each turn, and after the last
    pieces: list[list[Ids | int]]  # the same as tokens; a number stands for a system message


class Template:
    def __init__(self, tokenizer: Any, usual: Layout) -> None:
        self.tokenizer, self.usual = tokenizer, usual
        self.frame = cache(self._frame)

    def read(self, dialogs: Iterable[Sequence[str]], *, edited: bool) -> Iterator[Reading]:
        """`edited` turns are as the template leaves them, which may be without old reasoning."""
        remaining = map(messages_of, dialogs)
        while chats := list(islice(remaining, DIALOGS_AT_ONCE)):
            frames = [self.frame(tuple(message.role for message in chat)) for chat in chats]
            texts = []
            for chat, frame in zip(chats, frames, strict=True):
                turns = [content for role, content in chat if role != "system"]
                turns = self._edited(turns, frame) if edited else turns
                texts.append([*turns, *(content for role, content in chat if role == "system")])
            for frame, ids in zip(frames, tokenize(self.tokenizer, texts), strict=True):
                count = len(frame.texts) - 1
                yield self._layout(frame, ids[count:]), ids[:count]

    def _frame(self, roles: Sequence[str]) -> Frame:
        """A template that has no system role goes without those messages. One that insists on
        alternation gets an empty turn of the other speaker.
        """
        reason = "it leaves out turns"
        for with_system, alternating in product((True, False), (False, True)):
            given = list(_placeholders(roles, with_system=with_system, alternating=alternating))
            try:
                texts = rendered(self.tokenizer, given).split(TURN)
            except TemplateError as error:
                reason = str(error)
                continue
            if len(texts) - 1 == len(roles) - roles.count("system"):
                return Frame(given, texts, [list(self._pieces(text)) for text in texts])
        raise ValueError(f"the chat template cannot lay out {', '.join(roles)}: {reason}")

    def _pieces(self, text: str) -> Iterator[Ids | int]:
        for n, part in enumerate(re.split(f"([{chr(FIRST_SYSTEM)}-\U000ffffd])", text)):
            if n % 2:
                yield ord(part) - FIRST_SYSTEM
            elif part:
                yield self.tokenizer.encode(part, add_special_tokens=False)

    def _edited(self, turns: list[str], frame: Frame) -> list[str]:
        """A mark at the end of each turn outlasts the removal of what comes before it."""
        if any(TURN in turn for turn in turns):
            return turns
        own = iter(turns)
        marked = [(role, next(own) + TURN if text == TURN else text) for role, text in frame.given]
        *parts, _ = rendered(self.tokenizer, marked).split(TURN)
        if len(parts) != len(turns):
            return turns
        # Where the text before a turn depends on the turn itself, the turn stays as it is.
        return [
            part.removeprefix(before) if part.startswith(before) else turn
            for part, before, turn in zip(parts, frame.texts, turns, strict=False)
        ]

    def _layout(self, frame: Frame, system: Sequence[Ids]) -> Layout:
        """System messages may take half of the positions."""
        positions = self.usual.positions
        is_cut = sum(map(len, system)) > positions // 2
        if is_cut:
            system = [ids[: positions // 2 // len(system)] for ids in system]
        opening, *between, last = (
            list(chain.from_iterable(system[p] if isinstance(p, int) else p for p in pieces))
            for pieces in frame.pieces
        )
        closing = last[:1] or self.usual.closing
        return Layout(opening, [*between, closing], closing, positions, is_cut)


def _placeholders(
    roles: Sequence[str], *, with_system: bool, alternating: bool
) -> Iterator[Message]:
    systems, previous = 0, "assistant"
    for role in roles:
        if role == "system":
            if with_system:
                yield Message(role, chr(FIRST_SYSTEM + systems))
            systems += 1
            continue
        if alternating and role == previous:
            yield Message(OTHER[role], "")
        yield Message(previous := role, TURN)
