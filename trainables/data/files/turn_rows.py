"""The dialogs of a table. Where each row is one turn, its history comes from the earlier rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from math import isfinite
from typing import Literal

from trainables.data.files.dialogs import check_length, dialog_in, with_roles
from trainables.data.files.rows import Note, Row
from trainables.data.records import DataError, Dialog

Context = Literal["all"] | int  # how many earlier turns are a turn's history
Choose = Callable[[list[Row]], list[Row]]  # among the rows of a dialog, those that are examples


def dialogs_of(
    rows: Sequence[Row], context: Context | None, note: Note, choose: Choose = list
) -> dict[Row, Dialog]:
    """The dialog of each chosen row. Without a `context`, each row holds its own."""
    if context is None:
        return {row: dialog_in(row) for row in rows if choose([row])}
    dialogs = {}
    for own in _grouped(rows, note):
        chosen = set(choose(own))  # the other rows are history only, and may be empty
        spoken = [row for row in own if row in chosen or row.value("text")]
        # Roles are given out once, so that a speaker has the same one in every example.
        said = [(row.value("speaker").lower(), dialog_in(row)[-1].content) for row in spoken]
        whole = with_roles(said)
        for n, row in enumerate(spoken):
            if row in chosen:
                dialogs[row] = whole[0 if context == "all" else max(0, n - context) : n + 1]
                remedy = "Give `context` a number of turns, or check the `dialog_id`."
                check_length(row, dialogs[row], remedy)
    return dialogs


def _grouped(rows: Sequence[Row], note: Note) -> list[list[Row]]:
    """The rows of each dialog, in the order of its turns. Ids may start anew in each split."""
    dialogs: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row.fields.get("history"):
            raise row.error(
                "this row has a `history`, and `context` makes one from the earlier rows. "
                "Remove the column, or do without `context`."
            )
        if not row.value("dialog_id"):
            raise row.error("there is no `dialog_id`. Fill it in on every row of the dialog.")
        dialogs.setdefault((row.split, row.value("dialog_id")), []).append(row)
    numbered = [row for row in rows if row.value("turn_id")]
    if odd := [row for row in numbered if _position(row) is None]:
        problem = f"the `turn_id` {odd[0].value('turn_id')!r} is not a number or ISO time"
        if 2 * len(odd) < len(numbered):
            raise odd[0].error(f"{problem}, as most others are. Correct it.")
        note(odd[0].about(f"{problem}, so the turns are read in the order of their rows."))
    if odd or not numbered:
        _check_together(rows, dialogs)
        return list(dialogs.values())
    ordered = list(map(_ordered, dialogs.values()))
    _check_undivided(ordered)
    return ordered


def _position(row: Row) -> float | None:
    text = row.value("turn_id")
    with suppress(ValueError):
        return float(text) if isfinite(float(text)) else None
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        return (time - datetime(1970, 1, 1, tzinfo=UTC if time.tzinfo else None)).total_seconds()
    return None


def _check_together(rows: Sequence[Row], dialogs: dict[tuple[str, str], list[Row]]) -> None:
    """Without numbered turns, shuffled, sorted or joined rows would get a false history."""
    for before, row in pairwise(rows):
        name = row.value("dialog_id")
        first, goes_on = dialogs[row.split, name][0], name == before.value("dialog_id")
        if goes_on and row.split != before.split and row.source == before.source:
            raise _divided(row, before)
        if not goes_on and first is not row:
            raise row.error(
                f"the dialog {name!r} began on {first.seen_from(row)}, and others came between, so "
                "the order of its turns is in doubt. Put its rows together and in order, or name "
                "a column that numbers the turns as `turn_id`. If these are two dialogs, give "
                "them different ids."
            )


def _ordered(dialog: list[Row]) -> list[Row]:
    """The rows by `turn_id`. A question and its answer may share one, if the rows are in order."""
    for row in dialog:
        if _position(row) is None:
            raise row.error("this row has no `turn_id`, but others do. Fill it in.")
    ordered = sorted(dialog, key=lambda row: _position(row) or 0)
    for before, row in pairwise(ordered):
        if _position(row) == _position(before) and (
            ordered != dialog or all(row.value(f) == before.value(f) for f in ("text", "speaker"))
        ):
            raise row.error(
                f"the dialog {row.value('dialog_id')!r} has the turn {row.value('turn_id')} "
                f"on {before.seen_from(row)} too. Keep one row per turn, and give each dialog an "
                "id of its own. If the ids start anew in each split, add a `split` column."
            )
    return ordered


def _check_undivided(dialogs: Sequence[list[Row]]) -> None:
    """Ids that start anew in each split repeat their turn numbers. A divided dialog does not."""
    by_id: dict[str, list[list[Row]]] = {}
    for dialog in dialogs:
        by_id.setdefault(dialog[0].value("dialog_id"), []).append(dialog)
    shared = [parts[:2] for parts in by_id.values() if len(parts) > 1]
    divided = [
        (b[0], a[0]) for a, b in shared if {*map(_position, a)}.isdisjoint(map(_position, b))
    ]
    if 2 * len(divided) > len(shared):
        raise _divided(*divided[0])


def _divided(row: Row, other: Row) -> DataError:
    return row.error(
        f"the dialog {row.value('dialog_id')!r} is also in another split, on "
        f"{other.seen_from(row)}, so one split would hold the other's turns as history. Put each "
        "dialog in one split. If these are two dialogs, give them different ids."
    )
