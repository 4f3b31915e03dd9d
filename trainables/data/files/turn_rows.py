"""A file with a row per turn: its dialogs, and each turn with the history before it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from math import isfinite
from typing import Literal

from trainables.data.files.rows import Note, Row
from trainables.data.files.speakers import with_speakers
from trainables.data.files.turns import check_length, dialog_in, scalar
from trainables.data.records import (
    SPLIT_NAMES,
    DataError,
    Dialog,
)

Context = Literal["all"] | int  # how many earlier turns are a turn's history
TURN_FIELDS = ("dialog_id", "speaker", "turn_id")


def dialogs_of(rows: Sequence[Row], note: Note) -> list[list[Row]]:
    """The rows of each dialog, in the order of its turns. Ids may start anew in each split."""
    dialogs: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row.fields.get("history"):
            raise row.error(
                "this row has a `history`, and `context` makes one from the earlier rows. "
                "Remove the column, or do without `context`."
            )
        dialogs.setdefault(_dialog(row), []).append(row)
    numbered = [row for row in rows if scalar(row, "turn_id")]
    if odd := next((row for row in numbered if _position(row) is None), None):
        problem = f"the `turn_id` {scalar(odd, 'turn_id')!r} is not a number or ISO time"
        if 2 * sum(_position(row) is None for row in numbered) < len(numbered):
            raise odd.error(f"{problem}, as most others are. Correct it.")
        note(str(odd.error(f"{problem}, so the turns are read in the order of their rows.")))
    if odd or not numbered:
        _check_together(rows)
        return list(dialogs.values())
    ordered = [_ordered(dialog) for dialog in dialogs.values()]
    _check_undivided(ordered)
    return ordered


def with_history(
    dialog: Sequence[Row], context: Context, wanted: Sequence[bool]
) -> Iterator[tuple[Row, Dialog]]:
    """Each wanted row with its turns. The other rows are history only, and may be empty."""
    pairs = zip(dialog, wanted, strict=True)
    spoken = [(row, is_wanted) for row, is_wanted in pairs if is_wanted or scalar(row, "text")]
    if not spoken:
        return
    # Roles are given out once, so that a speaker has the same one in every example of the dialog.
    said = [(scalar(row, "speaker").lower(), dialog_in(row)[-1].content) for row, _ in spoken]
    messages = with_speakers(said)
    for i, (row, is_wanted) in enumerate(spoken):
        if is_wanted:
            start = 0 if context == "all" else max(0, i - context)
            turns = messages[start : i + 1]
            check_length(row, turns, "Give `context` a number of turns, or check the `dialog_id`.")
            yield row, turns


def _dialog(row: Row) -> tuple[str, str]:
    if not (name := scalar(row, "dialog_id")):
        raise row.error("there is no `dialog_id`. Fill it in on every row of the dialog.")
    split = scalar(row, "split").casefold()
    return SPLIT_NAMES.get(split, split), name


def _position(row: Row) -> float | None:
    text = scalar(row, "turn_id")
    with suppress(ValueError):
        return float(text) if isfinite(float(text)) else None
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        return (time - datetime(1970, 1, 1, tzinfo=UTC if time.tzinfo else None)).total_seconds()
    return None


def _check_together(rows: Sequence[Row]) -> None:
    """Check that each dialog's rows are consecutive.

    Without numbered turns, shuffled, sorted or joined rows would get a false history.
    """
    first = {_dialog(rows[0]): rows[0]}
    for before, row in pairwise(rows):
        (_, earlier), (_, name) = keys = _dialog(before), _dialog(row)
        if keys[0] == keys[1]:
            continue
        if name == earlier and row.path == before.path:
            raise _divided(row, before)
        if (start := first.setdefault(keys[1], row)) is not row:
            raise row.error(
                f"the dialog {name!r} began on {start.seen_from(row)}, and others came between, so "
                "the order of its turns is in doubt. Put its rows together and in order, or name "
                "a column that numbers the turns as `turn_id`. If these are two dialogs, give "
                "them different ids."
            )


def _ordered(dialog: list[Row]) -> list[Row]:
    """The rows sorted by `turn_id`.

    A question and its answer may share a number, if the rows are already in order.
    """
    for row in dialog:
        if _position(row) is None:
            raise row.error("this row has no `turn_id`, but others do. Fill it in.")
    ordered = sorted(dialog, key=lambda row: _position(row) or 0)
    in_order = all(row is other for row, other in zip(dialog, ordered, strict=True))
    for before, row in pairwise(ordered):
        is_repeat = scalar(row, "text") == scalar(before, "text") and (
            scalar(row, "speaker") == scalar(before, "speaker")
        )
        if _position(row) == _position(before) and (is_repeat or not in_order):
            raise row.error(
                f"the dialog {scalar(row, 'dialog_id')!r} has the turn {scalar(row, 'turn_id')} "
                f"on {before.seen_from(row)} too. Keep one row per turn, and give each dialog an "
                "id of its own. If the ids start anew in each split, add a `split` column."
            )
    return ordered


def _check_undivided(dialogs: Sequence[Sequence[Row]]) -> None:
    """Refuse dialogs that are divided among splits.

    Ids that merely start anew in each split repeat their turn numbers, and a divided dialog does
    not.
    """
    by_id: dict[str, list[Sequence[Row]]] = {}
    for dialog in dialogs:
        by_id.setdefault(scalar(dialog[0], "dialog_id"), []).append(dialog)
    shared = [parts for parts in by_id.values() if len(parts) > 1]
    divided = [
        (one, other)
        for one, other, *_ in shared
        if set(map(_position, one)).isdisjoint(map(_position, other))
    ]
    if 2 * len(divided) > len(shared):
        raise _divided(divided[0][1][0], divided[0][0][0])


def _divided(row: Row, other: Row) -> DataError:
    return row.error(
        f"the dialog {scalar(row, 'dialog_id')!r} is also in another split, on "
        f"{other.seen_from(row)}, so one split would hold the other's turns as history. Put each "
        "dialog in one split. If these are two dialogs, give them different ids."
    )
