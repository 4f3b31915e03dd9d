"""How one model reads dialogs: as plain text, by its chat template, or with a separator."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from trainables.data.records import Dialog, turns_of
from trainables.models.families import Family, family_of, position_limit
from trainables.models.text.template import Template, chat_layout
from trainables.models.text.tokens import (
    Ids,
    Layout,
    Reading,
    batches,
    encoded,
    stand_ins,
    tokenize,
)

BREAK = "\n"  # between the turns of plain text


class Reader:
    """Turns dialogs into token ids, from a model's configuration and tokenizer alone."""

    def __init__(
        self, tokenizer: Any, config: Mapping[str, Any], separator: str | None, *, plain: bool
    ) -> None:
        self.tokenizer, self.family, self.plain = tokenizer, family_of(config), plain
        has_template = self.family.kind == "decoder" and bool(tokenizer.chat_template)
        self.uses_template = has_template and not plain and separator is None
        positions = position_limit(config)
        if plain:
            self.layout = _plain_layout(tokenizer, positions)
        elif self.uses_template:
            self.layout = chat_layout(tokenizer, positions)
        else:
            self.layout = _separated_layout(tokenizer, self.family, positions, separator)

    def read(self, dialogs: Iterable[Dialog], *, edited: bool = True) -> Iterator[Reading]:
        """Each dialog's layout and the ids of its turns.

        Dialogs are `edited` for an encoder to read, and left whole for a model to predict.
        """
        if self.uses_template:
            return Template(self.tokenizer, self.layout).read(dialogs, edited=edited)
        if self.plain and self.tokenizer.is_fast:  # the others give no offsets
            ended = not edited and self.family.kind == "decoder"
            return self._read_plain(map(turns_of, dialogs), BREAK if ended else "")
        return ((self.layout, ids) for ids in tokenize(self.tokenizer, map(turns_of, dialogs)))

    def _read_plain(self, dialogs: Iterable[Sequence[str]], end: str) -> Iterator[Reading]:
        """The text is tokenized whole, as a script would do it, since a tokenizer may join a full
        stop with the line break after it, or mark the first word of each text.
        """
        harmless = stand_ins(self.tokenizer)
        for batch in batches(dialogs):
            texts = [BREAK.join(turns) + end for turns in batch]
            found = encoded(self.tokenizer, texts, return_offsets_mapping=True)
            for turns, ids, spans in zip(batch, found.input_ids, found.offset_mapping, strict=True):
                pieces = [harmless(piece) for piece in _pieces(turns, ids, spans)]
                yield replace(self.layout, separators=pieces[1::2]), pieces[::2]


def _pieces(turns: Sequence[str], ids: Ids, spans: Sequence[tuple[int, int]]) -> Iterator[Ids]:
    """The ids of each turn and then of its line break. A token that spans both is the turn's."""
    breaks = np.cumsum([len(turn) + 1 for turn in turns]) - 1
    starts, ends = np.array(spans, int).reshape(-1, 2).T
    turn = np.searchsorted(breaks + 1, np.maximum(ends, starts + 1)).clip(max=len(turns) - 1)
    places = np.maximum.accumulate(2 * turn + (starts >= breaks[turn]))
    borders = np.searchsorted(places, range(2 * len(turns) + 1))
    return (ids[start:end] for start, end in pairwise(borders))


def _plain_layout(tokenizer: Any, positions: int) -> Layout:
    """A line break between turns, and only the tokens that the tokenizer adds, such as `[CLS]`."""
    word, whole = (tokenizer.encode("a", add_special_tokens=added) for added in (False, True))
    start = next(n for n in range(len(whole)) if whole[n : n + len(word)] == word)
    # A line break alone may be read as an empty text.
    between = tokenizer.encode(f"a{BREAK}a", add_special_tokens=False)[len(word) : -len(word)]
    return Layout(whole[:start], [between], whole[start + len(word) :], positions)


def _separated_layout(tokenizer: Any, family: Family, positions: int, own: str | None) -> Layout:
    """The family's tokens around the turns, with a space's `own` separator if it has one."""

    def spelt(text: str) -> str:
        special = r"\{(eos|bos|sep|cls)\}"
        return re.sub(special, lambda name: getattr(tokenizer, f"{name[1]}_token") or "", text)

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
