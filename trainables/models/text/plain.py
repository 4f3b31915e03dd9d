"""Dialogs as plain text: the turns with a line break between them.

The text is tokenized whole, as a script would do it, since a tokenizer may join a full stop with
the line break after it, or mark the first word of each text. Offsets then give the turns' borders.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

import numpy as np

from trainables.models.text.template import Reading
from trainables.models.text.tokens import DIALOGS_AT_ONCE, Ids, Layout, encoded, stand_ins, tokenize

BREAK = "\n"


def plain_layout(tokenizer: Any, positions: int) -> Layout:
    """The layout of plain text, with only the tokens that the tokenizer adds, such as `[CLS]`."""
    word, whole = (tokenizer.encode("a", add_special_tokens=added) for added in (False, True))
    start = next(n for n in range(len(whole)) if whole[n : n + len(word)] == word)
    # A line break alone may be read as an empty text.
    between = tokenizer.encode(f"a{BREAK}a", add_special_tokens=False)[len(word) : -len(word)]
    return Layout(whole[:start], [between], whole[start + len(word) :], positions)


def read_plain(
    tokenizer: Any, usual: Layout, dialogs: Iterable[Sequence[str]], *, ended: bool
) -> Iterator[Reading]:
    """Each dialog's layout and the ids of its turns.

    In an `ended` dialog the last turn has its line break too, for a model to predict.
    """
    if not tokenizer.is_fast:  # it gives no offsets
        yield from ((usual, turns) for turns in tokenize(tokenizer, dialogs))
        return
    remaining, harmless = iter(dialogs), stand_ins(tokenizer)
    while part := list(islice(remaining, DIALOGS_AT_ONCE)):
        texts = [BREAK.join(turns) + BREAK * ended for turns in part]
        found = encoded(tokenizer, texts, return_offsets_mapping=True)
        for turns, ids, spans in zip(part, found.input_ids, found.offset_mapping, strict=True):
            pieces = [harmless(piece) for piece in _pieces(turns, ids, spans)]
            yield replace(usual, separators=pieces[1::2]), pieces[::2]


def _pieces(turns: Sequence[str], ids: Ids, spans: Sequence[tuple[int, int]]) -> Iterator[Ids]:
    """The ids of each turn and then of its line break. A token that spans both is the turn's."""
    breaks = np.cumsum([len(turn) + 1 for turn in turns]) - 1
    starts, ends = np.array(spans, int).reshape(-1, 2).T
    turn = np.searchsorted(breaks + 1, np.maximum(ends, starts + 1)).clip(max=len(turns) - 1)
    places = np.maximum.accumulate(2 * turn + (starts >= breaks[turn]))
    borders = np.searchsorted(places, range(2 * len(turns) + 1))
    return (ids[start:end] for start, end in pairwise(borders))
