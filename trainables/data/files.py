"""A user's own task or corpus file, checked and split."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from trainables.data.classes import check_class_sizes, check_held_out, check_labels
from trainables.data.lines import too_large
from trainables.data.records import SPLITS, DataError, Example, Split, Splits
from trainables.data.rows import Row, read_rows
from trainables.data.splits import complete, train_and_test
from trainables.data.turns import FORMS, clean, turns_of

Column = Literal["label", "text", "history", "turns", "messages", "split", "dialog_id"]
FIELDS = get_args(Column)
MAX_LABEL_CHARACTERS = 200

_SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "development": "validation",
    "test": "test",
    "testing": "test",
}

_log = logging.getLogger(__name__)


def read_task(
    path: Path,
    columns: Mapping[str, str] = {},
    encoding: str = "utf-8",
    *,
    note: Callable[[str], None] = _log.warning,
) -> Splits:
    """Train and test, and validation if the file has it. `columns` maps our names to theirs.

    `note` is told what the user should know of a file that is read all the same.
    """
    with _within_memory(path):
        rows = _rows(path, columns, [("label",), FORMS], encoding)
        examples = [Example(turns_of(row), _label(row), _scalar(row, "dialog_id")) for row in rows]
        check_labels(rows, examples, note)
        splits = _given_splits(rows, examples)
        if splits is None:
            check_class_sizes(rows, examples)
            return _checked(path, train_and_test(examples))
        if len({example.label for example in splits["train"]}) == 1:
            raise DataError(
                f"{path}: every training example has the label {splits['train'][0].label!r}. "
                "Put examples of two classes or more in the train split."
            )
        check_held_out(rows, examples, splits)
        return _checked(path, splits)


def read_corpus(
    path: Path,
    columns: Mapping[str, str] = {},
    encoding: str = "utf-8",
    *,
    note: Callable[[str], None] = _log.warning,
) -> Splits:
    """As `read_task`, without labels. A lone turn has no response to learn, and is left out."""
    with _within_memory(path):
        rows = _rows(path, columns, [FORMS], encoding)
        dialogs = [Example(turns_of(row), group=_scalar(row, "dialog_id")) for row in rows]
        lone = [row for row, dialog in zip(rows, dialogs, strict=True) if len(dialog.turns) == 1]
        if lone:
            note(_lone_turns(lone, len(rows)))
        usable = [i for i, dialog in enumerate(dialogs) if len(dialog.turns) > 1]
        rows, dialogs = [rows[i] for i in usable], [dialogs[i] for i in usable]
        return _checked(path, _given_splits(rows, dialogs) or train_and_test(dialogs))


def read_dialogs(
    path: Path, columns: Mapping[str, str] = {}, encoding: str = "utf-8"
) -> list[tuple[str, ...]]:
    """The turns of every row, in the file's order. Labels and splits are not needed."""
    with _within_memory(path):
        return [turns_of(row) for row in _rows(path, columns, [FORMS], encoding)]


@contextmanager
def _within_memory(path: Path) -> Iterator[None]:
    """The size of a file only estimates the memory that its contents take."""
    try:
        yield
    except MemoryError:
        raise too_large(path) from None


def _lone_turns(lone: list[Row], total: int) -> str:
    """A note of the rows that are left out. If they are most rows, the file has another form."""
    share = f"this row has a single turn, as do {len(lone):,} of the {total:,} rows in all"
    if 2 * len(lone) > total:
        raise lone[0].error(
            f"{share}, and a dialog needs two turns. Remove those rows, or write a whole dialog "
            'per line: {"turns": ["Hi", "Hello"]}.'
        )
    return str(lone[0].error(f"{share}. They have no response to learn and are left out."))


def _rows(
    path: Path, columns: Mapping[str, str], needs: Collection[Collection[str]], encoding: str
) -> list[Row]:
    for field in columns:
        if field not in FIELDS:
            raise DataError(f"{path}: `columns` has {field!r}. Its keys are {', '.join(FIELDS)}.")
    # A column that the user gave another role loses its own, and naming one form rules out the
    # others: with `text: turns`, the file's `turns` and `text` columns mean nothing more.
    overruled = {theirs.strip().casefold() for theirs in columns.values()}
    if not columns.keys().isdisjoint(FORMS):
        overruled.update(FORMS)
    names = {field: field for field in FIELDS if field not in overruled} | dict(columns)
    for group in needs:
        if names.keys().isdisjoint(group):
            field = next(iter(group))
            raise DataError(f"{path}: `columns` leaves no column for `{field}`. Name one for it.")
    rows = read_rows(path, names, needs, encoding)
    for field, theirs in columns.items():
        if not any(field in row.fields for row in rows):
            raise rows[0].error(
                f"neither this nor any other row has {theirs!r}. Correct `{field}` in `columns`."
            )
    return rows


def _scalar(row: Row, field: str) -> str:
    value = row.fields.get(field)
    if isinstance(value, list | dict):
        raise row.error(f"`{field}` holds several values. Give one word or number.")
    if isinstance(value, bool):
        return str(value).lower()
    return clean(row, value or "")


def _label(row: Row) -> str:
    label = _scalar(row, "label")
    if not label:
        raise row.error(
            "there is no label. Fill it in, remove the row, or name your field with "
            "`columns: {label: ...}`."
        )
    if len(label) > MAX_LABEL_CHARACTERS:
        raise row.error(
            f"the label is over {MAX_LABEL_CHARACTERS} characters long. "
            "Shorten it, or check that the columns are in the header's order."
        )
    return label


def _given_splits(rows: list[Row], examples: list[Example]) -> Splits | None:
    """The file's own split, if any row names one."""
    names = [_scalar(row, "split") for row in rows]
    if not any(names):
        return None
    splits: Splits = {}
    for row, example, name in zip(rows, examples, names, strict=True):
        if name.casefold() not in _SPLIT_NAMES:
            problem = f"{name!r} is not a split" if name else "this row has no split, but others do"
            raise row.error(f"{problem}. Write train, validation or test.")
        splits.setdefault(_SPLIT_NAMES[name.casefold()], []).append(example)
    for split in ("train", "test"):
        if split not in splits:
            raise rows[0].error(
                f"neither this nor any other row is in the {split} split. Mark some as {split}, "
                "or remove the `split` column to have the file split for you."
            )
    return {split: splits[split] for split in SPLITS if split in splits}


def _checked(path: Path, splits: Splits) -> Splits:
    for split, examples in complete(splits).items():
        if not examples:
            raise DataError(
                f"{path}: no example can be spared for a {split} split, since repeats and rows "
                "with one `dialog_id` stay together and train keeps every class. "
                "Add different examples, or give all three splits in a `split` column."
            )
    return splits
