"""Which examples belong together: turns of one dialog, repeats and near repeats.

A *tie* is a list of examples, by their positions, that have something in common. A shared id or a
continuation that has one reading is a certain tie. Other shared turns may be a stock phrase, such
as a greeting, so those ties are doubtful, and hold only while they make small groups.
"""

import hashlib
import math
import re
import string
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise, takewhile
from typing import Literal

from trainables.data.records import Example

MOST_DIALOGS = 10  # what more dialogs share is a stock phrase
MOST_SHARE = 1 / 20  # of the data, in a group that is not certain
RECENT_TURNS = 2**15  # a turn comes again in every later history, and is made plain only once

Groups = list[list[int]]  # positions of examples
Text = tuple[str, ...]  # an example's turns, as they are compared
Overlap = Literal["repeat", "dialog", "near repeat"]

# Links, e-mail addresses, @names, and words with a digit. Each is tried only at a word's start.
_PARTICULARS = re.compile(
    r"https?://\S+|(?<![\w.+-])[\w.+-]*+@[\w.-]+|(?<![a-z\d_-])[a-z_-]*+\d[a-z\d_-]*", re.IGNORECASE
)


def inseparable(examples: Sequence[Example]) -> Groups:
    """The groups that a split of a user's data keeps whole."""
    texts = list(_texts(examples, plain))
    groups, doubtful = _dialogs(texts, [example.group for example in examples])
    copies = _copies(groups, texts)
    del texts
    templates = _copies(groups, _marks(examples, _without_particulars))
    groups = _joined(groups, [*copies, *_small(templates, examples)])
    return _joined(groups, doubtful, most=min(MOST_DIALOGS, max(2, len(groups) * MOST_SHARE)))


def chained(examples: Sequence[Example]) -> Groups:
    """The groups of a built-in dataset: all that a chain of shared ids and repeats connects."""
    ids = [example.group for example in examples]
    return _joined(_by_id(ids), _sharing(_wordings(examples)))


def dialog_numbers(examples: Sequence[Example]) -> list[int]:
    """A number for each example, which the examples of one dialog share."""
    ids = [example.group for example in examples]
    groups, doubtful = _dialogs(list(_texts(examples, plain)), ids)
    return numbered(groups if any(ids) else _joined(groups, doubtful, most=MOST_DIALOGS))


def repeated(examples: Sequence[Example], known: Sequence[Example]) -> list[bool]:
    """For each example, whether `known` has its text."""
    wordings = _wordings(examples)
    shared = set(wordings).intersection(_wordings(known))
    return [wording in shared for wording in wordings]


def overlaps(examples: Sequence[Example], known: Sequence[Example]) -> list[Overlap | None]:
    """For each example, the closest way in which `known` has it too."""
    both = [*examples, *known]
    continued, _ = _dialogs(list(_texts(both, plain)), [""] * len(both))
    marks: list[tuple[Overlap, Sequence[Hashable]]] = [
        ("near repeat", _marks(both, _without_particulars)),
        ("dialog", numbered(continued)),
        ("dialog", [example.group or n for n, example in enumerate(both)]),
        ("repeat", _marks(both, plain)),
    ]
    found: dict[int, Overlap] = {}
    for kind, mark in marks:
        theirs = set(mark[len(examples) :])
        found |= {n: kind for n in range(len(examples)) if mark[n] in theirs}
    return [found.get(n) for n in range(len(examples))]


def overlaps_between(examples: Sequence[Example], groups: Sequence[int]) -> list[Overlap | None]:
    """For each example, the closest way in which another group has it too."""
    marks: list[tuple[Overlap, list[int]]] = [
        ("near repeat", _marks(examples, _without_particulars)),
        ("repeat", _marks(examples, plain)),
    ]
    found: dict[int, Overlap] = {}
    for kind, mark in marks:
        across = (tie for tie in _sharing(mark) if len({groups[n] for n in tie}) > 1)
        found |= {n: kind for tie in across for n in tie}
    return [found.get(n) for n in range(len(examples))]


def ids_start_anew(one: Sequence[Example], other: Sequence[Example]) -> bool:
    """Whether two splits each count their dialogs from the start, and so share ids by accident.

    Then one split's ids are the first of the other's. So they are when every dialog is divided, but
    that leaves far fewer rows to an id on one side.
    """
    sizes = [Counter(example.group for example in part) for part in (one, other)]
    ids = sorted({*sizes[0], *sizes[1]}, key=lambda name: (len(name), name))
    first = ids[: min(map(len, sizes))]
    shared = [name for name in first if name[-1:].isdigit() and all(name in s for s in sizes)]
    fewer, more = sorted(part.total() / len(part) for part in sizes)
    return len(shared) >= 0.9 * len(first) and 2 * fewer > more


def plain(turn: str) -> str:
    """A turn without case, spacing and punctuation."""
    return unicodedata.normalize("NFKC", turn).casefold().translate(_SIGNIFICANT)


class _Significant(dict[int, int | None]):
    """A table for str.translate, filled on demand.

    A regular expression's \\w would not do: it drops emoji and the vowel signs of Indic scripts.
    """

    def __missing__(self, code: int) -> int | None:
        character = chr(code)
        kind = unicodedata.category(character)
        ignored = kind[0] in "PZ" or kind in ("Cc", "Cf") or character in string.punctuation
        self[code] = None if ignored else code
        return self[code]


_SIGNIFICANT = _Significant()


def _without_particulars(turn: str) -> str:
    return plain(_PARTICULARS.sub("", turn))


def _texts(examples: Sequence[Example], compared: Callable[[str], str]) -> Iterator[Text]:
    once = lru_cache(RECENT_TURNS)(compared)
    return (tuple(map(once, example.turns)) for example in examples)


def _marks(examples: Sequence[Example], compared: Callable[[str], str]) -> list[int]:
    """A hash of 64 bits in place of each text, which takes a fifth of the memory."""
    return list(map(hash, _texts(examples, compared)))


def _wordings(examples: Sequence[Example]) -> list[bytes]:
    """A hash of each example's whole text, wherever its turns end."""
    texts = (plain("".join(example.turns)) for example in examples)
    return [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]


def _dialogs(texts: Sequence[Text], ids: Sequence[str]) -> tuple[Groups, Groups]:
    """The groups that the certain ties make, and the doubtful ties."""
    repeats = {texts[tie[0]]: tie for tie in _sharing(texts)}
    order = sorted(range(len(texts)), key=texts.__getitem__)
    ordered = [texts[n] for n in order]

    def rows(tie: list[Text]) -> list[int]:
        return [n for text in tie for n in repeats.get(text) or [order[bisect_left(ordered, text)]]]

    sizes, doubtful, of_two_ids = Counter(ids), list[list[int]](), list[list[int]]()

    def certain() -> Iterator[list[int]]:
        for tied, is_sure in _continuations([text for text, _ in groupby(ordered)]):
            tie = rows(tied)
            # An id that no other row has says nothing.
            if is_sure and len({ids[n] for n in tie if ids[n] and sizes[ids[n]] > 1}) <= 1:
                yield tie
            else:
                (of_two_ids if is_sure else doubtful).append(tie)

    groups = _joined(_by_id(ids), certain())
    return groups, [*doubtful, *repeats.values(), *of_two_ids]


def _continuations(texts: Sequence[Text]) -> Iterator[tuple[list[Text], bool]]:
    """Among sorted texts, those that may continue one another, and whether they surely do.

    A text is continued by one that starts with its last turns: with all of them if the history
    grows, and with some if it is a window.
    """
    longest = [text for text, after in pairwise([*texts, ()]) if after[: len(text)] != text]

    def starting_with(turns: Text) -> list[Text]:
        first = bisect_left(longest, turns)
        candidates = longest[first : first + MOST_DIALOGS + 1]
        return list(takewhile(lambda text: text[: len(turns)] == turns, candidates))

    ending_with: dict[Text, list[Text]] = {}
    for text in texts:
        ends = (text[start:] for start in range(len(text)))
        if end := next((end for end in ends if starting_with(end) not in ([], [text])), None):
            ending_with.setdefault(end, []).append(text)

    for turns, earlier in ending_with.items():
        if len(later := starting_with(turns)) > MOST_DIALOGS:
            continue
        if turns in earlier:  # a dialog's start, which belongs to one of these at least
            yield [turns, later[0]], True
        yield earlier + later, len(earlier) == len(later) == 1
    branches = (starting_with(history) for history in sorted({t[:-1] for t in longest} - {()}))
    yield from ((tie, False) for tie in branches if 1 < len(tie) <= MOST_DIALOGS)


def _sharing(marks: Iterable[Hashable]) -> Groups:
    """A tie for each mark that several have. An empty mark ties nothing."""
    firsts: dict[Hashable, int] = {}
    ties: dict[int, list[int]] = {}
    for n, mark in enumerate(marks):
        if mark and (first := firsts.setdefault(mark, n)) != n:
            ties.setdefault(first, [first]).append(n)
    return sorted(ties.values())


def _copies(groups: Groups, texts: Sequence[Hashable]) -> Groups:
    """A tie for the groups that have the same texts throughout."""
    alike = _sharing(hash(frozenset(texts[n] for n in group)) for group in groups)
    return [[n for number in numbers for n in groups[number]] for numbers in alike]


def _small(ties: Groups, examples: Sequence[Example]) -> Iterable[list[int]]:
    """The ties that fit a class's share of a split. A larger one is the data's template."""
    sizes = Counter(example.label for example in examples)
    for tie in ties:
        of_class = max(sizes[examples[n].label] for n in tie)
        if len(tie) <= min(of_class / 10, len(examples) * MOST_SHARE):
            yield tie


def _by_id(ids: Sequence[str]) -> Groups:
    groups: dict[str | int, list[int]] = {}
    for n, name in enumerate(ids):
        groups.setdefault(name or n, []).append(n)
    return list(groups.values())


def numbered(groups: Groups) -> list[int]:
    numbers = [0] * sum(map(len, groups))
    for number, group in enumerate(groups):
        for n in group:
            numbers[n] = number
    return numbers


def _joined(groups: Groups, ties: Iterable[list[int]], most: float = math.inf) -> Groups:
    """Join groups by the ties, the shortest first, but never more than `most` of them into one.

    SciPy's disjoint sets would take 400 bytes for each group.
    """
    numbers = numbered(groups)
    parents, sizes = list(range(len(groups))), [1] * len(groups)

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    for tie in ties if most == math.inf else sorted(ties, key=len):
        roots = {root(numbers[n]) for n in tie}
        if (size := sum(sizes[each] for each in roots)) <= most:
            sizes[first := min(roots)] = size
            for each in roots:
                parents[each] = first
    joined: dict[int, list[int]] = {}
    for n, number in enumerate(numbers):
        joined.setdefault(root(number), []).append(n)
    return list(joined.values())
