"""A user's own task or corpus, checked and split."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from trainables.data.files.classes import (
    IF_HIDDEN,
    check_class_sizes,
    check_held_out,
    check_labels,
    hidden_labels,
)
from trainables.data.files.column_guess import synonyms
from trainables.data.files.file_rows import FIELDS as FIELDS
from trainables.data.files.file_rows import Column as Column
from trainables.data.files.file_rows import Files, name_of, rows_of
from trainables.data.files.lines import too_large
from trainables.data.files.rows import Note, Row
from trainables.data.files.turn_rows import TURN_FIELDS, Context, dialogs_of, with_history
from trainables.data.files.turns import dialog_in, scalar
from trainables.data.records import (
    NO_LABEL,
    SPLIT_NAMES,
    SPLITS,
    DataError,
    Dialog,
    Example,
    Splits,
    turns_of,
)
from trainables.data.related import ids_start_anew
from trainables.data.splits import (
    TEST_SHARE,
    VALIDATION_SHARE,
    HoldOut,
    hold_out_at_random,
    hold_out_by_content,
    hold_out_dialogs,
    in_order,
)

MAX_LABEL_CHARACTERS = 200

_SET_CONTEXT = (
    "set `context: all` in a space or --context all on the command line, or a number of earlier "
    "turns in place of `all`"
)
_IF_FILE_IS_HIDDEN = (
    "Give its rows their true labels, spelled as in train. If those are not published, name the "
    "validation file as `test`, or the training file alone as `file` to have it split for you."
)

_log = logging.getLogger(__name__)


def read_task(
    path: Files,
    columns: Mapping[str, str] = {},
    encoding: str = "utf-8",
    *,
    context: Context | None = None,
    at_random: bool = False,
    note: Note = _log.warning,
    if_hidden: str | None = None,
) -> Splits:
    """Read a task's three splits, and draw those that the file lacks.

    `columns` maps our names to the file's. With `context`, each row is a turn. `at_random` is
    `hold_out: random`. `note` receives warnings that do not stop the file from being read.
    `if_hidden` is the advice for a split whose labels are not published.
    """
    name, per_turn = name_of(path), context is not None
    remedy = if_hidden or (_IF_FILE_IS_HIDDEN if isinstance(path, Mapping) else IF_HIDDEN)
    with _within_memory(name):
        rows = rows_of(path, columns, encoding, note, labelled=True, per_turn=per_turn)
        _check_unlabelled(rows, per_turn, note, remedy)
        if context is None:
            said = [(row, dialog_in(row)) for row in rows if scalar(row, "label") != NO_LABEL]
            _note_turn_rows(said, note)
        else:
            said = [
                pair
                for dialog in dialogs_of(rows, note)
                for pair in with_history(dialog, context, list(map(_has_label, dialog)))
            ]
        rows = [row for row, _ in said]
        examples = [Example(turns, _label(row), scalar(row, "dialog_id")) for row, turns in said]
        check_labels(rows, examples, note)
        splits = _given_splits(rows, examples)
        if splits is None:
            check_class_sizes(rows, examples)
        elif len({example.label for example in splits["train"]}) == 1:
            raise DataError(
                f"{name}: every training example has the label {splits['train'][0].label!r}. "
                "Put examples of two classes or more in the train split."
            )
        else:
            check_held_out(rows, examples, splits, remedy)
        draw = hold_out_dialogs if per_turn else hold_out_by_content
        given = splits or {"train": examples}
        return _completed(name, given, draw, note, at_random=at_random and not per_turn)


def read_corpus(
    path: Files,
    columns: Mapping[str, str] = {},
    encoding: str = "utf-8",
    *,
    context: Context | None = None,
    at_random: bool = False,
    note: Note = _log.warning,
) -> Splits:
    """As `read_task`, without labels. A lone turn has no response to learn, and is left out."""
    name = name_of(path)
    with _within_memory(name):
        rows = rows_of(path, columns, encoding, note, labelled=False, per_turn=context is not None)
        if context is None:
            said = [(row, dialog_in(row)) for row in rows]
        else:
            said = [
                pair
                for dialog in dialogs_of(rows, note)
                for pair in with_history(dialog, context, [row is dialog[-1] for row in dialog])
            ]
        if lone := [row for row, turns in said if len(turns_of(turns)) == 1]:
            note(_lone_turns(lone, len(said)))
        said = [(row, turns) for row, turns in said if len(turns_of(turns)) > 1]
        dialogs = [Example(turns, group=scalar(row, "dialog_id")) for row, turns in said]
        splits = _given_splits([row for row, _ in said], dialogs)
        given = splits or {"train": dialogs}
        return _completed(name, given, hold_out_by_content, note, at_random=at_random)


def read_dialogs(
    path: Files,
    columns: Mapping[str, str] = {},
    encoding: str = "utf-8",
    *,
    context: Context | None = None,
    note: Note = _log.warning,
) -> list[Dialog]:
    """The turns of every row, in the file's order. Labels and splits are not needed."""
    with _within_memory(name_of(path)):
        rows = rows_of(path, columns, encoding, note, labelled=False, per_turn=context is not None)
        if context is None:
            said = [(row, dialog_in(row)) for row in rows]
            _note_turn_rows(said, note)
            return [turns for _, turns in said]
        by_place = {
            (row.path, row.line): turns
            for dialog in dialogs_of(rows, note)
            for row, turns in with_history(dialog, context, [True] * len(dialog))
        }
        return [by_place[row.path, row.line] for row in rows]


@contextmanager
def _within_memory(name: str) -> Iterator[None]:
    """Report a `MemoryError` as a file that is too large, since the size check only estimates."""
    try:
        yield
    except MemoryError:
        raise too_large(name) from None


def _note_turn_rows(said: list[tuple[Row, Dialog]], note: Note) -> None:
    """Say so if a file that is read without `context` seems to have a row per turn."""
    first = said[0][0]
    fields = synonyms(first.header, TURN_FIELDS)
    ids = [str(row.fields["dialog_id"]) for row, _ in said if row.fields.get("dialog_id")]
    has_dialogs = len(set(ids)) < len(ids) if ids else "dialog_id" in fields and len(fields) > 1
    if has_dialogs and all(len(turns_of(turns)) == 1 for _, turns in said):
        note(
            f"{first.path} seems to have a row per turn, and each is read without a history. To "
            f"take it from the dialog's earlier rows, {_SET_CONTEXT}."
        )


def _lone_turns(lone: list[Row], total: int) -> str:
    """A note of the rows that are left out. If they are most rows, the file has another form."""
    share = f"this row has a single turn, as do {len(lone):,} of the {total:,} rows in all"
    if 2 * len(lone) > total:
        raise lone[0].error(
            f"{share}, and a dialog needs two turns. Remove those rows, or write a whole dialog "
            'per line: {"turns": ["Hi", "Hello"]}. If each row is a turn and has a `dialog_id`, '
            "set `context: all`."
        )
    return str(lone[0].error(f"{share}. They have no response to learn and are left out."))


def _has_label(row: Row) -> bool:
    return scalar(row, "label") not in ("", NO_LABEL)


def _check_unlabelled(rows: list[Row], per_turn: bool, note: Note, remedy: str) -> None:
    """Refuse a split that has no labels, and note single rows without one.

    Such rows serve as history, or are marked as unlabelled by `datasets`.
    """
    unlabelled = [row for row in rows if not _has_label(row)]
    if len(unlabelled) == len(rows):
        raise rows[0].error(
            "there is no label in this or any other row. Fill them in, or name the right column "
            "with `columns: {label: ...}`."
        )
    labelled = {_split(row) for row in rows if _has_label(row)}
    for row in unlabelled:
        if (split := _split(row)) and split not in labelled:
            raise hidden_labels(row, f"no row of the {split} split has a label", remedy)
    if not per_turn:  # an empty label is refused
        unlabelled = [row for row in unlabelled if scalar(row, "label") == NO_LABEL]
    if unlabelled:
        share = f"this row has no label, like {len(unlabelled):,} of the {len(rows):,} rows in all"
        fate = "serve as history only" if per_turn else "have the class -1, and are left out"
        note(str(unlabelled[0].error(f"{share}. They {fate}.")))


def _split(row: Row) -> str | None:
    return SPLIT_NAMES.get(scalar(row, "split").casefold())


def _label(row: Row) -> str:
    label = scalar(row, "label")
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
    names = [scalar(row, "split") for row in rows]
    if not any(names):
        return None
    splits: Splits = {}
    for row, example, name in zip(rows, examples, names, strict=True):
        if name.casefold() not in SPLIT_NAMES:
            problem = f"{name!r} is not a split" if name else "this row has no split, but others do"
            raise row.error(f"{problem}. Write train, validation or test.")
        splits.setdefault(SPLIT_NAMES[name.casefold()], []).append(example)
    for split in ("train", "test"):
        if split not in splits:
            raise rows[0].error(
                f"neither this nor any other row is in the {split} split. Mark some as {split}, "
                "or remove the `split` column to have the file split for you."
            )
    for split in SPLITS[1:]:
        if split in splits and ids_start_anew(splits["train"], splits[split]):
            splits[split] = [
                replace(e, group=e.group and f"{split} {e.group}") for e in splits[split]
            ]
    return splits


def _completed(name: str, given: Splits, draw: HoldOut, note: Note, *, at_random: bool) -> Splits:
    """All three splits, each in an order that follows from its content."""
    splits = {split: in_order(examples) for split, examples in given.items()}
    rest = given["train"]
    if "test" not in given or not ("validation" in given or at_random):
        _check_ids(name, rest)
    for split, share in ((SPLITS[2], TEST_SHARE), (SPLITS[1], VALIDATION_SHARE)):
        if split in given:
            continue
        if at_random and split == "validation":
            rest, held = hold_out_at_random(rest, share)
        else:
            wanted = len(rest) * share
            rest, held = draw(rest, share)
            _check_size(name, split, len(held), wanted, note)
        splits["train"], splits[split] = rest, held
    return {split: splits[split] for split in SPLITS}


def _check_ids(name: str, examples: list[Example]) -> None:
    [(commonest, size)] = Counter(example.group for example in examples).most_common(1)
    if commonest and 2 * size > len(examples) > 2:
        raise DataError(
            f"{name}: {size:,} of the {len(examples):,} examples to be split have the `dialog_id` "
            f"{commonest!r:.60}, and a dialog stays in one split. If that column does not tell the "
            "dialogs apart, remove it, or name the one that does with `columns: {dialog_id: ...}`. "
            "Otherwise add dialogs, or give all three splits in a `split` column."
        )


def _check_size(name: str, split: str, size: int, wanted: float, note: Note) -> None:
    reason = "since repeats and the rows of a dialog stay together, and train keeps every class"
    if not size:
        raise DataError(
            f"{name}: no example can be spared for a {split} split, {reason}. Add different "
            "examples, or give all three splits in a `split` column."
        )
    if abs(size - wanted) > max(wanted / 3, 2):
        note(f"{name}: the {split} split has {size:,} examples and not {wanted:,.0f}, {reason}.")
