"""Seeded splits and samples that keep related examples on one side."""

import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

from trainables.data.labels import Kind, strata
from trainables.data.records import DataError, Example, Split, Splits
from trainables.data.related import Groups, chained, inseparable

SEED = 1984
SHARES: dict[Split, float] = {"test": 0.15, "validation": 0.1}  # each of what is left by then

_TURNS, _THE_REST = attrgetter("turns"), attrgetter("dialog", "label", "group", "reply")

T = TypeVar("T")
Parts = tuple[list[Example], list[Example]]  # kept and held
Grouping = Callable[[Sequence[Example]], Groups]
HoldOut = Callable[[Sequence[Example], float], Parts]


def hold_out(examples: Sequence[Example], share: float, grouped: Grouping = chained) -> Parts:
    """Split into (kept, held), both in their original order, with `share` held, rounded up.

    Each class gives up its share, as nearly as groups and repeats allow, and never its last
    example. So `held` is empty when nothing can be spared.
    """
    units = grouped(examples)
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
    return _parted(examples, held)


def hold_out_by_content(examples: Sequence[Example], share: float) -> Parts:
    """The draw for a user's data, whatever the order of its rows."""
    return hold_out(in_order(examples), share, inseparable)


def hold_out_dialogs(examples: Sequence[Example], share: float) -> Parts:
    """As `hold_out_by_content`, but holds out `share` of the dialogs, whatever their length.

    Quotas per class would favour short dialogs, so there are none.
    """
    examples = in_order(examples)
    units = inseparable(examples)
    random.Random(SEED).shuffle(units)
    wanted = math.ceil(round(len({example.group for example in examples}) * share, 6))
    left = Counter(example.label for example in examples)
    held: set[int] = set()
    for unit in units:
        labels = Counter(examples[i].label for i in unit)
        dialogs = len({examples[i].group for i in unit})
        if (dialogs <= wanted or not held) and all(n < left[label] for label, n in labels.items()):
            left -= labels
            held.update(unit)
            wanted -= dialogs
    return _parted(examples, held)


def hold_out_at_random(examples: Sequence[Example], share: float) -> Parts:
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


def stratified(draw: HoldOut, kind: Kind) -> HoldOut:
    """A draw for any target. It takes the `strata` of numbers or sets of labels for classes."""

    def by_strata(examples: Sequence[Example], share: float) -> Parts:
        examples = in_order(examples)
        classes = strata([example.label for example in examples], kind)
        stand_ins = [replace(e, label=own) for e, own in zip(examples, classes, strict=True)]
        real = dict(zip(map(id, stand_ins), examples, strict=True))
        kept, held = ([real[id(each)] for each in part] for part in draw(stand_ins, share))
        return kept, held

    return draw if kind == "classes" else by_strata


def with_classes(examples: Sequence[Example], classes: Collection[str]) -> Parts:
    """Split into the others, and the examples of these classes with all that is related to them."""
    examples = in_order(examples)
    units = inseparable(examples)
    chosen = (unit for unit in units if any(examples[i].label in classes for i in unit))
    return _parted(examples, {i for unit in chosen for i in unit})


def train_and_test(examples: Sequence[Example], draw: HoldOut = hold_out) -> Splits:
    """The split of data that comes without one."""
    train, test = draw(examples, SHARES["test"])
    return {"train": train, "test": test}


def complete(splits: Splits, draw: HoldOut = hold_out) -> Splits:
    """All three splits: a missing validation split is a tenth of train."""
    train, validation = splits["train"], splits.get("validation")
    if not validation:
        train, validation = draw(train, SHARES["validation"])
    return {"train": train, "validation": validation, "test": splits["test"]}


def in_order(examples: Sequence[Example]) -> list[Example]:
    """The examples in an order that follows from their content."""
    runs = (list(run) for _, run in groupby(sorted(examples, key=_TURNS), _TURNS))
    return [example for run in runs for example in sorted(run, key=_THE_REST)]


def sample(examples: Sequence[T], n: int | None) -> list[T]:
    """At most `n` examples in their original order. A smaller sample is part of a larger one."""
    if n is None or n >= len(examples):
        return list(examples)
    order = list(range(len(examples)))
    random.Random(SEED).shuffle(order)
    return [examples[i] for i in sorted(order[:n])]


def _parted(examples: Sequence[Example], held: set[int]) -> Parts:
    return (
        [example for i, example in enumerate(examples) if i not in held],
        [example for i, example in enumerate(examples) if i in held],
    )


def _quotas(sizes: Counter[str], target: int) -> dict[str, int]:
    """Share `target` among the classes by largest remainder, leaving each class one example."""
    total = sizes.total()
    quotas = {label: size * target // total for label, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda label: -(sizes[label] * target % total))
    for label in by_remainder[: target - sum(quotas.values())]:
        quotas[label] += 1
    return {label: min(quota, sizes[label] - 1) for label, quota in quotas.items()}
