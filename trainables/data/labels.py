"""Labels as words for a verbalizer, the commonest of them, and whether they are imbalanced."""

import re
from collections import Counter
from collections.abc import Iterable

FEWEST_OF_A_CLASS = 3  # examples, for one in each split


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


def is_imbalanced(labels: Iterable[str]) -> bool:
    """Whether one class has a third of the examples, and three times as many as another.

    A stray label does not count, or it would weigh as much as a whole class.
    """
    sizes = [size for size in Counter(labels).values() if size >= FEWEST_OF_A_CLASS] or [1]
    return 3 * max(sizes) >= max(sum(sizes), 9 * min(sizes))
