"""A user's own task or corpus, checked and split."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from trainables.data import splits
from trainables.data.files import classes, dialogs, targets, turn_rows
from trainables.data.files.columns import (
    SAMPLE_ROWS,
    TURN_FIELDS,
    Columns,
    header_of,
    hold_dialogs,
    plain_name,
)
from trainables.data.files.dialogs import Choose, Context, Dialogs
from trainables.data.files.rows import Note, Row, some
from trainables.data.files.table import Files, read_table, reading
from trainables.data.labels import Kind
from trainables.data.records import SPLIT_NAMES, SPLITS, DataError, Example, Splits, turns_of
from trainables.data.related import ids_start_anew

VERSION = 2  # raise it when the same file gives other examples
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
    unlabelled: str | None = None,
    target: Kind = "classes",
    test_only: bool = False,
    if_hidden: str | None = None,
    roles: dict[str, str] | None = None,
    keeps_whole: Callable[[list[Example]], bool] = lambda examples: False,
) -> Splits:
    """Read a task's three splits, and draw those that the file lacks.

    The keywords are a task's keys, and `at_random` is `hold_out: random`. `if_hidden` is the advice
    for a split whose labels are not published. `roles` receives the role of each speaker.
    A file without splits comes back as `train` alone if it is `test_only`, or `keeps_whole` holds.
    """
    wanted = Columns(columns, labelled=True, per_turn=context is not None)
    remedy = if_hidden or (_IF_FILE_IS_HIDDEN if isinstance(path, Mapping) else classes.IF_HIDDEN)
    with reading(path) as name:
        rows = read_table(path, wanted, encoding, note)
        per_turn = wanted.per_turn or turn_rows.are_turns(rows)
        describe_columns(name, rows, wanted, per_turn, note)
        if not (accepted := classes.accepted(rows, wanted, note)):
            raise DataError(f"{name}: no row is accepted. Check the column of `accepted`.")
        if target == "labels":
            labels = written = targets.sets(accepted, unlabelled, note, test_only)
        else:
            written = classes.labels_of(accepted, unlabelled, per_turn, note, remedy)
            labels = targets.numbers(written) if target == "number" else written
        found = _dialogs(name, rows, wanted, context, partial(_among, labels), note)
        if roles is not None:
            roles.update(found.roles)
        rows = list(found.of)
        examples = [
            Example(found.of[row], labels[row], row.value("dialog_id"), found.reply_to(row))
            for row in rows
        ]
        if has_classes := target == "classes":
            classes.check_labels(rows, examples, note)
        if (given := _given_splits(rows, examples)) and has_classes:
            classes.check_held_out(rows, examples, given, remedy)
        if unlabelled is None:
            classes.check_unlabelled(written, "rating" if target == "number" else "class")
        if test_only and not given:
            return {"train": splits.in_order(examples)}
        is_whole = not given and keeps_whole(examples)
        rare = classes.rare_classes(labels, note, is_whole) if has_classes and not given else ()
        if is_whole:
            _check_ids(name, examples)
            return {"train": splits.in_order([e for e in examples if e.label not in rare])}
        del rows, accepted, labels, written, found  # they are most of the memory
        draw = splits.hold_out_dialogs if per_turn else splits.hold_out_by_content
        given = given or {"train": examples}
        return _completed(name, given, draw, at_random and not per_turn, note, rare, target)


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
    wanted = Columns(columns, per_turn=context is not None)
    with reading(path) as name:
        rows = read_table(path, wanted, encoding, note)
        describe_columns(name, rows, wanted, wanted.per_turn or turn_rows.are_turns(rows), note)
        found = _dialogs(name, rows, wanted, context, lambda own: own[-1:], note).of
        if lone := [row for row in found if len(turns_of(found[row])) == 1]:
            share = f"this row has a single turn, as do {len(lone):,} of the {len(found):,} rows"
            if 2 * len(lone) > len(found):  # so the file has another form
                raise lone[0].error(
                    f"{share} in all, and a dialog needs two turns. Remove those rows, or write a "
                    'whole dialog per line: {"turns": ["Hi", "Hello"]}. If each row is a turn and '
                    "has a `dialog_id`, set `context: all`."
                )
            note(lone[0].about(f"{share} in all. They have no response to learn and are left out."))
        rows = [row for row in found if len(turns_of(found[row])) > 1]
        examples = [Example(found[row], group=row.value("dialog_id")) for row in rows]
        given = _given_splits(rows, examples) or {"train": examples}
        return _completed(name, given, splits.hold_out_by_content, at_random, note)


def describe_columns(
    name: str, rows: list[Row], columns: Columns, per_turn: bool, note: Note
) -> None:
    """Say which columns are read under another name and which are not read, and check `text`."""
    header, named = header_of(rows), {**columns.inherited, **columns.named}
    found = {o: t for o, t in columns.find(header).items() if per_turn or o not in TURN_FIELDS}
    usual = [o for o in found if o not in named and plain_name(found[o]) != plain_name(o)]
    if usual:
        said = ", ".join(f"{found[ours]!r} as `{ours}`" for ours in usual)
        note(f"{name}: reading {said}. To choose other columns, name them in `columns`.")
    read = {"", *map(plain_name, found.values())}
    if not columns.keeps_all and (unread := [c for c in header if plain_name(c) not in read]):
        note(f"{name}: these columns are not read: {some(unread)}.")
    texts = [text for row in rows[:SAMPLE_ROWS] if isinstance(text := row.fields.get("text"), str)]
    if not per_turn and "text" in found and hold_dialogs(texts):
        problem = f"{name}: {found['text']!r} seems to hold whole dialogs, and would be one turn."
        offer = f"To read its turns:\n{columns.offer({'turns': found['text']})}"
        if "text" not in named:
            raise DataError(f"{problem} If it is one, name it as `text` in `columns`. {offer}")
        note(f"{problem} {offer}")


def _dialogs(
    name: str,
    rows: list[Row],
    columns: Columns,
    context: Context | None,
    choose: Choose,
    note: Note,
) -> Dialogs:
    """The dialogs of the chosen rows. A file that says it has a row per turn needs no `context`."""
    if context is not None:
        parts = turn_rows.grouped(rows, note)
        if not turn_rows.has_ids(rows):
            parts = [part for transcript in parts for part in turn_rows.stretches(transcript)]
            note(
                f"{name} has no `dialog_id`, so it is read as one transcript. To be split, it is "
                f"cut into {len(parts):,} dialogs of up to {max(map(len, parts))} rows. If a "
                "column tells its dialogs apart, name that as `dialog_id` in `columns`."
            )
        found = dialogs.of_turns(parts, context, choose)
    elif turn_rows.are_turns(rows):
        note(
            f"{name} has a row per turn, so each is read with its dialog's earlier rows. For "
            "fewer, set `context` in a space, or give --context, with their number."
        )
        try:
            found = dialogs.of_turns(turn_rows.grouped(rows, note), "all", choose)
        except DataError as error:
            offer = columns.offer(dict.fromkeys(TURN_FIELDS, ""))
            raise DataError(f"{error} To read each row without the others:\n{offer}") from error
    else:
        found = dialogs.of_rows([row for row in rows if choose([row])])
        if turn_rows.share_dialogs(rows):
            note(
                f"{name} seems to have a row per turn, and each is read without a history. To take "
                "it from the dialog's earlier rows, set `context: all` in a space or --context all "
                "on the command line, or a number of earlier turns in place of `all`."
            )
    found.describe(name, note)
    return found


def _among(chosen: Collection[Row], rows: list[Row]) -> list[Row]:
    return [row for row in rows if row in chosen]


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
    name: str,
    given: Splits,
    draw: splits.HoldOut,
    at_random: bool,
    note: Note,
    rare: Collection[str] = (),
    target: Kind = "classes",
) -> Splits:
    """All three splits, ordered by their content. The `rare` classes stay in train."""
    parts = {split: splits.in_order(examples) for split, examples in given.items()}
    rest = given["train"]
    if "test" not in given or not ("validation" in given or at_random):
        _check_ids(name, rest)
    rest, untested = splits.with_classes(rest, rare) if rare else (rest, [])
    for split, share in splits.SHARES.items():
        if split in given:
            continue
        if at_random and split == "validation":
            rest, held = splits.stratified(splits.hold_out_at_random, target)(rest, share)
        else:
            wanted = len(rest) * share
            rest, held = splits.stratified(draw, target)(rest, share)
            _check_size(name, split, len(held), wanted, note)
        parts["train"], parts[split] = rest + untested, held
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
