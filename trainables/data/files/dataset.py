"""A user's own task or corpus, checked and split."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from trainables.data import splits
from trainables.data.files import classes
from trainables.data.files.columns import Columns
from trainables.data.files.rows import Note, Row
from trainables.data.files.table import Files, read_table, reading
from trainables.data.files.turn_rows import Context, dialogs_of
from trainables.data.records import SPLIT_NAMES, SPLITS, DataError, Example, Splits, turns_of
from trainables.data.related import ids_start_anew

VERSION = 1  # raise it when the same file gives other examples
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
    `hold_out: random`. `if_hidden` is the advice for a split whose labels are not published.
    """
    per_turn = context is not None
    remedy = if_hidden or (_IF_FILE_IS_HIDDEN if isinstance(path, Mapping) else classes.IF_HIDDEN)
    with reading(path) as name:
        rows = read_table(path, Columns(columns, labelled=True, per_turn=per_turn), encoding, note)
        labels = classes.labels_of(rows, per_turn, note, remedy)
        dialogs = dialogs_of(rows, context, note, lambda own: [r for r in own if r in labels])
        rows = list(dialogs)
        examples = [Example(dialogs[row], labels[row], row.value("dialog_id")) for row in rows]
        if not per_turn:
            _note_turn_rows(name, examples, note)
        classes.check_labels(rows, examples, note)
        if given := _given_splits(rows, examples):
            classes.check_held_out(rows, examples, given, remedy)
        else:
            classes.check_class_sizes(rows, examples)
        draw = splits.hold_out_dialogs if per_turn else splits.hold_out_by_content
        return _completed(
            name, given or {"train": examples}, draw, at_random and not per_turn, note
        )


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
    with reading(path) as name:
        rows = read_table(path, Columns(columns, per_turn=context is not None), encoding, note)
        dialogs = dialogs_of(rows, context, note, lambda own: own[-1:])
        if lone := [row for row in dialogs if len(turns_of(dialogs[row])) == 1]:
            share = f"this row has a single turn, as do {len(lone):,} of the {len(dialogs):,} rows"
            if 2 * len(lone) > len(dialogs):  # so the file has another form
                raise lone[0].error(
                    f"{share} in all, and a dialog needs two turns. Remove those rows, or write a "
                    'whole dialog per line: {"turns": ["Hi", "Hello"]}. If each row is a turn and '
                    "has a `dialog_id`, set `context: all`."
                )
            note(lone[0].about(f"{share} in all. They have no response to learn and are left out."))
        rows = [row for row in dialogs if len(turns_of(dialogs[row])) > 1]
        examples = [Example(dialogs[row], group=row.value("dialog_id")) for row in rows]
        given = _given_splits(rows, examples) or {"train": examples}
        return _completed(name, given, splits.hold_out_by_content, at_random, note)


def _note_turn_rows(name: str, examples: list[Example], note: Note) -> None:
    ids = [example.group for example in examples if example.group]
    if len(set(ids)) < len(ids) and all(len(example.turns) == 1 for example in examples):
        note(
            f"{name} seems to have a row per turn, and each is read without a history. To take it "
            "from the dialog's earlier rows, set `context: all` in a space or --context all on the "
            "command line, or a number of earlier turns in place of `all`."
        )


def _given_splits(rows: list[Row], examples: list[Example]) -> Splits:
    """The file's own splits, which are none if no row names one."""
    if not any(row.split for row in rows):
        return {}
    given: Splits = {}
    for row, example in zip(rows, examples, strict=True):
        if (name := row.split) not in SPLITS:
            problem = f"{name!r} is not a split" if name else "this row has no split, but others do"
            raise row.error(f"{problem}. Write train, validation or test.")
        given.setdefault(SPLIT_NAMES[name], []).append(example)
    for split in ("train", "test"):
        if split not in given:
            raise rows[0].error(
                f"neither this nor any other row is in the {split} split. Mark some as {split}, "
                "or remove the `split` column to have the file split for you."
            )
    for split in SPLITS[1:]:
        if split in given and ids_start_anew(given["train"], given[split]):
            given[split] = [
                replace(e, group=e.group and f"{split} {e.group}") for e in given[split]
            ]
    return given


def _completed(
    name: str, given: Splits, draw: splits.HoldOut, at_random: bool, note: Note
) -> Splits:
    """All three splits, each in an order that follows from its content."""
    parts = {split: splits.in_order(examples) for split, examples in given.items()}
    rest = given["train"]
    if "test" not in given or not ("validation" in given or at_random):
        _check_ids(name, rest)
    for split, share in splits.SHARES.items():
        if split in given:
            continue
        if at_random and split == "validation":
            rest, held = splits.hold_out_at_random(rest, share)
        else:
            wanted = len(rest) * share
            rest, held = draw(rest, share)
            _check_size(name, split, len(held), wanted, note)
        parts["train"], parts[split] = rest, held
    return {split: parts[split] for split in SPLITS}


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
