"""Preparing a transfer: another task's test examples, as a probe of this task reads them."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sweeper.inputs.datasets import VERSION, Prepared, Sizes, is_whole, read_as
from sweeper.space.data_spec import Task
from trainables.data import related
from trainables.data.files.new_rows import TaskReading
from trainables.data.files.rows import some
from trainables.data.labels import of_set, sizes_of
from trainables.data.records import DataError
from trainables.jobs import Data, digest
from trainables.store import examples, texts
from trainables.store.entries import Store


def prepare(name: str, spec: Task, trained: Prepared, tested: Prepared, store: Store) -> Prepared:
    """`spec` and `trained` are the task of the probes, and `tested` has the examples."""
    both = [data.model_dump(mode="json", exclude={"notes"}) for data in (trained, tested)]
    settings = read_as(spec, trained), spec.target, spec.positive
    key = f"prepared/{digest([VERSION, name, settings, both])}"
    found = store.result(key) if examples.keep_if_whole(store, key) else None
    if found is None or not is_whole(Prepared.model_validate(found), store):
        store.put(key, found := _stored(name, spec, trained, tested, store).model_dump())
    data = Prepared.model_validate(found)
    return data.model_copy(update={"chunks": texts.index(store, data.data).chunks})


def _stored(name: str, spec: Task, trained: Prepared, tested: Prepared, store: Store) -> Prepared:
    train = examples.read(store, trained.data.train)
    validation = [] if trained.folds else examples.read(store, trained.data.validation)
    window = TaskReading.of(read_as(spec, trained), [example.dialog for example in train]).window
    every = [replace(e, dialog=window(e.dialog)) for e in examples.read(store, tested.data.test)]
    shared = related.overlaps(every, train + validation)
    if not (kept := [n for n, kind in enumerate(shared) if kind is None]):
        raise DataError(f"`{name}` has no example to test on that {trained.name} lacks.")
    test = [every[n] for n in kept]
    sizes = sizes_of((example.label for example in test), spec.target)
    notes = list(_on_labels(name, spec, trained, sizes))
    if spec.target == "labels":
        test = [replace(e, label=of_set({*json.loads(e.label)} & {*trained.names})) for e in test]
    if left_out := len(every) - len(test):
        notes.append(
            f"{name}: {left_out:,} of the {len(every):,} test examples of {tested.name} are left "
            f"out, since {trained.name} has them too."
        )
    assert tested.test_dialogs
    dialogs = examples.dialog_numbers(store, tested.test_dialogs)
    key = examples.write(store, test, [False] * len(test))
    read = Sizes.of(test)
    unseen = sum(sizes[label] for label in sizes.keys() - trained.names)
    return Prepared(
        name=name,
        data=Data(train=key, validation=key, test=key),
        counts={"train": trained.counts["train"], "test": len(test)},
        words={"test": read.words},
        turns={"test": read.turns},
        longest=read.longest,
        limited=trained.limited or tested.limited,
        partial=trained.partial or tested.partial,
        unseen_labels=unseen if spec.target == "classes" else 0,
        test_dialogs=examples.write_dialogs(store, [dialogs[n] for n in kept]),
        notes=notes,
        **trained.model_dump(include={"names", "positive", "imbalanced"}),
    )


def _on_labels(name: str, spec: Task, trained: Prepared, sizes: Counter[str]) -> Iterator[str]:
    """Name the labels that only one side has, and refuse a pair that cannot be scored."""
    ours, theirs = set(trained.names), set(sizes)
    positive = spec.positive or trained.positive
    if ours.isdisjoint(theirs) or (positive and positive not in theirs and theirs - ours):
        raise DataError(
            f"The labels of `{name}` do not match: it is trained on {some(sorted(ours), 8)}, and "
            f"would be tested on {some(sorted(theirs), 8)}. Spell them alike in both."
        )
    if unknown := sorted(theirs - ours):
        fate = "count as errors" if spec.target == "classes" else "are not scored"
        yield f"{name}: {trained.name} lacks these labels, so they {fate}: {some(unknown, 8)}."
    if absent := sorted(ours - theirs):
        yield f"{name}: no test example has these labels of {trained.name}: {some(absent, 8)}."
