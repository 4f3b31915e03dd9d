"""Preparing a task or corpus: read it, split it, limit it and put it in the store, once."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from logging import getLogger
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from sweeper.inputs import folding, hub_datasets
from sweeper.inputs.pins import Pins
from sweeper.space.data_spec import NOT_READ, DataSpec, Limit, Task
from sweeper.space.settings import suggestion
from trainables.data import related, splits
from trainables.data.builtin import download
from trainables.data.builtin.catalogue import CORPORA, TASKS, is_partial
from trainables.data.files import dataset as files
from trainables.data.files.table import Files
from trainables.data.labels import is_imbalanced, sizes_of, usual_positive
from trainables.data.records import (
    SPLITS,
    DataError,
    Dataset,
    Example,
    Split,
    Splits,
    runs_of,
    turns_of,
)
from trainables.jobs import Data, Folds, Texts, digest
from trainables.store import examples, texts
from trainables.store.entries import Store

VERSION = 5  # raise it when the same files give other splits
LABELS_SHOWN = 5
LARGE_FILE = 10**7  # bytes
OVERLAPS: dict[related.Overlap, str] = {
    "repeat": "as repeats",
    "dialog": "with other turns of their dialog",
    "near repeat": "as near repeats, with another number, id or link",
}

_log = getLogger(__name__)


class Prepared(BaseModel):
    """What the driver needs to know of a dataset without reading it again."""

    name: str
    data: Data
    counts: dict[Split, int]
    words: dict[Split, int]
    turns: dict[Split, int]
    limited: bool
    partial: bool = False
    test_in_train: int = 0
    unseen_labels: int = 0
    longest: int = 0  # the words of its longest example
    distinct_words: int | None = None  # for a task; an example that starts another is not counted
    test_dialogs: str | None = None  # the store's key, for a task
    overlaps: dict[related.Overlap, int] = {}  # `test_in_train` by kind, for a user's data
    notes: list[str] = []  # the reader's remarks on a user's file
    roles: dict[str, str] = {}  # of its speakers, which they keep in new rows
    source: str = ""  # its own key, which stands for its files and for how they are read
    chunks: tuple[str, ...] = ()  # of a task's texts
    folds: Folds | None = None
    # These are judged by the training labels.
    names: tuple[str, ...] = ()  # of the classes or labels
    positive: str | None = None  # the rarer of two classes
    imbalanced: bool = False

    @property
    def size(self) -> int:
        """How many examples it has. Under folds, `counts` has each twice."""
        return sum(self.counts[split] for split in self.words)

    @property
    def texts(self) -> Texts:
        return Texts(task=self.data, chunks=self.chunks)


def read_as(spec: DataSpec, data: Prepared) -> dict[str, Any]:
    """The keys of a `TaskReading`."""
    return spec.model_dump(include={"columns", "encoding", "context"}) | {"roles": data.roles}


def check_positive(spec: Task, data: Prepared, metric: str) -> None:
    if spec.positive is not None and spec.positive not in data.names:
        raise DataError(
            f"The `positive` of `{spec.name}` is `{spec.positive}`, which no training example has; "
            f"{suggestion(spec.positive, data.names)}"
        )
    if metric == "recall_at_1" and not (spec.positive or data.positive):
        raise DataError(f"`recall_at_1` needs a class to detect. Give `{spec.name}` a `positive`.")


def dataset_of(spec: DataSpec) -> Dataset | None:
    """The built-in dataset that `spec` names, or None for a user's file or a Hub dataset."""
    if not spec.is_built_in:
        return None
    return (TASKS if isinstance(spec, Task) else CORPORA)[spec.name]


def request_id(spec: DataSpec) -> str:
    return digest([type(spec).__name__, spec.model_dump(exclude=NOT_READ)])


def prepare(
    specs: Sequence[DataSpec],
    folder: Path,
    store: Store,
    pins: Pins | None = None,
    obstacle: str = "",
    say: Callable[[str], None] = lambda _: None,
) -> dict[str, Prepared]:
    """The prepared data of each spec, by request id.

    The specs differ only in their limit, so the files are read once for all of them. An `obstacle`
    is the reason why a task is not to be cross-validated.
    """
    first = specs[0]
    commit = hub_datasets.commit_of(first, pins) if first.dataset else None
    content = commit or content_of(first, folder)
    pinned = first.model_copy(update={"revision": commit})

    whole: Splits | None = None
    notes: list[str] = []
    roles: dict[str, str] = {}
    prepared = {}
    for spec in specs:
        key = key_of(spec, content if spec.is_built_in else content + obstacle)
        found = store.result(key) if examples.keep_if_whole(store, key) else None
        if found is None or not is_whole(Prepared.model_validate(found), store):
            if not whole and sum(path.stat().st_size for path in spec.paths) > LARGE_FILE:
                say(f"Reading and splitting {spec.name}, which takes minutes for a million turns.")
            with _without_collecting():
                whole = whole or read(pinned, folder, notes.append, roles, obstacle)
                found = stored(spec, whole, store).model_dump() | {"notes": notes, "roles": roles}
            store.put(key, found)
        data = Prepared.model_validate(found | {"name": spec.name, "source": key})
        prepared[request_id(spec)] = data
        if data.overlaps and not (isinstance(spec, Task) and spec.test_only):
            data.notes.append(_overlap_note(data))
    del whole  # the store has the examples now
    for data in prepared.values() if isinstance(first, Task) else ():
        with _without_collecting():
            data.chunks = texts.index(store, data.data).chunks
    if commit and pins:
        hub_datasets.pin(first, commit, pins)
    return prepared


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Examples form no cycles, and the garbage collector would walk them all again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def key_of(spec: DataSpec, content: str) -> str:
    """A file counts by its content and its kind, and not by its name."""
    dataset = dataset_of(spec)
    kinds = [path.suffix for path in spec.paths]
    source = [dataset.name, dataset.version] if dataset else [files.VERSION, kinds]
    settings = spec.model_dump(exclude={"name", "file", "revision", *NOT_READ})
    given = sorted(spec.file) if isinstance(spec.file, dict) else []
    return f"prepared/{digest([VERSION, type(spec).__name__, source, given, settings, content])}"


def _files(spec: DataSpec) -> Files:
    if isinstance(spec.file, dict):
        return {split: Path(spec.file[split]) for split in SPLITS if split in spec.file}
    return Path(str(spec.file))


def content_of(spec: DataSpec, folder: Path) -> str:
    """The hash of the files that `spec` names."""
    if dataset := dataset_of(spec):
        return download.digest([folder / file.path for file in dataset.files])
    given = _files(spec)
    paths = [given] if isinstance(given, Path) else list(given.values())
    for path in paths:
        if not path.is_file():
            raise DataError(f"{path}, the `file` of `{spec.name}`, does not exist.")
    return download.digest(paths)


def is_whole(prepared: Prepared, store: Store) -> bool:
    keys = [*(getattr(prepared.data, split) for split in SPLITS), prepared.test_dialogs]
    keys.append(prepared.folds and prepared.folds.groups)
    return all(examples.keep_if_whole(store, key) for key in keys if key)


def read(
    spec: DataSpec,
    folder: Path,
    note: Callable[[str], None] = _log.warning,
    roles: dict[str, str] | None = None,
    obstacle: str = "",
) -> Splits:
    """All three splits before any limit, or `train` alone for a task that is cross-validated.

    `roles` receives those of a task file's speakers.
    """
    at_random = spec.hold_out == "random"
    if dataset := dataset_of(spec):
        draw = splits.hold_out_at_random if at_random else splits.hold_out
        if at_random and dataset.unsplit:
            return splits.complete(splits.train_and_test(dataset.unsplit(folder), draw), draw)
        return splits.complete(dataset.read(folder), draw)
    if spec.dataset:
        given: Files = hub_datasets.files_of(spec, hub_datasets.commit_of(spec), note)
    else:
        given = _files(spec)
    columns = {str(ours): theirs for ours, theirs in spec.columns.items()}
    options: dict[str, Any] = {"context": spec.context, "at_random": at_random, "note": note}
    if not isinstance(spec, Task):
        return files.read_corpus(given, columns, spec.encoding, **options)
    options |= spec.model_dump(include={"unlabelled", "target", "test_only"}) | {"roles": roles}
    options["if_hidden"] = hub_datasets.IF_HIDDEN if spec.dataset else None
    options["keeps_whole"] = partial(folding.keeps_whole, spec, obstacle, note)
    found = files.read_task(given, columns, spec.encoding, **options)
    if "test" in found and isinstance(spec.folds, int):
        raise DataError(
            f"`{spec.name}` has a test split of its own, so it cannot have `folds`. Remove that "
            "key, or the splits."
        )
    return found


def stored(spec: DataSpec, whole: Splits, store: Store) -> Prepared:
    """Limit what `read` gave, and put it in the store."""
    return (_stored if "test" in whole else _stored_in_folds)(spec, whole, store)


def _stored_in_folds(spec: DataSpec, whole: Splits, store: Store) -> Prepared:
    """Each of its splits is all of its examples. They are encoded once, and count as `train`."""
    assert isinstance(spec, Task)
    every = whole["train"]
    part = splits.sample(every, spec.limit.train)
    labels, sizes = [e.label for e in part], Sizes.of(part)
    groups = splits.sample(related.numbered(related.inseparable(every)), spec.limit.train)
    overlaps = related.overlaps_between(part, groups)  # most draws put these into two folds
    key = examples.write(store, part, seen := [kind is not None for kind in overlaps])
    return Prepared(
        name=spec.name,
        data=Data(train=key, validation=key, test=key),
        counts={"train": len(part), "test": len(part)},
        words={"train": sizes.words},
        turns={"train": sizes.turns, "test": sizes.turns},
        longest=sizes.longest,
        distinct_words=sizes.distinct_words,
        limited=len(part) < len(every),
        test_in_train=sum(seen),
        overlaps=Counter(filter(None, overlaps)),
        test_dialogs=_stored_dialogs(every, spec.limit.train, store),
        **_of_labels(spec, labels),
        folds=Folds(count=folding.count_of(spec), groups=examples.write_dialogs(store, groups)),
    )


def _of_labels(spec: Task, labels: Sequence[str]) -> dict[str, Any]:
    """What a task's training labels say of it."""
    if len(set(labels)) < 2:
        what = "class" if spec.target == "classes" else "value"
        raise DataError(f"`{spec.name}` has one {what} in its training split. Raise its limit.")
    return {
        "names": sorted(sizes_of(labels, spec.target)),
        "positive": usual_positive(labels, spec.target),
        "imbalanced": is_imbalanced(labels, spec.target),
    }


def _stored(spec: DataSpec, whole: Splits, store: Store) -> Prepared:
    is_task, dataset = isinstance(spec, Task), dataset_of(spec)
    chosen = dict(whole)
    if not is_task:  # an epoch must not be chosen for remembering its training dialogs
        repeats = related.repeated(whole["validation"], whole["train"])
        chosen["validation"] = [
            d for d, seen in zip(whole["validation"], repeats, strict=True) if not seen
        ]
    limited = _limited(chosen, spec.limit)
    for split in SPLITS:
        if not limited[split]:
            raise DataError(f"`{spec.name}` has no {split} examples of its own. Give it more data.")
    labels = {split: [example.label for example in limited[split]] for split in SPLITS}
    described = _of_labels(spec, labels["train"]) if isinstance(spec, Task) else {}
    has_classes, classes = isinstance(spec, Task) and spec.target == "classes", set(labels["train"])
    if has_classes and classes.isdisjoint(labels["test"]):
        raise DataError(
            f"No test label of `{spec.name}` occurs in its training split, so every answer would "
            f"count as wrong. The test split has {_some(labels['test'])}, and the training split "
            f"has {_some(labels['train'])}. Give the test examples their true labels"
            f"{', or raise the limit' if limited != chosen else ''}."
        )

    # A corpus's repeats are judged by the whole of train, so all models leave out the same ones.
    known = limited if is_task else whole
    overlaps: list[related.Overlap | None] = []
    if dataset:  # `seen` is part of a split's key, on which the papers' results rest
        seen = related.repeated(limited["test"], known["train"])
    else:
        overlaps = related.overlaps(limited["test"], known["train"] + known["validation"])
        seen = [kind is not None for kind in overlaps]
    keys = {
        split: examples.write(store, part, seen if split == "test" else [False] * len(part))
        for split, part in limited.items()
    }
    sizes = {split: Sizes.of(part) for split, part in limited.items()}
    return Prepared(
        name=spec.name,
        data=Data(**keys),
        counts={split: len(part) for split, part in limited.items()},
        words={split: sizes[split].words for split in SPLITS},
        turns={split: sizes[split].turns for split in SPLITS},
        longest=max(own.longest for own in sizes.values()),
        distinct_words=sum(own.distinct_words for own in sizes.values()) if is_task else None,
        partial=dataset is not None and is_partial(dataset, whole),
        limited=any(len(limited[split]) < len(chosen[split]) for split in SPLITS),
        test_in_train=sum(seen),
        unseen_labels=sum(has_classes and label not in classes for label in labels["test"]),
        test_dialogs=_stored_dialogs(whole["test"], spec.limit.test, store) if is_task else None,
        overlaps=Counter(filter(None, overlaps)),
        **described,
    )


def _stored_dialogs(test: Sequence[Example], limit: int | None, store: Store) -> str:
    """Dialogs are found before the limit, which may leave out the turn that links two others."""
    return examples.write_dialogs(store, splits.sample(related.dialog_numbers(test), limit))


def _overlap_note(data: Prepared) -> str:
    kinds = (f"{data.overlaps[k]:,} {said}" for k, said in OVERLAPS.items() if k in data.overlaps)
    return (
        f"{data.test_in_train:,} of the {data.counts['test']:,} test examples of {data.name} also "
        f"occur in its training or validation data: {', '.join(kinds)}. They can be answered from "
        "memory, so go by the score on the unseen ones."
    )


class Sizes(NamedTuple):
    words: int
    turns: int
    longest: int
    distinct_words: (
        int  # of the examples that do not begin another; a causal model reads only those
    )

    @classmethod
    def of(cls, part: Sequence[Example]) -> "Sizes":
        words = turns = longest = distinct = 0
        for run in runs_of(example.dialog for example in part):
            sums = [0, *accumulate(turn.count(" ") + 1 for turn in turns_of(run[-1]))]
            counts = [0, *accumulate(message.role != "system" for message in run[-1])]
            turns += sum(own := [counts[len(dialog)] for dialog in run])
            words += sum(sums[count] for count in own)
            longest, distinct = max(longest, sums[-1]), distinct + sums[-1]
        return cls(words, turns, longest, distinct)


def _some(labels: Sequence[str]) -> str:
    names = sorted(set(labels))
    shown = ", ".join(f"`{name}`" for name in names[:LABELS_SHOWN])
    return shown + (f" and {len(names) - LABELS_SHOWN:,} more" if names[LABELS_SHOWN:] else "")


def _limited(whole: Splits, limit: Limit) -> Splits:
    return {split: splits.sample(whole[split], getattr(limit, split)) for split in SPLITS}
