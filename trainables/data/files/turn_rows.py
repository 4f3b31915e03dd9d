"""A file with a row per turn: which rows make up each dialog, and in which order."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby, pairwise
from math import isfinite

from trainables.data.files.columns import TURN_FIELDS
from trainables.data.files.rows import Note, Row
from trainables.data.records import DataError

STRETCHES = 20  # of a transcript, so that the three splits come near their shares
LONGEST_STRETCH = 50  # rows


def share_dialogs(rows: Sequence[Row]) -> bool:
    """Whether the rows are single texts, several of which have the same `dialog_id`."""
    if any(row.fields.get(name) for row in rows for name in ("history", "turns", "messages")):
        return False
    ids = [(row.split, name) for row in rows if (name := row.value("dialog_id"))]
    return len(set(ids)) < len(ids)


def are_turns(rows: Sequence[Row]) -> bool:
    """Whether the file itself says that each row is a turn, by giving its speaker or its place."""
    return any(row.value(name) for row in rows for name in TURN_FIELDS) and share_dialogs(rows)


def has_ids(rows: Sequence[Row]) -> bool:
    return any("dialog_id" in row.fields for row in rows)


def grouped(rows: Sequence[Row], note: Note) -> list[list[Row]]:
    """The rows of each dialog, in the order of its turns. Ids may start anew in each split.

    A file without ids is one transcript.
    """
    dialogs: dict[tuple[str, str], list[Row]] = {}
    is_transcript = not has_ids(rows)
    for row in rows:
        if not is_transcript and not row.value("dialog_id"):
            raise row.error("there is no `dialog_id`. Fill it in on every row of the dialog.")
        key = (str(row.source), "") if is_transcript else (row.split, row.value("dialog_id"))
        dialogs.setdefault(key, []).append(row)
    numbered = [row for row in rows if row.value("turn_id")]
    if odd := [row for row in numbered if _position(row) is None]:
        problem = f"the `turn_id` {odd[0].value('turn_id')!r} is not a number or ISO time"
        if 2 * len(odd) < len(numbered):
            raise odd[0].error(f"{problem}, as most others are. Correct it.")
        note(odd[0].about(f"{problem}, so the turns are read in the order of their rows."))
    is_numbered = numbered and not odd
    ordered = [_ordered(own) if is_numbered else own for own in dialogs.values()]
    if is_numbered and not is_transcript:
        _check_undivided(ordered)
    elif not is_transcript:
        _check_together(rows, dialogs)
    return ordered


def stretches(transcript: list[Row]) -> Iterator[list[Row]]:
    """A transcript as several dialogs with ids, so that no split has another's turns as history."""
    # An even size keeps the roles of speakers who have no name, and so alternate.
    size = min(LONGEST_STRETCH, max(4, len(transcript) // STRETCHES // 2 * 2))
    for _, run in groupby(transcript, lambda row: row.split):
        rows = list(run)
        for part in (rows[start : start + size] for start in range(0, len(rows), size)):
            for row in part:
                row.fields["dialog_id"] = f"{row.split} from row {part[0].number}"
            yield part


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
        if _position(row) != _position(before):
            continue
        if not row.value("dialog_id") and ordered != dialog:
            raise row.error(
                f"the turn {row.value('turn_id')} is on {before.seen_from(row)} too, so this is "
                "not one transcript. Name the column that tells the dialogs apart, with --columns "
                "dialog_id=NAME or `columns: {dialog_id: NAME}`."
            )
        if ordered != dialog or all(row.value(f) == before.value(f) for f in ("text", "speaker")):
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
