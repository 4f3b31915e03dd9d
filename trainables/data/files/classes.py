"""The labels of a user's task. Those that would make a class by accident are refused."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from trainables.data.files.columns import VERDICT, Columns, header_of
from trainables.data.files.rows import Note, Row, as_text, some
from trainables.data.records import NO_LABEL, SPLITS, DataError, Example, Splits

MAX_LABEL_CHARACTERS = 200
MAX_SCORES = 10  # a rating in half stars has ten values, and they can serve as classes
IF_HIDDEN = (
    "Give its rows their true labels, spelled as in train. If those are not published, remove "
    "these rows and the `split` column to have the rest split for you."
)
AS_NUMBER = "give --target number, or in a space `target: number`"
AS_LABELS = "give --target labels, or in a space `target: labels`"
FEWEST_RATINGS = 5

# What programs write for a missing value, and nobody chooses as the name of a class.
_MISSING = re.compile(r"nan|null|<na>|\\n|#(n/a|n/v|ref!|value!|name\?|div/0!|num!|null!)")
# A missing value among numbers, but a possible class among words.
_MAYBE_MISSING = re.compile(r"none|n/?a|n\.a\.|nat|nil|undefined|missing|-?inf|\?+|-+|[._]")
# What publishers put in place of the labels that they keep secret.
_HIDDEN = re.compile(r"-(1|100|99+)(\.0+)?|\?+|-+|_|unlabell?ed|hidden|tbd")
_UNLABELLED = re.compile(r"-(1|100|99+)(\.0+)?|unlabell?ed")
_NOT_ACCEPTED = ("reject", "ignore")
_ACCEPTED = ("accept", "accepted", "true", "yes", "1")

_TRUTH = {"true": "1", "false": "0"}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d{1,3})?")
_BRACKETS = re.compile(r"\[(.*)\]|\{(.*)\}|(?:c|list|set|frozenset|array|tensor)?\((.*)\)")
_QUOTED = re.compile(r"""[=b]?(["'])(.+)\1|'(\d.*)""")  # also as Python and Excel guard a value
_SPACED_ITEMS = re.compile(r"""[-\d.]+( [-\d.]+)+|["'].*["'] ["'].*""")  # as NumPy prints an array
_SEPARATOR = re.compile(r"[,;|]|(?<=\d) (?=\d)")


def accepted(rows: list[Row], columns: Columns, note: Note) -> list[Row]:
    """The rows whose labels were accepted. A file of verdicts must say what to do with them."""
    if columns.named.get("accepted"):
        refused = {row for row in rows if row.value("accepted").casefold() not in _ACCEPTED}
        if first := next((row for row in rows if row in refused), None):
            share = f"like {len(refused):,} of the {len(rows):,} rows in all"
            note(first.about(f"this row is not accepted, {share}. Their labels are not used."))
        return [row for row in rows if row not in refused]
    if "accepted" in columns.named or VERDICT in columns.find(header_of(rows)).values():
        return rows
    verdicts = [as_text(dict(zip(r.header, r.cells, strict=False)).get(VERDICT)) for r in rows]
    if {*verdicts} <= {"", "accept", *_NOT_ACCEPTED}:
        for row, verdict in zip(rows, verdicts, strict=True):
            if verdict in _NOT_ACCEPTED:
                raise row.error(
                    f"the `{VERDICT}` of this row is {verdict!r}, so its label may be wrong. To "
                    f"use only the accepted rows:\n{columns.offer({'accepted': VERDICT})}"
                )
    return rows


def labels_of(
    rows: Sequence[Row], marker: str | None, per_turn: bool, note: Note, remedy: str
) -> dict[Row, str]:
    """The label of each row that has one. `marker` is the user's label for those that have none."""
    for row in (row for row in rows if isinstance(row.fields.get("label"), list)):
        raise row.error(f"`label` holds several values. To predict each of them, {AS_LABELS}.")
    none = ("", NO_LABEL, marker if marker != "none" else "")
    labels = {row: label for row in rows if (label := row.value("label")) not in none}
    unlabelled, splits = [row for row in rows if row not in labels], {row.split for row in labels}
    advice = "or name the right column with `columns: {label: ...}`"
    if not labels:
        raise rows[0].error(f"there is no label in this or any other row. Fill them in, {advice}.")
    for row in unlabelled:
        if row.split in SPLITS and row.split not in splits:
            raise _hidden(row, f"no row of the {row.split} split has a label", remedy)
        if not per_turn and not row.value("label"):
            raise row.error(f"there is no label. Fill it in, remove the row, {advice}.")
    for row, label in labels.items():
        if len(label) > MAX_LABEL_CHARACTERS:
            raise row.error(
                f"the label is over {MAX_LABEL_CHARACTERS} characters long. "
                "Shorten it, or check that the columns are in the header's order."
            )
    if unlabelled:
        share = f"this row has no label, like {len(unlabelled):,} of the {len(rows):,} rows in all"
        fate = "serve as history only" if per_turn else "are left out"
        note(unlabelled[0].about(f"{share}. They {fate}."))
    return labels


def check_labels(rows: Sequence[Row], examples: Sequence[Example], note: Note) -> None:
    """Every label must name one class, and every class must have one label."""
    first: dict[str, Row] = {}
    for row, example in zip(rows, examples, strict=True):
        first.setdefault(example.label, row)
    sizes = Counter(example.label for example in examples)
    _check_several(first)
    check_names(first, note)
    _check_scores(first, sizes)
    if _are_ratings(first):
        remark = f"the labels are {len(first):,} numbers, and are read as classes"
        note(f"{rows[0].source}: {remark}. If they are ratings, {AS_NUMBER}.")
    if len(first) == 1:
        raise rows[0].error(
            f"this and every other label is {examples[0].label!r}. A task needs two classes or "
            "more: add examples, or name the right column with `columns: {label: ...}`."
        )
    single = [label for label in first if sizes[label] == 1]
    if single and sizes.total() > 20 * len(sizes):
        others = f", like {len(single) - 1} other labels" if single[1:] else ""
        problem = f"the label {single[0]!r} occurs only once{others}. Correct it if it is mistyped."
        note(first[single[0]].about(problem))


def check_names(first: Mapping[str, Row], note: Note) -> None:
    """Refuse two spellings of one name, and a missing value. `first` has a row of each name."""
    _check_spellings(first)
    _check_missing(first, note)


def _are_ratings(labels: Collection[str]) -> bool:
    are_numbers = (isinstance(_meaning(label), Decimal) for label in labels)
    return len(labels) >= FEWEST_RATINGS and all(are_numbers)


def check_unlabelled(labels: Mapping[Row, str], kind: str) -> None:
    """Refuse a label such as -1, unless it is one of two classes or of several negative numbers."""
    classes = set(labels.values())
    marks = {label for label in classes if _UNLABELLED.fullmatch(_folded(label))}
    if len(classes) < 3 or sum(_folded(label).startswith("-") for label in classes) > 1:
        return
    if row := next((row for row in labels if labels[row] in marks), None):
        label = labels[row]
        raise row.error(
            f"the label {label!r} often marks a row that nobody has labelled. To leave such rows "
            f"out, give --unlabelled={label}, or in a space `unlabelled: {label}`. If it is a "
            f"{kind}, give --unlabelled=none, or `unlabelled: none`."
        )


def rare_classes(labels: Mapping[Row, str], note: Note, in_folds: bool) -> set[str]:
    """The classes that have no example for every split. If they are the rule, that is refused."""
    sizes = Counter(labels.values())
    rare = {label for label, size in sizes.items() if size < len(SPLITS)}
    rows = [row for row in labels if labels[row] in rare]
    if rows and (len(sizes) - len(rare) < 2 or 2 * len(rows) > len(labels)):
        others = f" ({len(rare) - 1} more labels are as rare)" if len(rare) > 1 else ""
        raise rows[0].error(
            f"the label {labels[rows[0]]!r} is too rare to split: it has {sizes[labels[rows[0]]]} "
            f"of the {len(SPLITS)} examples needed{others}. Add examples, merge or remove the "
            "class, or give a `split` column."
            + (f" To predict the number itself, {AS_NUMBER}." if _are_ratings(sizes) else "")
        )
    if rows:
        fate = "are left out" if in_folds else "stay in train, and are not tested"
        note(
            rows[0].about(
                f"classes with fewer than {len(SPLITS)} examples {fate}: "
                f"{some(sorted(rare), 8)}, with {len(rows):,} of the {len(labels):,} rows."
            )
        )
    return rare


def check_held_out(
    rows: Sequence[Row], examples: Sequence[Example], splits: Splits, remedy: str = IF_HIDDEN
) -> None:
    """Refuse a file's own splits if train has one class, or the others' seem to be placeholders."""
    trained = Counter(example.label for example in splits["train"])
    if len(trained) == 1:
        raise DataError(
            f"{rows[0].source}: every training example has the label {min(trained)!r}. "
            "Put examples of two classes or more in the train split."
        )
    for split in SPLITS[1:]:
        if found := _stand_in(splits.get(split, []), trained, split):
            example, problem = found
            # Not by equality: an example may have been given another group since.
            row = next(r for r, e in zip(rows, examples, strict=True) if e.dialog is example.dialog)
            raise _hidden(row, problem, remedy)


def _hidden(row: Row, problem: str, remedy: str) -> DataError:
    return row.error(f"{problem}, so an accuracy on that split would mean nothing. {remedy}")


def _stand_in(held: list[Example], trained: Counter[str], split: str) -> tuple[Example, str] | None:
    for example in held:
        if example.label not in trained and _HIDDEN.fullmatch(_folded(example.label)):
            return example, f"the {split} label {example.label!r} stands for a hidden label"
    if len(held) < 2:
        return None
    labels, example = {example.label for example in held}, held[0]
    if labels.isdisjoint(trained):
        return example, f"neither {example.label!r} nor any other {split} label occurs in train"
    by_chance = (trained[example.label] / trained.total()) ** len(held)
    if len(labels) == 1 and len(held) >= 10 and by_chance < 1e-4:
        return example, f"all {len(held):,} {split} examples have the label {example.label!r}"
    return None


def _folded(label: str) -> str:
    """The label without case, Unicode compatibility forms and invisible characters."""
    if label.isascii():
        return label.lower()
    letters = unicodedata.normalize("NFKC", label).casefold().replace("\N{MINUS SIGN}", "-")
    return "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")


def _bracketed(text: str) -> str | None:
    match = _BRACKETS.fullmatch(text)
    return match and "".join(match.groups("")).strip().removesuffix(",")


def _spelling(label: str) -> str:
    """The folded label without brackets, quotes or a full stop, and with spaces between words."""
    text = _folded(label).strip()
    text = _bracketed(text) or text
    if quoted := _QUOTED.fullmatch(text):
        text = quoted[2] or quoted[3]
    text = text.rstrip(".")
    return text if _NUMBER.fullmatch(text) else re.sub(r"(?<=\w)[-_](?=\w)", " ", text)


def _meaning(label: str) -> Decimal | str:
    """A value that all spellings of one class share: a Decimal for a number or a truth value."""
    text = _spelling(label)
    text = _TRUTH.get(text, text)
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text


def _check_several(first: Mapping[str, Row]) -> None:
    meanings = set(map(_meaning, first))
    combinations: dict[frozenset[Decimal | str], list[Decimal | str]] = {}
    for label, row in first.items():
        inner = _bracketed(label)
        is_list = inner is not None and (
            not inner or re.search("[,;]", inner) or _SPACED_ITEMS.fullmatch(inner)
        )
        # `a;b` may be a class's name, unless `a` and `b` are classes too, or `b;a` is.
        parts = [_meaning(part) for part in _SEPARATOR.split(label)]
        reordered = combinations.setdefault(frozenset(parts), parts) != parts
        is_joined = len(set(parts)) > 1 and (meanings.issuperset(parts) or reordered)
        if is_list or (is_joined and not _is_decimal_comma(label, first)):
            raise row.error(
                f"the label {label!r} is a list of labels. To predict each of them, {AS_LABELS}. "
                "If this is one class, give it a name of its own, such as `a+b`."
            )


def _is_decimal_comma(label: str, first: Mapping[str, Row]) -> bool:
    """Whether `1,5` is a half step, as it is when every label with a comma ends so."""
    return "," in label and all(re.fullmatch(r"\d+,5", other) for other in first if "," in other)


def _check_spellings(first: Mapping[str, Row]) -> None:
    meanings = {label: _meaning(label) for label in first}
    if any(isinstance(meaning, Decimal) and meaning not in (0, 1) for meaning in meanings.values()):
        # Beside other numbers than 0 and 1, true and false are words.
        meanings |= {label: word for label in first if (word := _spelling(label)) in _TRUTH}
    spelled: dict[Decimal | str, str] = {}
    for label, row in first.items():
        meaning = meanings[label]
        other = spelled.setdefault(meaning, label)
        if other != label:
            how = "in how the value is written"
            if isinstance(meaning, str):
                how = "by case, letter form or punctuation"
            raise row.error(
                f"the label {label!r} differs from {other!r} on {first[other].seen_from(row)} "
                f"only {how}. Spell them alike, or rename one of them."
            )


def _check_missing(first: Mapping[str, Row], note: Note) -> None:
    certain = [label for label in first if _MISSING.fullmatch(_folded(label))]
    doubtful = [label for label in first if _MAYBE_MISSING.fullmatch(_folded(label))]
    others = [_meaning(label) for label in first if label not in doubtful]
    numbers = [meaning for meaning in others if isinstance(meaning, Decimal)]
    among_numbers = len(numbers) == len(others) > 1
    if missing := certain + (doubtful if among_numbers else []):
        raise first[missing[0]].error(
            f"the label {missing[0]!r} stands for a missing value. Fill it in or remove the row. "
            "If it is a class, give it another name."
        )
    for label in doubtful:
        problem = f"{label!r} is read as a class. If it marks rows without a label, remove them."
        note(first[label].about(problem))


def _check_scores(first: Mapping[str, Row], sizes: Counter[str]) -> None:
    values = {label: m for label in first if isinstance(m := _meaning(label), Decimal)}
    fractions = [label for label, value in values.items() if value != value.to_integral_value()]
    if not fractions or len(values) <= max(MAX_SCORES, len(first) // 2):
        return
    # Section numbers such as 2.1 and 2.2 are classes: they start at 1.1, and each has examples.
    are_sections = len(fractions) == len(values) and all(
        value > 1 and sizes[label] >= len(SPLITS) for label, value in values.items()
    )
    if not are_sections:
        raise first[fractions[0]].error(
            f"the label {fractions[0]!r} is one of {len(values):,} different numbers, which look "
            f"like scores. To predict them, {AS_NUMBER}. If each is a class, put a letter in front "
            "of them."
        )
