"""`data`: each dataset with its state, or one of them with examples as a probe sees them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from textwrap import indent
from typing import Any

from sweeper.api.plain import absolute
from sweeper.cli.app import DataDir, app
from sweeper.display import terminal
from sweeper.errors import BadInput
from sweeper.space.data_spec import Corpus, DataSpec, Task, reading_keys
from sweeper.space.settings import suggestion
from trainables.data.builtin import download, glove
from trainables.data.builtin.catalogue import CORPORA, TASKS, is_partial
from trainables.data.labels import Kind, label_words, sizes_of
from trainables.data.records import DataError, Dataset, Download, Example, Splits
from trainables.data.splits import sample

EXAMPLES = 3
CLASSES = 20
DATASETS = TASKS | CORPORA
FILES = {name: dataset.files for name, dataset in DATASETS.items()} | {
    name: (file,) for name, file in glove.VECTORS.items()
}


@app.command
def data(
    *names: str,
    fetch: bool = False,
    data_dir: DataDir = None,
    columns: str = "",
    encoding: str = "utf-8",
    context: str = "",
    unlabelled: str | None = None,
    target: str | None = None,
) -> None:
    """List the datasets, or show examples of some.

    Parameters
    ----------
    names
        Built-in datasets, or task files of your own.
    fetch
        Download what is missing of them.
    data_dir
        The data folder.
    columns
        A file's own names for our columns, as in text=sentence,label=category.
    context
        For a file with a row per turn: `all`, or how many earlier turns are the history.
    unlabelled
        The label of the rows that have none, as in --unlabelled=-1, or `none`.
    target
        What a label is: one of some `classes`, a `number`, or a set of `labels`.
    """
    keys = reading_keys(columns, context, unlabelled, target) | {"encoding": encoding}
    folder, screen = absolute(data_dir or download.default_folder()), terminal.console()
    for name in names:
        if name not in FILES and not Path(name).is_file():
            raise BadInput(f"`{name}` is no dataset and no file; {suggestion(name, FILES)}")
    if fetch:
        if not names:
            raise BadInput("Name what to fetch, as in `data --fetch trec dailydialog`.")
        wanted = (file for name in names for file in FILES.get(name, ()))
        terminal.fetch_with_bars(download.missing(wanted, folder), folder, screen)
    screen.print(f"Data folder: {folder}")
    for name in names or FILES:
        screen.print(f"\n{name}", style="bold")
        for line in _describe(name, folder, EXAMPLES if names else 0, keys):
            screen.print(indent(line, "  "))


def _describe(name: str, folder: Path, examples: int, keys: Mapping[str, Any]) -> Iterator[str]:
    from sweeper.inputs import datasets
    from trainables.data.files.table import uncompressed

    absent = download.missing(FILES.get(name, ()), folder)
    if name in glove.VECTORS:
        yield from ("GloVe word vectors", _absence(absent, name) or "on disk")
        yield from (f"licence: {glove.LICENCE}", f"cite: {glove.CITATION}")
        return
    dataset = DATASETS.get(name)
    splits: Splits = {}
    if dataset is None:
        notes: list[str] = []
        task = Task(name=uncompressed(Path(name)).stem, file=name, **keys)
        splits = datasets.read(task, folder, notes.append)
        yield from (
            _counts(splits),
            _labels(splits, task.target),
            *(f"note: {note}" for note in notes),
        )
    else:
        yield dataset.about
        if absent:
            published = ", ".join(f"{n:,} {split}" for split, n in dataset.counts.items())
            yield f"{_absence(absent, name)}; the publisher has {published}"
        else:
            try:
                splits = datasets.read(_spec(dataset), folder)
                yield f"{_state(dataset, splits)}: {_counts(splits)}"
            except DataError as error:
                yield f"unreadable: {error}"
        yield from (f"licence: {dataset.licence}", f"cite: {dataset.citation}")
    for example in sample(splits.get("train", []), examples):
        yield from _as_probed(example, has_words=keys.get("target", "classes") == "classes")


def _spec(dataset: Dataset) -> DataSpec:
    return (Task if dataset.name in TASKS else Corpus)(name=dataset.name)


def _absence(absent: Sequence[Download], name: str) -> str:
    return f"not on disk (`data --fetch {name}`)" if absent else ""


def _state(dataset: Dataset, splits: Splits) -> str:
    if dataset.synthetic:
        return "generated"
    return "partial" if is_partial(dataset, splits) else "complete"


def _counts(splits: Splits) -> str:
    if "test" not in splits:
        return f"{len(splits['train']):,} examples"
    return ", ".join(f"{len(examples):,} {split}" for split, examples in splits.items())


def _labels(splits: Splits, target: Kind) -> str:
    """List the commonest and the rarest classes. A mistyped label would be among the rarest."""
    labels = [example.label for examples in splits.values() for example in examples]
    if target == "number":
        numbers = sorted(map(float, labels))
        return f"numbers from {numbers[0]:g} to {numbers[-1]:g}, median {median(numbers):g}"
    sizes = sizes_of(labels, target)
    shown = [f"'{label}' {size:,}" for label, size in sizes.most_common()]
    if len(shown) > CLASSES:
        shown[CLASSES // 2 : -CLASSES // 2] = ["..."]
    return f"{len(sizes):,} {target}: {', '.join(shown)}"


def _as_probed(example: Example, *, has_words: bool) -> Iterator[str]:
    yield ""
    for n, message in enumerate(example.dialog, start=1):
        part = "current" if n == len(example.dialog) else "history"
        yield _entry(message.role, "" if message.role == "system" else part, message.text)
        if tools := message.fields.get("tools"):
            yield _entry("", "tools", json.dumps(tools, ensure_ascii=False))
    if example.label:
        words = f', as words "{label_words(example.label)}"' if has_words else ""
        yield _entry("", "label", example.label + words)


def _entry(role: str, part: str, text: str) -> str:
    """A text with its line breaks, in a column of its own."""
    start = f"{role:<11}{part:<9}"
    return start + text.replace("\n", "\n" + " " * len(start))
