"""Dialogs as a model's own chat template lays them out.

The template renders the whole dialog, and that text is tokenized whole, so the ids are those of
`apply_chat_template`. To find the turns in it, the dialog is rendered again with marks around what
each message says.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from difflib import SequenceMatcher
from itertools import accumulate, count, groupby, product
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

from trainables.data.records import OTHER_SPEAKER, Dialog, Message, dialog_of
from trainables.models.text.tokens import (
    Ids,
    Layout,
    Reading,
    Run,
    batches,
    split,
    tokenize,
    words_with_a_role,
)

Chat = list[dict[str, Any]]  # messages as a template takes them
TODAY, DATE_STRING = date(2025, 1, 1), "1 Jan 2025"  # so that results do not depend on the day
# A mark holds its turn's number and its own, between lone surrogates, which no text can have.
MARK = re.compile("\ud800(\\d+ \\d+|token)\ud801")
SPELT = "\ud800token\ud801"  # stands before a special token that a message spells
TAG = re.compile(r"(<[^<>\s]*>)")  # a template may cut a text at one, as at `</think>`
SAID = ("content", "reasoning_content", "tool_calls")  # the fields of a message that make its turn
UNSAID = ("id", "type")  # of a call
SAMPLE = "Sample"


class Rendered(NamedTuple):
    text: str
    turns: np.ndarray  # [turns, 2]: where each starts and ends in the text
    spelt: list[int]  # where the messages spell special tokens
    omits: bool  # whether the current turn has lost a part, such as its reasoning


class Template:
    def __init__(self, tokenizer: Any, positions: int) -> None:
        self.tokenizer, self.positions = tokenizer, positions
        added, words = tokenizer.added_tokens_decoder, words_with_a_role(tokenizer)
        self.special = {id: str(t) for id, t in added.items() if t.special and id not in words}
        self.spellings = re.compile("|".join(map(re.escape, self.special.values())) or "(?!)")
        # A template for images may take a content only as a list of parts.
        self.takes_parts = False
        self.takes_parts = SAMPLE not in self._text([{"role": "user", "content": SAMPLE}])
        instructed = (Message("system", SAMPLE), Message("user", "Hi"))
        self.takes_system = SAMPLE in self._rendered(instructed).text

    def usual_layout(self) -> Layout:
        """What it puts around a user and an assistant who take turns."""
        [(layout, _)] = self.read([dialog_of("abcd")])
        if not all(layout.separators[:2]):
            raise ValueError("its chat template puts no token between turns")
        return Layout(layout.opening, layout.separators[:2], layout.closing, self.positions)

    def read(self, dialogs: Iterable[Dialog]) -> Iterator[Reading]:
        return (reading for reading, _ in self.read_runs([dialog] for dialog in dialogs))

    def read_runs(self, runs: Iterable[Sequence[Dialog]]) -> Iterator[Run]:
        for batch in batches(runs):
            rendered = [self._rendered(run[-1]) for run in batch]
            for run, own, (ids, spans) in zip(batch, rendered, self._tokens(rendered), strict=True):
                reading = self._reading(run[-1], own, ids, spans)
                closings = self._closings(run, own, ids, spans) if run[1:] else ()
                yield reading, [*closings, reading[0].closing]

    def _closings(
        self, run: Sequence[Dialog], whole: Rendered, ids: Ids, offsets: np.ndarray
    ) -> Iterator[Ids | None]:
        """For each but the last dialog, what closes it in the last one's ids, if anything does.

        Its own text must begin the last one's, and a special token must follow its turn, since
        nothing after such a token changes the ids before it.
        """
        chat = _chat_of(run[-1])
        counts = [0, *accumulate(message.role != "system" for message in run[-1])]
        bounds = list(accumulate(map(len, split(ids, offsets, whole.turns))))
        for dialog in run[:-1]:
            turn = counts[len(dialog)]
            is_located = self.tokenizer.is_fast and not whole.spelt
            text = self._first_text(chat[: len(dialog)]) if is_located else ""
            first, last = bounds[2 * turn - 1 : 2 * turn + 1]
            own = (at for at in range(first, last) if offsets[at, 1] <= len(text))
            ends = [at for at in own if ids[at] in self.special]
            if not (ends and whole.text.startswith(text)):
                yield None
            elif dialog[-1].fields.get("tool_calls"):  # its turn goes on up to the last of them
                yield None if ends[1:] else [ids[ends[0]]]
            else:
                yield ids[first : ends[0] + 1]

    def _first_text(self, chat: Chat) -> str:
        for system, speakers in product(SYSTEM_FORMS, SPEAKER_FORMS):
            with suppress(Exception):  # a template may raise anything
                return self._text(speakers(system(chat)))
        return ""

    def _rendered(self, dialog: Dialog) -> Rendered:
        """The dialog in the first form that the template accepts without losing a turn."""
        reason: Any = "it leaves out turns"
        for messages in dict.fromkeys([dialog, tuple(map(_as_text, dialog))]):
            chat = _chat_of(messages)
            turns = [message for message in messages if message.role != "system"]
            marked = _marked(chat, self.spellings)
            for system, speakers in product(SYSTEM_FORMS, SPEAKER_FORMS):
                try:
                    texts = [self._text(speakers(system(each))) for each in (chat, marked)]
                except Exception as error:  # a template may raise anything
                    reason = error
                    continue
                if found := _located(turns, marked[-1], *texts):
                    return found
        roles = ", ".join(message.role for message in dialog)
        raise ValueError(f"the chat template cannot lay out {roles}: {reason}")

    def _text(self, chat: Chat) -> str:
        tools = next((message["tools"] for message in chat if message.get("tools")), None)
        if tools:
            chat = [{key: value for key, value in m.items() if key != "tools"} for m in chat]
        if self.takes_parts:
            chat = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in chat]
        template = _undated(self.tokenizer.get_chat_template(tools=tools))
        return self.tokenizer.apply_chat_template(
            chat, tools=tools, chat_template=template, tokenize=False, date_string=DATE_STRING
        )

    def _tokens(self, rendered: Sequence[Rendered]) -> Iterator[tuple[Ids, np.ndarray]]:
        """The ids of each text, and the span of each in the text."""
        options = {"add_special_tokens": False, "verbose": False}
        if self.tokenizer.is_fast:
            texts = [each.text for each in rendered]
            found = self.tokenizer(texts, return_offsets_mapping=True, **options)
            for ids, offsets in zip(found.input_ids, found.offset_mapping, strict=True):
                yield ids, np.array(offsets, int).reshape(-1, 2)
            return
        # Without offsets, only the places that matter are found, by tokenizing the text up to each.
        for text, turns, spelt, _ in rendered:
            places = sorted({0, *turns.flat, *spelt, len(text)})
            parts = [self.tokenizer.encode(text[:place], **options) for place in places]
            counts = [len(commonprefix([part, parts[-1]])) for part in parts]  # noqa: RUF071
            starts = np.interp(range(counts[-1]), counts, places).astype(int)
            yield parts[-1], np.column_stack([starts, starts + 1])

    def _reading(
        self, dialog: Dialog, rendered: Rendered, ids: Ids, offsets: np.ndarray
    ) -> Reading:
        tokens: list[Any] = list(ids)
        for at in (at for at, id in enumerate(ids) if id in self.special):
            # Such a token may have swallowed the spaces around it, which may be a turn's.
            own = rendered.text[slice(*offsets[at])]
            start = offsets[at, 0] + len(own) - len(own.lstrip())
            offsets[at] = start, start + 1
            if start in rendered.spelt:
                [[tokens[at]]] = tokenize(self.tokenizer, [[self.special[ids[at]]]])
        pieces = split(tokens, offsets, rendered.turns)
        opening, *pieces = map(_flat, pieces) if rendered.spelt else pieces
        turns, after = pieces[::2], pieces[1::2]
        for n, message in enumerate(m for m in dialog if m.role != "system"):
            is_last = n == len(turns) - 1
            if ends := [at for at, id in enumerate(after[n]) if id in self.special]:
                if message.fields.get("tool_calls"):  # their numbers and brackets have no marks
                    end = ends[-1] if is_last else ends[0]
                    turns[n], after[n] = [*turns[n], *after[n][:end]], after[n][end:]
                    ends = [0]
                if is_last:  # no token up to the one that ends the turn sees the rest
                    after[n] = after[n][: ends[0] + 1]
        omits = rendered.omits or (len(turns) < len(dialog) and not self.takes_system)
        return Layout(opening, after, after[-1], self.positions, omits=omits), turns


def _chat_of(dialog: Dialog) -> Chat:
    return [{"role": m.role, "content": m.content, **m.fields} for m in dialog]


def _flat(tokens: Sequence[Any]) -> Ids:
    return [id for token in tokens for id in (token if isinstance(token, list) else [token])]


def _undated(template: str) -> str:
    call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(call, lambda found: json.dumps(TODAY.strftime(found[2])), template)


# Marking the messages, and finding the marks in the template's text.


def _marked(chat: Chat, spellings: re.Pattern[str]) -> Chat:
    """The messages with marks, which stay inside the spaces and tags that a template looks for."""
    serial = count()

    def mark(turn: int) -> str:
        return f"\ud800{turn} {next(serial)}\ud801"

    def around(value: Any, turn: int | None) -> Any:
        """The value with marks in all its texts. Outside a turn, only spelt tokens get any."""
        if isinstance(value, dict):
            return {k: around(v, None if k in UNSAID else turn) for k, v in value.items()}
        if isinstance(value, list):
            return [around(each, turn) for each in value]
        if not isinstance(value, str):
            return value
        pieces = TAG.split(spellings.sub(lambda found: SPELT + found[0], value))
        for n, piece in enumerate(pieces):
            if turn is not None and n % 2 == 0 and (words := piece.strip()):
                pieces[n] = piece.replace(words, mark(turn) + words + mark(turn), 1)
        return "".join(pieces)

    marked, turns = [], count()
    for message in chat:
        turn = None if message["role"] == "system" else next(turns)
        own = {key: around(value, turn if key in SAID else None) for key, value in message.items()}
        is_wordless = not MARK.search(own["content"].rpartition("</think>")[2])
        if turn is not None and is_wordless and not message.get("tool_calls"):
            own["content"] += mark(turn)
        marked.append(own)
    return marked


def _located(turns: Sequence[Message], last: Any, text: str, marked: str) -> Rendered | None:
    """Where the turns lie in the text, or None if one that says something is not in it.

    `last` is the marked current turn, and `marked` is what the template has made of all the marks.
    """
    pieces = MARK.split(marked)
    places = np.cumsum([len(piece) for piece in pieces[:-1:2]], dtype=int)
    if (unmarked := "".join(pieces[::2])) != text:
        places = _moved(places, unmarked, text)
    marks = list(zip(pieces[1::2], places.tolist(), strict=True))
    # Only its first place counts, since a template may repeat a call's name above the result.
    firsts, of_turn = dict(reversed(marks)), defaultdict(list)
    for label in firsts.keys() - {"token"}:
        of_turn[int(label.split()[0])].append(firsts[label])
    spans = []
    for n, turn in enumerate(turns):
        if not (own := of_turn[n]) and turn.text.strip():
            return None
        spans.append(_widened(min(own), max(own), turn.content, text) if own else (0, 0))
    return Rendered(
        text,
        turns=np.maximum.accumulate(np.ravel(spans)).reshape(-1, 2),
        spelt=[place for label, place in marks if label == "token"],
        omits=not firsts.keys() >= set(MARK.findall(json.dumps(last, ensure_ascii=False))),
    )


def _widened(start: int, end: int, content: str, text: str) -> tuple[int, int]:
    """A turn's span with the spaces and tags at its two ends, where the template has kept them."""
    bare = TAG.sub(lambda tag: " " * len(tag[0]), content)
    before = content[: len(bare) - len(bare.lstrip())]
    after = content[max(len(before), len(bare.rstrip())) :]
    starts = (before, before.lstrip(), before.strip())
    kept_before = (part for part in starts if text.endswith(part, 0, start))
    kept_after = (part for part in (after, after.rstrip()) if text.startswith(part, end))
    return start - len(next(kept_before, "")), end + len(next(kept_after, ""))


def _moved(places: np.ndarray, old: str, new: str) -> np.ndarray:
    """The same places in a text that differs a little, since a mark has swayed the template."""
    words = [re.findall(r"\w+|\W", text) for text in (old, new)]
    old_starts, new_starts = (np.cumsum([0, *map(len, each)]) for each in words)
    same = SequenceMatcher(None, words[0], words[1]).get_matching_blocks()
    pairs = [(old_starts[a + n], new_starts[b + n]) for a, b, size in same for n in (0, size)]
    return np.interp(places, *np.transpose(pairs)).round().astype(int)


# The forms in which a template is offered a dialog, in order.


def _as_text(message: Message) -> Message:
    """For a template that knows no tools."""
    return Message("user" if message.role == "tool" else message.role, message.text)


def _joined(chat: Iterable[dict[str, Any]]) -> dict[str, Any]:
    first, *_ = chat = list(chat)
    return first | {"content": "\n\n".join(message["content"] for message in chat)}


def _without_system(chat: Chat) -> Chat:
    return [message for message in chat if message["role"] != "system"]


def _system_first(chat: Chat) -> Chat:
    system = [message for message in chat if message["role"] == "system"]
    return [_joined(system), *_without_system(chat)] if system else chat


def _alternating(chat: Chat) -> Chat:
    """With an empty turn of the other speaker wherever one speaks twice."""
    found, previous = [], "assistant"
    for message in chat:
        if message["role"] == previous and previous in OTHER_SPEAKER:
            found.append({"role": OTHER_SPEAKER[previous], "content": ""})
        found.append(message)
        previous = previous if message["role"] == "system" else message["role"]
    return found


def _merged(chat: Chat) -> Chat:
    """With one message for a speaker's turns in a row, since a template may refuse empty ones."""
    return _alternating([_joined(run) for _, run in groupby(chat, lambda m: m["role"])])


SYSTEM_FORMS: Sequence[Callable[[Chat], Chat]] = (list, _system_first, _without_system)
SPEAKER_FORMS: Sequence[Callable[[Chat], Chat]] = (list, _alternating, _merged)
