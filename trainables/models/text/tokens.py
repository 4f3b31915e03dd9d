"""From turns to token ids, with an exact border between the history and the current turn."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain, islice
from typing import Any

import numpy as np

from trainables.models.families import Family

Ids = Sequence[int]
DIALOGS_AT_ONCE = 2000
TURN = "\ue000"  # stands for a turn: a private-use character, which no template writes
TODAY, DATE_STRING = date(2025, 1, 1), "1 Jan 2025"  # for every chat template
MARKER = re.compile(r"<.*\w.*>|\[.*\w.*\]|__\w+__")  # as `</s>`, `[PAD]` and `__end__`


@dataclass(frozen=True, slots=True)
class Source:
    """One example as the encoder reads it: the opening, and then `ids`."""

    opening: Ids  # belongs to no turn
    ids: list[int]
    border: int  # `ids[border:]` is the current turn; 0 when there is no history
    marks: Sequence[int]  # where in `ids` the separators and a template's tokens are
    truncated: bool

    @property
    def is_word(self) -> np.ndarray:
        """For each id, whether it is part of a turn's text and not a separator."""
        own = np.ones(len(self.ids), bool)
        own[list(self.marks)] = False
        return own


@dataclass(frozen=True)
class Layout:
    """The tokens that a model expects around the turns of a dialog."""

    opening: Ids
    separators: Sequence[Ids]  # taken in turn; a chat template has one per turn
    closing: Ids
    positions: int
    is_cut: bool = False  # whether a system message has lost tokens

    def separator(self, turn: int) -> Ids:
        return self.separators[turn % len(self.separators)]

    @property
    def room(self) -> int:
        return self.positions - len(self.opening)

    def source(self, turns: Sequence[Ids]) -> Source:
        """Join the turns with separators, and drop the oldest tokens over the position limit."""
        after = [*map(self.separator, range(len(turns) - 1)), self.closing]
        ids: list[int] = []
        marks: list[int] = []
        for turn, separator in zip(turns, after, strict=True):
            border = len(ids)
            ids += [*turn, *separator]
            marks += range(border + len(turn), len(ids))
        excess = max(0, len(ids) - self.room)
        return Source(
            opening=self.opening,
            ids=ids[excess:],
            border=max(0, border - excess),
            marks=[at - excess for at in marks if at >= excess],
            truncated=excess > 0 or self.is_cut,
        )


def tokenize(tokenizer: Any, dialogs: Iterable[Sequence[str]]) -> Iterator[list[list[int]]]:
    """Tokenize each turn by itself, so that no token spans two. A literal `</s>` stays text."""
    remaining, harmless = iter(dialogs), stand_ins(tokenizer)
    while part := list(islice(remaining, DIALOGS_AT_ONCE)):
        ids = map(harmless, encoded(tokenizer, list(chain.from_iterable(part)))["input_ids"])
        yield from ([next(ids) for _ in dialog] for dialog in part)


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


def has_template(tokenizer: Any, family: Family, separator: str | None) -> bool:
    return separator is None and family.kind == "decoder" and bool(tokenizer.chat_template)


def layout_of(tokenizer: Any, family: Family, positions: int, separator: str | None) -> Layout:
    """The layout from a space's own `separator`, or else a chat template, or else the family."""
    if has_template(tokenizer, family, separator):
        return _chat_layout(tokenizer, positions)
    text = family.separator if separator is None else separator
    between = _ids(tokenizer, text)
    # The text may spell the unknown token, which for GPT-2 and SmolLM2 is `<|endoftext|>`.
    meant = _spelt(tokenizer, text).count(tokenizer.unk_token) if tokenizer.unk_token else 0
    if text and (between.count(tokenizer.unk_token_id) > meant or not between):
        raise ValueError(f"it has no token for the separator {text!r}")
    closing = between if family.closing is None else _ids(tokenizer, family.closing)
    return Layout(_ids(tokenizer, family.opening), [between], closing, positions)


def _spelt(tokenizer: Any, text: str) -> str:
    special = r"\{(eos|bos|sep|cls)\}"
    return re.sub(special, lambda name: getattr(tokenizer, f"{name[1]}_token") or "", text)


def _ids(tokenizer: Any, text: str) -> list[int]:
    text = _spelt(tokenizer, text)
    # Looked up whole first: BlenderBot-small's tokenizer would cut `__newln__` into pieces.
    whole = tokenizer.convert_tokens_to_ids(text) if text else None
    if whole not in (None, tokenizer.unk_token_id):
        return [whole]
    return tokenizer.encode(text, add_special_tokens=False)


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


def _chat_layout(tokenizer: Any, positions: int) -> Layout:
    """What the template puts around a user, an assistant and a user. See also `Template`."""
    text = rendered(tokenizer, [(role, TURN) for role in ("user", "assistant", "user")])
    opening, after_user, after_assistant, _ = (
        tokenizer.encode(part, add_special_tokens=False) for part in text.split(TURN)
    )
    if not after_user or not after_assistant:
        raise ValueError("its chat template puts no token between turns")
    return Layout(opening, [after_user, after_assistant], after_assistant[:1], positions)
