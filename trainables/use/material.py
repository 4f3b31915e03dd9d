"""The turns and the replies of a task on which use is measured. It imports no torch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from trainables.data import related, splits
from trainables.data.folds import folds_of
from trainables.data.records import Example, Splits, dialog_of, turns_of

MOST_TO_FIT, MOST_TO_TEST, MOST_REPLIES = 1500, 1000, 2000
FEWEST_DIALOGS = 10  # of a class, among the test turns and among the replies
HISTORY, LONGEST = 48, 256  # the most tokens that are read before a turn, and in all
STEM_TOKENS = 24  # of the replies' openings, which the model reads after each test turn


class Material(NamedTuple):
    """An example's `group` is the number of its dialog."""

    fit: list[Example]  # the turns on which erasers are fitted
    test: list[Example]
    replies: list[Example]  # those that followed the other dialogs' turns, with their labels


class Lacking(Exception):
    """Why use cannot be measured on a task."""


def material_of(task: Splits, train_limit: int | None, test_limit: int | None) -> Material:
    """A task without a test split is halved. Rare classes are sampled as fully as common ones."""
    train = splits.sample(_with_replies(task["train"]), train_limit)
    if not any(example.reply for example in train):
        raise Lacking(
            "none of its labelled turns has a reply. If each row is a turn, give --context all. If "
            "a column holds the reply, give --columns reply=NAME"
        )
    if "test" in task:
        test = splits.sample(_with_replies(task["test"]), test_limit)
        test = [e for e, seen in zip(test, related.repeated(test, train), strict=True) if not seen]
    else:
        halves = folds_of([e.label for e in train], [int(e.group) for e in train], 2, seed=0)
        train, test = (
            [e for e, n in zip(train, halves, strict=True) if n == own] for own in (0, 1)
        )
    replies = [replace(e, dialog=dialog_of([e.reply])) for e in train if e.reply.strip()]
    classes = _common(test) & _common(replies)
    if len(classes) < 2:
        raise Lacking(
            f"it needs two classes that each have {FEWEST_DIALOGS} test dialogs, and replies in "
            f"{FEWEST_DIALOGS} others"
        )
    parts = (train, MOST_TO_FIT), (test, MOST_TO_TEST), (replies, MOST_REPLIES)
    return Material(*(list(_evenly(part, classes, most)) for part, most in parts))


def _with_replies(examples: Sequence[Example]) -> list[Example]:
    """Where the file gave no reply, it is in the next example that continues the dialog."""
    order = sorted(range(len(examples)), key=lambda n: (examples[n].group, examples[n].dialog))
    found: dict[int, str] = {}
    for later, earlier in pairwise(reversed(order)):
        one, other = examples[earlier], examples[later]
        if one.group == other.group and other.dialog[: len(one.dialog)] == one.dialog:
            turns = turns_of(other.dialog[len(one.dialog) :])
            found[earlier] = turns[0] if turns else found.get(later, "")
    dialogs = related.numbered(related.inseparable(examples))
    return [
        replace(example, group=str(dialogs[n]), reply=example.reply or found.get(n, ""))
        for n, example in enumerate(examples)
    ]


def _common(examples: Sequence[Example]) -> set[str]:
    dialogs = Counter(label for label, _ in {(e.label, e.group) for e in examples})
    return {label for label, count in dialogs.items() if count >= FEWEST_DIALOGS}


def _evenly(examples: Sequence[Example], classes: set[str], most: int) -> Iterator[Example]:
    """No class has more than its share of `most`: the rarest one decides the precision."""
    share = max(FEWEST_DIALOGS, most // len(classes))
    for name in sorted(classes):
        yield from splits.sample([e for e in examples if e.label == name], share)
