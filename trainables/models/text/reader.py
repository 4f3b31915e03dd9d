"""How one model reads dialogs: as plain text, by its chat template, or with a separator."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from trainables.data.records import Dialog, Message, turns_of
from trainables.models.families import Family, family_of, position_limit
from trainables.models.text.template import Template
from trainables.models.text.tokens import (
    Ids,
    Layout,
    Reading,
    batches,
    encoded,
    split,
    stand_ins,
    tokenize,
)

BREAK = "\n"  # between the turns of plain text
HEADER = 32  # the tokens at the end of an opening that are never cut: they start the first turn


class Passage(NamedTuple):
    """A dialog, or its beginning, for a model to predict its turns from `first` on."""

    layout: Layout
    turns: Sequence[Ids]
    first: int = 1


class Reader:
    """Turns dialogs into token ids, from a model's configuration and tokenizer alone.

    Unless it is told to read `plain` text or has a `separator`, a decoder reads its chat template.
    """

    def __init__(
        self,
        tokenizer: Any,
        config: Mapping[str, Any],
        separator: str | None = None,
        *,
        plain: bool = False,
        positions: int | None = None,
    ) -> None:
        self.tokenizer, self.family, self.plain = tokenizer, family_of(config), plain
        self.template: Template | None = None
        positions = positions or position_limit(config)
        has_template = self.family.kind == "decoder" and tokenizer.chat_template
        if plain:
            self.layout = _plain_layout(tokenizer, positions)
        elif has_template and separator is None:
            self.template = Template(tokenizer, positions)
            self.layout = self.template.usual_layout()
        else:
            self.layout = _separated_layout(tokenizer, self.family, positions, separator)

    def read(self, dialogs: Iterable[Dialog]) -> Iterator[Reading]:
        """Each dialog's layout and the ids of its turns, as an encoder reads it."""
        if self.template:
            return map(_fitted, self.template.read(dialogs))
        whole, again = tee(map(_with_tools, dialogs))
        readings = self._read_texts([m.text for m in dialog] for dialog in whole)
        return map(_fitted, map(_system_aside, again, readings))

    def passages(self, dialogs: Iterable[Dialog]) -> Iterator[list[Passage]]:
        """Each dialog as a model predicts it: every turn as it is laid out when it is the last."""
        if self.template:
            return map(self._passages_of_chat, dialogs)
        texts = map(turns_of, dialogs)
        end = BREAK if self.family.kind == "decoder" else ""
        return ([Passage(*reading)] for reading in self._read_texts(texts, end))

    def _passages_of_chat(self, dialog: Dialog) -> list[Passage]:
        """One passage does for all turns, unless the template lays out earlier ones differently."""
        ends = [end for end, message in enumerate(dialog, 1) if message.role != "system"]
        found, longer = list[Passage](), list[int]()
        for layout, turns in self.read(dialog[:end] for end in reversed(ends[1:])):
            ids = [*layout.opening, *layout.joined(turns)]
            if found and longer[: len(ids)] == ids:
                found[-1] = found[-1]._replace(first=len(turns) - 1)
            else:
                found.append(Passage(layout, turns, len(turns) - 1))
                longer = ids
        return found[::-1]

    def _read_texts(self, dialogs: Iterable[Sequence[str]], end: str = "") -> Iterator[Reading]:
        """Plain text is tokenized whole, as a script would do it, since a tokenizer may join a full
        stop with the line break after it, or mark the first word of each text.
        """
        if not (self.plain and self.tokenizer.is_fast):  # the others give no offsets
            yield from ((self.layout, turns) for turns in tokenize(self.tokenizer, dialogs))
            return
        harmless = stand_ins(self.tokenizer)
        for batch in batches(dialogs):
            texts = [BREAK.join(turns) + end for turns in batch]
            found = encoded(self.tokenizer, texts, return_offsets_mapping=True)
            for turns, ids, spans in zip(batch, found.input_ids, found.offset_mapping, strict=True):
                lengths = np.array([len(turn) for turn in turns])
                ends = np.cumsum(lengths + 1) - 1
                _, *pieces = map(harmless, split(ids, spans, np.c_[ends - lengths, ends]))
                yield replace(self.layout, separators=pieces[1::2]), pieces[::2]


def _with_tools(dialog: Dialog) -> Dialog:
    """Without a template, the definitions of the tools are one more system message."""
    tools = dialog[0].fields.get("tools")
    return (Message("system", json.dumps(tools, ensure_ascii=False)), *dialog) if tools else dialog


def _system_aside(dialog: Dialog, reading: Reading) -> Reading:
    """A system message is no turn. As in a template, it joins the opening or a separator."""
    if all(message.role != "system" for message in dialog):
        return reading
    layout, texts = reading
    turns, around = [], [list(layout.opening)]
    for n, (message, ids) in enumerate(zip(dialog, texts, strict=True)):
        if message.role == "system":
            around[-1] += [*ids, *layout.separator(n)]
        else:
            turns.append(ids)
            around.append(list(layout.separator(n)))
    return replace(layout, opening=around[0], separators=around[1:]), turns


def _fitted(reading: Reading) -> Reading:
    """Where a dialog is too long, its opening keeps no more than half of the positions."""
    layout, turns = reading
    opening, half = layout.opening, layout.positions // 2
    if len(opening) <= half:
        return reading
    room, header = max(half, layout.positions - len(layout.joined(turns))), min(HEADER, half // 2)
    if len(opening) <= room:
        return reading
    kept = [*opening[: room - header], *opening[len(opening) - header :]]
    return replace(layout, opening=kept, is_cut=True), turns


def _plain_layout(tokenizer: Any, positions: int) -> Layout:
    """A line break between turns, and only the tokens that the tokenizer adds, such as `[CLS]`."""
    word, whole = (tokenizer.encode("a", add_special_tokens=added) for added in (False, True))
    start = next(n for n in range(len(whole)) if whole[n : n + len(word)] == word)
    # A line break alone may be read as an empty text.
    between = tokenizer.encode(f"a{BREAK}a", add_special_tokens=False)[len(word) : -len(word)]
    return Layout(whole[:start], [between], whole[start + len(word) :], positions)


def _separated_layout(tokenizer: Any, family: Family, positions: int, own: str | None) -> Layout:
    """The family's tokens around the turns, with a space's `own` separator if it has one."""

    tokens = {name: getattr(tokenizer, f"{name}_token") for name in ("eos", "bos", "sep", "cls")}
    if family.kind == "encoder" and not tokens["sep"]:  # one that was made from a decoder
        tokens |= {"sep": tokens["eos"], "cls": tokens["cls"] or tokens["bos"]}

    def spelt(text: str) -> str:
        return re.sub(r"\{(eos|bos|sep|cls)\}", lambda name: tokens[name[1]] or "", text)

    def ids(text: str) -> list[int]:
        # Looked up whole first: BlenderBot-small's tokenizer would cut `__newln__` into pieces.
        whole = tokenizer.convert_tokens_to_ids(text) if text else None
        if whole not in (None, tokenizer.unk_token_id):
            return [whole]
        return tokenizer.encode(text, add_special_tokens=False)

    separator = family.separator if own is None else own
    between = ids(spelt(separator))
    # The text may spell the unknown token, which for GPT-2 and SmolLM2 is `<|endoftext|>`.
    meant = spelt(separator).count(tokenizer.unk_token) if tokenizer.unk_token else 0
    if separator and (between.count(tokenizer.unk_token_id) > meant or not between):
        raise ValueError(f"it has no token for the separator {separator!r}")
    closing = between if family.closing is None else ids(spelt(family.closing))
    return Layout(ids(spelt(family.opening)), [between], closing, positions)
