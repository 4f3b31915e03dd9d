"""From turns to token ids, with an exact border between the history and the current turn."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice, pairwise
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
Ids = Sequence[int]
DIALOGS_AT_ONCE = 2000
HEADER = 32  # the tokens at the end of an opening that are never cut: they start the first turn
MARKER = re.compile(r"<.*\w.*>|\[.*\w.*\]|__\w+__")  # as `</s>`, `[PAD]` and `__end__`


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """One example as the encoder reads it: the opening, and then `ids`.

    The examples of one dialog have views of the same arrays.
    """

    opening: Ids  # belongs to no turn
    ids: np.ndarray
    is_word: np.ndarray  # for each id, whether it is part of a turn's text and not a separator
    border: int  # `ids[border:]` is the current turn; 0 when there is no history
    truncated: bool

    @property
    def row(self) -> np.ndarray:
        return np.concatenate([np.array(self.opening, np.int64), self.ids])

    @property
    def length(self) -> int:
        return len(self.opening) + len(self.ids)


@dataclass(frozen=True)
class Layout:
    """The tokens that a model expects around the turns of a dialog."""

    opening: Ids
    separators: Sequence[Ids]  # taken in turn; a chat template has one per turn
    closing: Ids
    positions: int
    is_cut: bool = False  # whether the opening has lost tokens
    omits: bool = False  # whether a template has left out a part of the dialog
    # The messages, counted back from the last, that would have other tokens at the end of a text.
    fused: Collection[int] = ()

    def separator(self, turn: int) -> Ids:
        return self.separators[turn % len(self.separators)]

    @property
    def room(self) -> int:
        return self.positions - len(self.opening)

    def fitted(self, length: int) -> "Layout":
        """Where `length` more tokens are too many, the opening keeps half of the positions."""
        opening, half = self.opening, self.positions // 2
        room, header = max(half, self.positions - length), min(HEADER, half // 2)
        if len(opening) <= room:
            return self
        kept = [*opening[: room - header], *opening[len(opening) - header :]]
        return replace(self, opening=kept, is_cut=True)

    def joined(self, turns: Sequence[Ids]) -> list[int]:
        """All that follows the opening, whatever the position limit."""
        return list(chain.from_iterable(self._pieces(turns)))

    def source(self, turns: Sequence[Ids]) -> Source:
        """Join the turns with separators, and drop the oldest tokens over the position limit."""
        return next(self.sources(turns, [(len(turns), self.closing)]))

    def sources(self, turns: Sequence[Ids], ends: Iterable[tuple[int, Ids]]) -> Iterator[Source]:
        """The sources of some beginnings of a dialog. Each is a number of turns and its closing."""
        sizes = list(map(len, pieces := self._pieces(turns)))
        bounds = [0, *accumulate(sizes)]
        every = np.fromiter(chain.from_iterable(pieces), np.int32, bounds[-1])
        are_words = np.repeat([True, False] * len(turns), sizes)
        for count, closing in ends:
            border, end = bounds[2 * count - 2 : 2 * count]
            layout = self.fitted(length := end + len(closing))
            start = max(0, length - layout.room)
            if list(pieces[2 * count - 1][: len(closing)]) == list(closing):
                ids, is_word = every[start:length], are_words[start:length]
            else:
                ids = np.concatenate([every[start:end], np.array(closing, np.int32)])
                is_word = np.concatenate([are_words[start:end], np.zeros(len(closing), bool)])
            is_cut = start > 0 or layout.is_cut
            yield Source(layout.opening, ids, is_word, max(0, border - start), is_cut)

    def _pieces(self, turns: Sequence[Ids]) -> list[Ids]:
        after = [*map(self.separator, range(len(turns) - 1)), self.closing]
        return list(chain.from_iterable(zip(turns, after, strict=True)))


Reading = tuple[Layout, Sequence[Ids]]  # of one dialog, with its turns
# Of a run of dialogs: the last one's reading, and each one's closing, or None if its ids differ.
Run = tuple[Reading, Sequence[Ids | None]]


def split(ids: Ids, offsets: Any, turns: np.ndarray) -> list[Ids]:
    """The ids of a whole text in pieces: before the first turn, then each turn and what follows it.

    `offsets` and `turns` are [n, 2] spans of the text. A token that reaches into a turn is its own.
    """
    starts, ends = np.array(offsets, int).reshape(-1, 2).T
    begun = np.searchsorted(turns[:, 0], np.maximum(ends, starts + 1))
    is_inside = (begun > 0) & (starts < turns[begun - 1, 1])
    borders = np.searchsorted(np.maximum.accumulate(2 * begun - is_inside), range(turns.size + 2))
    return [ids[start:end] for start, end in pairwise(borders)]


def batches(dialogs: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(dialogs)
    return iter(lambda: list(islice(remaining, DIALOGS_AT_ONCE)), [])


def tokenize(tokenizer: Any, dialogs: Iterable[Sequence[str]]) -> Iterator[list[list[int]]]:
    """Tokenize each turn by itself, so that no token spans two. A literal `</s>` stays text."""
    harmless = stand_ins(tokenizer)
    for batch in batches(dialogs):
        ids = map(harmless, encoded(tokenizer, list(chain.from_iterable(batch)))["input_ids"])
        yield from ([next(ids) for _ in dialog] for dialog in batch)


def encoded(tokenizer: Any, texts: list[str], **options: Any) -> Any:
    return tokenizer(
        texts, add_special_tokens=False, split_special_tokens=True, verbose=False, **options
    )


def words_with_a_role(tokenizer: Any) -> set[int]:
    """The ids of ordinary tokens, such as `!`, that also serve as the end or the pad token."""
    return {id for id, token in _end_and_pad(tokenizer).items() if not MARKER.fullmatch(token)}


def _end_and_pad(tokenizer: Any) -> dict[int, str]:
    ids = {tokenizer.eos_token_id, tokenizer.pad_token_id} - {None}
    return {id: tokenizer.convert_ids_to_tokens(id) for id in ids}


def stand_ins(tokenizer: Any) -> Callable[[Ids], list[int]]:
    """Replaces the end and pad markers in a turn by the unknown token, or else by their letters.

    T5's vocabulary matches `</s>` even when it is told to split special tokens.
    """
    words, unknown = words_with_a_role(tokenizer), tokenizer.unk_token_id
    others = {
        id: _letters(tokenizer, token) if unknown is None else [unknown]
        for id, token in _end_and_pad(tokenizer).items()
        if id not in words
    }

    def replaced(turn: Ids) -> list[int]:
        if others.keys().isdisjoint(turn):
            return list(turn)
        return [each for id in turn for each in others.get(id, [id])]

    return replaced


def _letters(tokenizer: Any, token: str) -> list[int]:
    ids = map(tokenizer.convert_tokens_to_ids, token)
    return [id for id in ids if id is not None]
