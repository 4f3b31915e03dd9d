"""What a task's labels say as a whole, and a label as words for a model.

A label is always text: the name of a class, a number, or a set of names as a JSON list.
"""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

Kind = Literal["classes", "number", "labels"]  # of a task's target

FEWEST_OF_A_CLASS = 3  # examples, for one in each split
BINS = 5  # into which numbers are sorted, for a stratified split


def of_set(names: Iterable[str]) -> str:
    return json.dumps(sorted(set(names)), ensure_ascii=False)


def sizes_of(labels: Iterable[str], kind: Kind) -> Counter[str]:
    """How many examples each class or each of several labels has. A number has one name."""
    if kind == "labels":
        return Counter(name for label in labels for name in json.loads(label))
    return Counter(labels if kind == "classes" else ("value" for _ in labels))


def usual_positive(labels: Iterable[str], kind: Kind) -> str | None:
    """The rarer of two classes. A tie goes to the later name, as `yes` is after `no`."""
    sizes = sizes_of(labels, kind)
    is_binary = kind == "classes" and len(sizes) == 2
    return min(sorted(sizes, reverse=True), key=sizes.__getitem__) if is_binary else None


def strata(labels: Sequence[str], kind: Kind) -> Sequence[str]:
    """What a split spreads evenly: a class, a number's quantile, or the rarest label of a set."""
    if kind == "number":
        ordered = sorted(map(float, labels))
        return [str(BINS * bisect_left(ordered, float(label)) // len(ordered)) for label in labels]
    if kind == "labels":
        sizes = sizes_of(labels, kind)
        return [min(json.loads(label), key=sizes.__getitem__, default="") for label in labels]
    return labels


def majority_answer(labels: Sequence[str], kind: Kind) -> str:
    """The best answer that reads no text: the commonest class, the mean, or the usual labels."""
    if kind == "number":
        return str(sum(map(float, labels)) / len(labels))
    if kind == "labels":
        return of_set(name for name, n in sizes_of(labels, kind).items() if 2 * n > len(labels))
    return commonest(labels)


def commonest(labels: Iterable[str]) -> str:
    """The most frequent label. A tie goes to the first in alphabetical order."""
    counts = Counter(labels)
    return max(sorted(counts), key=counts.__getitem__)


def label_words(label: str) -> str:
    """`FindRestaurants` is "find restaurants", `Hotel-Inform` is "hotel inform". Never empty."""
    spaced = "".join(f" {c}" if _starts_word(label, i) else c for i, c in enumerate(label))
    # A dash before a leading number is a sign: without it, -1 and 1 would be one word.
    words = re.sub(r"_|(?<=.)-|-(?!\d)", " ", spaced.strip()).lower().split()
    return " ".join(words) or label.strip() or "blank"


def _starts_word(label: str, i: int) -> bool:
    """Whether a word starts at `i`: a capital after a small letter (`getAlarm`), or the last of a
    run of capitals (`TVShow`).
    """
    if i == 0 or not label[i].isupper():
        return False
    before, after = label[i - 1], label[i + 1 : i + 2]
    return before.islower() or (before.isalnum() and after.islower())


def is_imbalanced(labels: Iterable[str], kind: Kind = "classes") -> bool:
    """Whether one class has a third of the examples, and three times as many as another.

    A stray label does not count, or it would weigh as much as a whole class. Of several labels,
    most are absent from an example, so they always count as imbalanced.
    """
    if kind != "classes":
        return kind == "labels"
    sizes = [size for size in Counter(labels).values() if size >= FEWEST_OF_A_CLASS] or [1]
    return 3 * max(sizes) >= max(sum(sizes), 9 * min(sizes))
