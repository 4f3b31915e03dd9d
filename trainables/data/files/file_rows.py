"""The rows of a user's file, or of a file per split, under the names that `columns` gives them."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from trainables.data.files.column_guess import synonyms
from trainables.data.files.columns import plain_name
from trainables.data.files.rows import Names, Needs, Note, Row, read_rows
from trainables.data.files.turn_rows import TURN_FIELDS
from trainables.data.files.turns import FORMS
from trainables.data.records import SPLIT_NAMES, SPLITS, DataError, Split

Column = Literal[
    "label", "text", "history", "turns", "messages", "split", "dialog_id", "speaker", "turn_id"
]
FIELDS = get_args(Column)
Files = Path | Mapping[Split, Path]


def name_of(files: Files) -> str:
    return str(files) if isinstance(files, Path) else " and ".join(map(str, files.values()))


def rows_of(
    files: Files, columns: Names, encoding: str, note: Note, *, labelled: bool, per_turn: bool
) -> list[Row]:
    """The rows of all the files.

    A row of a split's own file is in that split, whatever its `split` column says.
    """
    needs: Needs = [*[("label",)] * labelled, ("text",) if per_turn else FORMS]
    read = partial(_file_rows, per_turn=per_turn)
    if isinstance(files, Path) or len(files) == 1:
        path = files if isinstance(files, Path) else files["train"]
        return read(path, columns, needs, encoding, note)
    rows = []
    for split in (split for split in SPLITS if split in files):
        found = read(files[split], columns, needs, encoding, note)
        named = {SPLIT_NAMES.get(str(row.fields.get("split")).casefold()) for row in found}
        if len(named - {None}) > 1:
            note(f"{files[split]} names several splits, but all its rows are read as {split}.")
        rows += [row.in_split(split) for row in found]
    return rows


def _file_rows(
    path: Path, columns: Names, needs: Needs, encoding: str, note: Note, *, per_turn: bool
) -> list[Row]:
    """One file's rows. Ids and speakers are also found under usual names, such as `Dialogue_ID`."""
    if not per_turn and (unread := [field for field in ("speaker", "turn_id") if field in columns]):
        raise DataError(
            f"{path}: `columns` names `{unread[0]}`, which is for a file with a row per turn. Set "
            "`context` to `all` or to a number of earlier turns."
        )
    without = ("turns", "messages") if per_turn else ("speaker", "turn_id")
    names = _names(path, columns, needs, without)
    rows = _named(read_rows(path, names, needs, encoding, note), columns)
    taken = set(map(plain_name, names.values()))
    free = [column for column in rows[0].header if plain_name(column) not in taken]
    wanted = (field for field in TURN_FIELDS if field not in without)
    absent = [field for field in wanted if not any(field in row.fields for row in rows)]
    usual = synonyms(free, absent)
    if usual:
        found = ", ".join(f"{theirs!r} as `{ours}`" for ours, theirs in usual.items())
        note(f"{path}: reading {found}. To choose other columns, name them in `columns`.")
    if usual or (per_turn and "dialog_id" in absent):
        names = {"dialog_id": "dialog_id", **names, **usual}
        return read_rows(path, names, [*needs, ("dialog_id",)], encoding)
    return rows


def _names(path: Path, columns: Names, needs: Needs, without: tuple[str, ...]) -> Names:
    for field in columns:
        if field not in FIELDS:
            raise DataError(f"{path}: `columns` has {field!r}. Its keys are {', '.join(FIELDS)}.")
        if field in without:
            raise DataError(
                f"{path}: `columns` names `{field}`, but with `context` each row is one `text`. "
                "Remove `context` if a row holds a whole dialog."
            )
    # A column that the user gave another role loses its own, and naming one form rules out the
    # others: with `text: turns`, the file's `turns` and `text` columns mean nothing more.
    overruled = {*without, *(theirs.strip().casefold() for theirs in columns.values())}
    if not columns.keys().isdisjoint(FORMS):
        overruled.update(FORMS)
    names = {field: field for field in FIELDS if field not in overruled} | dict(columns)
    for group in needs:
        if names.keys().isdisjoint(group):
            field = next(iter(group))
            raise DataError(f"{path}: `columns` leaves no column for `{field}`. Name one for it.")
    return names


def _named(rows: list[Row], columns: Names) -> list[Row]:
    for field, theirs in columns.items():
        if not any(field in row.fields for row in rows):
            shown = ", ".join(repr(column[:30]) for column in rows[0].header[:20])
            raise rows[0].error(
                f"neither this nor any other row has {theirs!r}. Correct `{field}` in `columns`: "
                f"the file has {shown}."
            )
    return rows
