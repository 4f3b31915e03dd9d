"""A user's own task or corpus file, checked and split."""

import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, get_args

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


def read_task(path: Path, columns: Mapping[str, str] = {}, encoding: str = "utf-8") -> Splits:
    """Train and test, and validation if the file has it. `columns` maps our names to theirs."""
    rows = _rows(path, columns, [("label",), FORMS], encoding)
    examples = [Example(turns_of(row), _label(row), _scalar(row, "dialog_id")) for row in rows]
    _check_spellings(rows, examples)
    if len({example.label for example in examples}) == 1:
        raise rows[0].error(
            f"this and every other label is {examples[0].label!r}. A task needs two classes or "
            "more: add examples, or name the right column with `columns: {label: ...}`."
        )
    splits = _given_splits(rows, examples)
    if splits is None:
        _check_class_sizes(rows, examples)
        splits = train_and_test(examples)
    if len({example.label for example in splits["train"]}) == 1:
        raise DataError(
            f"{path}: every training example has the label {splits['train'][0].label!r}. "
            "Put examples of two classes or more in the train split."
        )
    return _checked(path, splits)


def read_corpus(path: Path, columns: Mapping[str, str] = {}, encoding: str = "utf-8") -> Splits:
    """As `read_task`, without labels. A lone turn has no response to learn, and is left out."""
    rows = _rows(path, columns, [FORMS], encoding)
    dialogs = [Example(turns_of(row), group=_scalar(row, "dialog_id")) for row in rows]
    usable = [i for i, dialog in enumerate(dialogs) if len(dialog.turns) > 1]
    if not usable:
        raise rows[0].error(
            "neither this nor any other dialog has two turns. "
            'Write a whole dialog per line: {"turns": ["Hi", "Hello"]}.'
        )
    rows, dialogs = [rows[i] for i in usable], [dialogs[i] for i in usable]
    return _checked(path, _given_splits(rows, dialogs) or train_and_test(dialogs))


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


def _check_spellings(rows: list[Row], examples: list[Example]) -> None:
    first: dict[str, tuple[str, int]] = {}
    for row, example in zip(rows, examples, strict=True):
        plain = unicodedata.normalize("NFKC", example.label).casefold().rstrip(".")
        label, line = first.setdefault(plain, (example.label, row.line))
        if label != example.label:
            raise row.error(
                f"the label {example.label!r} differs from {label!r} on line {line} only by case, "
                "letter form or a full stop. Spell them alike, or rename one of them."
            )


def _check_class_sizes(rows: list[Row], examples: list[Example]) -> None:
    classes: dict[str, list[Row]] = {}
    for row, example in zip(rows, examples, strict=True):
        classes.setdefault(example.label, []).append(row)
    rare = [label for label, members in classes.items() if len(members) < len(SPLITS)]
    if rare:
        others = f" ({len(rare) - 1} more labels are as rare)" if rare[1:] else ""
        raise classes[rare[0]][0].error(
            f"the label {rare[0]!r} is too rare to split: it has {len(classes[rare[0]])} of the "
            f"{len(SPLITS)} examples needed{others}. Add examples, merge or remove the class, or "
            "give a `split` column."
        )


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


def read_dialogs(
    path: Path, columns: Mapping[str, str] = {}, encoding: str = "utf-8"
) -> list[tuple[str, ...]]:
    """The turns of every row, in the file's order. Labels and splits are not needed."""
    return [turns_of(row) for row in _rows(path, columns, [FORMS], encoding)]
