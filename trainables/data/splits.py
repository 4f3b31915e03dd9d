"""Seeded splits and samples that keep related examples on one side."""

import hashlib
import math
import random
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from trainables.data.records import DataError, Example, Split, Splits

SEED = 1984
TEST_SHARE = 0.15
VALIDATION_SHARE = 0.1

HoldOut = Callable[[Sequence[Example], float], tuple[list[Example], list[Example]]]


def hold_out(examples: Sequence[Example], share: float) -> tuple[list[Example], list[Example]]:
    """Split into (kept, held), both in their original order, with `share` held, rounded up.

    Each class gives up its share, as nearly as groups and repeats allow, and never its last
    example. So `held` is empty when nothing can be spared.
    """
    units = _inseparable(examples)
    random.Random(SEED).shuffle(units)
    sizes = Counter(example.label for example in examples)
    target = math.ceil(round(len(examples) * share, 6))  # 100 * 0.07 is a hair above 7
    spare = {label: size - 1 for label, size in sizes.items()}
    taken: Counter[str] = Counter()
    held: set[int] = set()

    def take(unit: list[int], per_class: dict[str, int], in_all: int) -> None:
        if unit[0] in held or len(held) + len(unit) > in_all:
            return
        labels = Counter(examples[i].label for i in unit)
        if all(taken[label] + n <= per_class[label] for label, n in labels.items()):
            taken.update(labels)
            held.update(unit)

    # Fill each class's quota, then make up from any class what whole groups left open.
    for per_class in (_quotas(sizes, target), spare):
        for unit in units:
            take(unit, per_class, target)
    if target and not held:  # every group is too large: the smallest is better than none
        for unit in sorted(units, key=len):
            take(unit, spare, len(unit))

    return (
        [example for i, example in enumerate(examples) if i not in held],
        [example for i, example in enumerate(examples) if i in held],
    )


def hold_out_dialogs(
    examples: Sequence[Example], share: float
) -> tuple[list[Example], list[Example]]:
    """As `hold_out`, but holds out `share` of the dialogs, drawn regardless of their length.

    Nearly all dialogs have some turn in common, so only copies of a whole dialog stay together.
    Quotas per class would favour short dialogs, so there are none.
    """
    dialogs: dict[str, list[Example]] = {}
    for example in examples:
        dialogs.setdefault(example.group, []).append(example)
    copies: dict[bytes, list[Example]] = {}
    for dialog in dialogs.values():
        copies.setdefault(b"".join(map(fingerprint, dialog)), []).extend(dialog)
    units = [copies[mark] for mark in sorted(copies)]  # whatever the order of the file's rows
    random.Random(SEED).shuffle(units)
    wanted = math.ceil(round(len(units) * share, 6))
    left = Counter(example.label for example in examples)
    held: set[str] = set()
    for unit in units:
        labels = Counter(example.label for example in unit)
        if wanted and all(n < left[label] for label, n in labels.items()):
            left -= labels
            held.update(example.group for example in unit)
            wanted -= 1
    return (
        [example for example in examples if example.group not in held],
        [example for example in examples if example.group in held],
    )


def hold_out_at_random(
    examples: Sequence[Example], share: float
) -> tuple[list[Example], list[Example]]:
    """Saleh's split: stratified, and ignoring repeats and groups. Both parts come shuffled."""
    from sklearn.model_selection import train_test_split

    labels = [example.label for example in examples]
    try:
        kept, held = train_test_split(
            list(examples), test_size=share, random_state=SEED, stratify=labels
        )
    except ValueError as error:
        raise DataError(
            f"`hold_out: random` cannot split {len(examples):,} examples, since a class has too "
            "few of them. Remove that key."
        ) from error
    return kept, held


def train_and_test(examples: Sequence[Example], draw: HoldOut = hold_out) -> Splits:
    """The split of data that comes without one."""
    train, test = draw(examples, TEST_SHARE)
    return {"train": train, "test": test}


def complete(splits: Splits, draw: HoldOut = hold_out) -> Splits:
    """All three splits: a missing validation split is a tenth of train."""
    train, validation = splits["train"], splits.get("validation")
    if not validation:
        train, validation = draw(train, VALIDATION_SHARE)
    return {"train": train, "validation": validation, "test": splits["test"]}


def seen_in_train(splits: Splits, split: Split) -> list[bool]:
    """For each example of `split`, whether train repeats it."""
    wanted = [fingerprint(example) for example in splits[split]]
    seen = set(wanted).intersection(map(fingerprint, splits["train"]))
    return [mark in seen for mark in wanted]


def sample(examples: Sequence[Example], n: int | None) -> list[Example]:
    """At most `n` examples in their original order. A smaller sample is part of a larger one."""
    if n is None or n >= len(examples):
        return list(examples)
    order = list(range(len(examples)))
    random.Random(SEED).shuffle(order)
    return [examples[i] for i in sorted(order[:n])]


def fingerprint(example: Example) -> bytes:
    """A hash of the example's text that ignores case, spacing and punctuation."""
    text = unicodedata.normalize("NFKC", "".join(example.turns)).casefold()
    return hashlib.blake2b(text.translate(_SIGNIFICANT).encode(), digest_size=16).digest()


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


def _inseparable(examples: Sequence[Example]) -> list[list[int]]:
    """The indices of examples that a chain of shared groups and repeats connects (union-find)."""
    parent = list(range(len(examples)))

    def root(i: int) -> int:
        while parent[i] != i:
            parent[i] = parent[parent[i]]
            i = parent[i]
        return i

    first: dict[bytes | str, int] = {}
    for i, example in enumerate(examples):
        for tie in (fingerprint(example), example.group):
            if tie:
                parent[root(i)] = root(first.setdefault(tie, i))

    units: dict[int, list[int]] = {}
    for i in range(len(examples)):
        units.setdefault(root(i), []).append(i)
    return list(units.values())


def _quotas(sizes: Counter[str], target: int) -> dict[str, int]:
    """Share `target` among the classes by largest remainder, leaving each class one example."""
    total = sizes.total()
    quotas = {label: size * target // total for label, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda label: -(sizes[label] * target % total))
    for label in by_remainder[: target - sum(quotas.values())]:
        quotas[label] += 1
    return {label: min(quota, sizes[label] - 1) for label, quota in quotas.items()}
