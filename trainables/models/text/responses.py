"""A corpus as rows for a model to predict. Every response token is scored exactly once.

An encoder-decoder has a row per response. A decoder-only model has a row per dialog, which scores
all of its responses in one pass, unless its template lays out earlier turns differently. What is
too long for one row goes into overlapping windows.
"""

from array import array
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from trainables.data.records import Dialog
from trainables.models.dialog_model import DialogModel
from trainables.models.text.reader import Passage
from trainables.models.text.tokens import Ids
from trainables.training.batches import padded

UNSCORED = -100


class Row(NamedTuple):
    """Spans of the two token streams."""

    dialog: int
    start: int  # which of the `starts` stands before its target
    source_start: int
    source_end: int
    target_start: int
    first_scored: int  # the target before it is context
    target_end: int


def windows(start: int, first: int, end: int, room: int) -> Iterator[tuple[int, int, int]]:
    """Cover `first:end` with (start, first scored, end) spans of at most `room` tokens.

    A span that cannot reach back to `start` keeps at least half its room for context.
    """
    while first < end:
        left = max(start, min(first - room // 2, end - room))
        right = min(end, left + room)
        yield left, first, right
        first = right


class Responses:
    """A corpus's rows. The tokens lie in flat arrays, so 100 million words take under 1 GB.

    With `first_turns`, a dialog's first turn is a response too, to an empty turn.
    """

    def __init__(
        self, model: DialogModel, dialogs: Iterable[Dialog], *, first_turns: bool = False
    ) -> None:
        self.layout = model.layout
        self.causal = model.family.kind == "decoder"
        config = model.network.config
        first = () if self.causal else (config.decoder_start_token_id,)
        starts: dict[Ids, int] = {}  # so that equal ones are held once
        self.short = model.layers.short if self.causal else None
        self.end_token = model.tokenizer.eos_token_id
        size = "H" if len(model.tokenizer) <= 2**16 else "I"
        self.sources, self.targets, self.scored = array(size), array(size), array("b")
        self.responses = 0
        rows = array("q")
        add = self._add_dialog if self.causal else self._add_responses
        for dialog, passages in enumerate(model.reader.passages(dialogs)):
            if first_turns:
                [(layout, turns, _)] = passages
                passages = [Passage(layout, [[], turns[0]]), *passages]
            for passage in passages:
                start = (*first, *passage.layout.opening)
                number = starts.setdefault(start, len(starts))
                self.responses += len(passage.turns) - passage.first
                room = self.layout.positions - len(start) + 1  # the last token is no input
                for spans in add(passage, room):
                    rows.extend((dialog, number, *spans))
        self.starts = list(starts)
        self.rows = np.frombuffer(rows, np.int64).reshape(-1, len(Row._fields))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def tokens(self) -> int:
        return int(np.count_nonzero(self.scored))

    @property
    def lengths(self) -> np.ndarray:
        """[rows, 2]: the length of each row's source and of its target."""
        row = Row(*self.rows.T)
        source = np.minimum(row.source_end - row.source_start, self.layout.room)
        return np.column_stack([source, row.target_end - row.target_start])

    def apart(self, indices: np.ndarray) -> list[np.ndarray]:
        """These rows in groups, within which none changes what the model makes of another."""
        if not self.short:
            return [indices]
        rows = (Row(*row) for row in self.rows[indices].tolist())
        is_long = np.array([len(self._target(row)[0]) > self.short for row in rows])
        return [part for part in (indices[~is_long], indices[is_long]) if len(part)]

    def batch(self, indices: np.ndarray) -> dict[str, Tensor]:
        """The network's inputs, padded on the right, and `labels` for each decoder position."""
        rows = [Row(*row) for row in self.rows[indices].tolist()]
        inputs, labels = zip(*map(self._target, rows), strict=True)
        ids, _ = padded(inputs)
        batch = {"labels": padded(labels, UNSCORED)[0]}
        if self.causal:  # no real token sees the padding that follows it, so it needs no mask
            return batch | {"input_ids": ids}
        sources, mask = padded([self._source(row) for row in rows])
        return batch | {"input_ids": sources, "attention_mask": mask, "decoder_input_ids": ids}

    def _source(self, row: Row) -> list[int]:
        ids = [*self.sources[row.source_start : row.source_end], *self.layout.closing]
        return [*self.layout.opening, *ids[-self.layout.room :]]

    def _target(self, row: Row) -> tuple[list[int], list[int]]:
        span = range(row.target_start, row.target_end)
        start = self.starts[row.start]
        ids = [*start, *self.targets[span.start : span.stop]]
        labels = [UNSCORED] * len(start) + [
            self.targets[at] if at >= row.first_scored and self.scored[at] else UNSCORED
            for at in span
        ]
        return ids[:-1], labels[1:]

    def _append(self, ids: Ids, *, scored: bool) -> None:
        self.targets.extend(ids)
        self.scored.extend([scored] * len(ids))

    def _add_responses(self, passage: Passage, room: int) -> Iterator[tuple[int, ...]]:
        source_start = len(self.sources)
        for n, (turn, response) in enumerate(pairwise(passage.turns)):
            self.sources.extend(turn)
            start = len(self.targets)
            self._append([*response, self.end_token], scored=True)
            for window in windows(start, start, len(self.targets), room):
                yield source_start, len(self.sources), *window
            self.sources.extend(passage.layout.separator(n))

    def _add_dialog(self, passage: Passage, room: int) -> Iterator[tuple[int, ...]]:
        (layout, turns, first_turn), start = passage, len(self.targets)
        for n, turn in enumerate(turns[:first_turn]):
            self._append([*turn, *layout.separator(n)], scored=False)
        first = len(self.targets)
        for n, turn in enumerate(turns[first_turn:], first_turn):
            # A separator's first token ends the turn; the rest is a template's next header.
            after = layout.separator(n)
            self._append([*turn, *after[:1]], scored=True)
            self._append(after[1:] if n < len(turns) - 1 else [], scored=False)
        return ((0, 0, *window) for window in windows(start, first, len(self.targets), room))
