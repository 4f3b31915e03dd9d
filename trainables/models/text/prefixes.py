"""An example that is the start of another shares its row, where the model is causal."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from trainables.models.dialog_model import DialogModel
from trainables.models.text.tokens import Source
from trainables.training.batches import padded


class Batch(NamedTuple):
    """What the encoder reads of some sources. A place is a token's number, row after row."""

    ids: Tensor  # [rows, length]
    mask: Tensor  # [rows, length]
    is_word: np.ndarray  # for each place
    spans: np.ndarray  # [sources, 3]: the places of its start, of its current turn and of its end
    rows: np.ndarray  # for each row, the number of the source that fills it

    @classmethod
    def of(cls, sources: Sequence[Source], longest: np.ndarray) -> Self:
        """`longest` is as `longest_continuations` gives it."""
        rows, row = np.unique(longest, return_inverse=True)
        ids, mask = padded([sources[n].row for n in rows])
        is_word = np.zeros(ids.shape, bool)
        for own, source in zip(is_word, (sources[n] for n in rows), strict=True):
            own[len(source.opening) : source.length] = source.is_word
        spans = np.array([(len(s.opening), len(s.opening) + s.border, s.length) for s in sources])
        return cls(ids, mask, is_word.ravel(), spans + row[:, None] * ids.shape[1], rows)


def longest_continuations(model: DialogModel, sources: Sequence[Source]) -> np.ndarray:
    """For each source, the index of the source whose row holds its states, which may be itself."""
    longest = np.arange(len(sources))
    if not model.is_causal:
        return longest
    openings: dict[tuple[int, ...], int] = {}
    rows = [
        (openings.setdefault(tuple(s.opening), len(openings)), (2 * s.ids + s.is_word).tobytes())
        for s in sources
    ]
    # In sorted order, whatever begins with a row follows it directly.
    order = sorted(range(len(rows)), key=rows.__getitem__, reverse=True)
    for longer, shorter in pairwise(order):
        begins = rows[longer][0] == rows[shorter][0] and rows[longer][1].startswith(
            rows[shorter][1]
        )
        if begins and model.layers.shares(sources[shorter].length, sources[longest[longer]].length):
            longest[shorter] = longest[longer]
    return longest
