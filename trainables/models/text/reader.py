"""How one model reads dialogs: as plain text, by its chat template, or with a separator."""

import json
import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, tee
from typing import Any, NamedTuple

import numpy as np

from trainables.data.records import Dialog, Message, runs_of, turns_of
from trainables.models.families import Family, family_of, position_limit
from trainables.models.text.template import Template
from trainables.models.text.tokens import (
    Ids,
    Layout,
    Reading,
    Run,
    Source,
    batches,
    encoded,
    split,
    stand_ins,
    tokenize,
)

BREAK = "\n"  # between the turns of plain text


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
        return map(
            _fitted, (self.template.read if self.template else self._read_untemplated)(dialogs)
        )

    def sources(self, dialogs: Sequence[Dialog]) -> list[Source]:
        """The same as `read` gives. A dialog is tokenized once for all its beginnings among them,
        except for those that have other ids when they stand alone.
        """
        runs, found, apart = runs_of(dict.fromkeys(dialogs)), dict[Dialog, Source](), {}
        read = self.template.read_runs if self.template else self._read_runs
        for run, ((layout, turns), closings) in zip(runs, read(runs), strict=True):
            counts = [0, *accumulate(message.role != "system" for message in run[-1])]
            sizes = [0, *accumulate(map(len, turns))]
            ends = {}
            for dialog, closing in zip(run, closings, strict=True):
                if closing is not None:
                    ends[dialog] = counts[len(dialog)], closing
                else:  # a template may number the turns, so it has to see them all
                    beyond = sizes[counts[len(dialog)] - 1] - layout.positions
                    unread = 0 if self.template else bisect(sizes, beyond) - 2
                    apart[dialog] = _without_first(unread, dialog)
            found.update(zip(ends, layout.sources(turns, ends.values()), strict=True))
        for dialog, (layout, turns) in zip(apart, self.read(apart.values()), strict=True):
            found[dialog] = layout.source(turns)
        return [found[dialog] for dialog in dialogs]

    def _read_untemplated(self, dialogs: Iterable[Dialog]) -> Iterator[Reading]:
        whole, again = tee(map(_with_tools, dialogs))
        readings = self._read_texts([m.text for m in dialog] for dialog in whole)
        return map(_system_aside, again, readings)

    def _read_runs(self, runs: Sequence[Sequence[Dialog]]) -> Iterator[Run]:
        for run, reading in zip(runs, self._read_untemplated(r[-1] for r in runs), strict=True):
            layout, whole = reading[0], len(run[-1])
            yield reading, [None if whole - len(d) in layout.fused else layout.closing for d in run]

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
                _, *pieces = map(
                    harmless, split(ids, spans, np.column_stack([ends - lengths, ends]))
                )
                fused = _fused(turns, ends.tolist(), spans)
                yield replace(self.layout, separators=pieces[1::2], fused=fused), pieces[::2]


def _fused(texts: Sequence[str], ends: Sequence[int], spans: Sequence[tuple[int, int]]) -> set[int]:
    """The texts, counted back from the last, whose end no token shares, or that end in a space."""
    borders = {end for _, end in spans} if texts[1:] else set()
    return {
        len(texts) - number
        for number, (text, end) in enumerate(zip(texts[:-1], ends, strict=False), 1)
        if end not in borders or not (text[-1:].strip() and text[-1].isprintable())
    }


def _without_first(count: int, dialog: Dialog) -> Dialog:
    """The dialog without up to so many of its oldest turns. Its opening stays as it is."""
    if count <= 0:
        return dialog
    turns = [n for n, message in enumerate(dialog) if message.role != "system"]
    return dialog[: turns[0] + 1] + dialog[turns[count] :]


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
    layout, turns = reading
    return layout.fitted(len(layout.joined(turns))), turns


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
