"""The labels of a user's task whose target is a number, or any number of labels."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from trainables.data.files.classes import MAX_LABEL_CHARACTERS, check_names
from trainables.data.files.rows import Note, Row, some
from trainables.data.files.table import parse_cell
from trainables.data.labels import FEWEST_OF_A_CLASS, of_set
from trainables.data.records import NO_LABEL

LARGEST = 1e100
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def numbers(labels: Mapping[Row, str]) -> dict[Row, str]:
    """Each row's number in one spelling. A comma is a decimal comma, unless that is in doubt."""
    written = {row: label.replace("\N{MINUS SIGN}", "-") for row, label in labels.items()}
    with_comma = [row for row in written if "," in written[row]]
    found = {}
    for row, text in written.items():
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not abs(value) < LARGEST:
            raise row.error(
                f"the label {text!r} is not a number, and the task has `target: number`. Correct "
                "it or remove the row. If it marks the rows without a label, name it with "
                "--unlabelled."
            )
        found[row] = str(value + 0)
    if with_comma and all(_MAYBE_THOUSANDS.fullmatch(written[row]) for row in with_comma):
        raise with_comma[0].error(
            f"the comma in {written[with_comma[0]]!r} may be a decimal one, or separate thousands. "
            "Write decimals with a point, and thousands with nothing."
        )
    if len(set(found.values())) == 1:
        raise row.error(f"this and every other label is {text}, so there is nothing to predict.")
    for _, (*terms, last) in groupby(found, attrgetter("source")):
        if _is_total(float(found[last]), [float(found[row]) for row in terms]):
            raise last.error(
                f"{written[last]} is the sum of all other labels. Remove this row of totals."
            )
    return found


def _is_total(last: float, terms: Sequence[float]) -> bool:
    """A sum that is no outlier may be chance. A spreadsheet shows its terms rounded."""
    is_outlier = len(terms) > 1 and abs(last) > 3 * max(map(abs, terms))
    return is_outlier and math.isclose(last, sum(terms), rel_tol=0.01)


def sets(rows: Sequence[Row], marker: str | None, note: Note, test_only: bool) -> dict[Row, str]:
    """Each labelled row's set. An empty cell is the empty set, unless the file writes that `[]`."""
    items = {row: _items(row, marker) for row in rows}
    is_spelled_out = any(own == [] for own in items.values())
    found = {
        row: own or []
        for row, own in items.items()
        if own is not None or not (is_spelled_out or _text(row))
    }
    _check_footers([row for row in found if items[row] is None])
    first = {name: row for row in reversed(found) for name in found[row]}
    if first.keys() <= {"0", "1"} and len({len(own) for own in found.values()}) <= 1:
        raise rows[0].error(
            "no row names a label. Write the names of a row's labels, as in `greeting; question`, "
            "and not a flag for each."
        )
    check_names(first, note)
    if left := [row for row in rows if row not in found]:
        share = f"like {len(left):,} of the {len(rows):,} rows in all"
        note(left[0].about(f"this row is unlabelled, {share}. For an empty set, write []."))
    elif empty := sum(not own for own in found.values()):
        note(f"{rows[0].source}: {empty:,} of the {len(rows):,} rows have the empty set of labels.")
    sizes = Counter(name for own in found.values() for name in set(own))
    rare = {name for name in sizes if sizes[name] < FEWEST_OF_A_CLASS and not test_only}
    if len(rare) == len(sizes):
        raise rows[0].error(
            f"no label has {FEWEST_OF_A_CLASS} examples. Separate labels by `;`, `,` or `|`."
        )
    if rare:
        few = f"labels with fewer than {FEWEST_OF_A_CLASS} examples are left out"
        note(f"{rows[0].source}: {few}: {some(sorted(rare), 8)}.")
    return {row: of_set(set(own) - rare) for row, own in found.items()}


def _check_footers(empty: Sequence[Row]) -> None:
    """Refuse empty sets that occur only at a table's end, where they may be notes.

    A row that lacks the label's cell is not vouched for by those that leave it empty.
    """
    usual = {"label" in row.fields for row in empty if not row.may_be_footer}
    for row in (row for row in empty if ("label" in row.fields) not in usual):
        raise row.error(
            "this row has no labels, and looks like a note under the table. Remove it. If "
            "it is an example, write [] for every empty set."
        )


def _text(row: Row) -> str:
    return "" if isinstance(row.fields.get("label"), list) else row.value("label")


def _items(row: Row, marker: str | None) -> list[str] | None:
    """The names in a list, or between `,`, `;` and `|`. None if the cell is empty or a marker."""
    cell = row.fields.get("label")
    if not isinstance(cell, list):
        if (text := _text(row)) in ("", NO_LABEL, marker if marker != "none" else ""):
            return None
        cell = parse_cell(row, text) if text[0] in "[({" else re.split("[,;|]", text)
        if not isinstance(cell, list):
            raise row.error(f'the labels {text!r:.60} are no list. Write ["a", "b"], or a; b.')
    names = [Row(row.source, row.number, {"label": n}, unit=row.unit).value("label") for n in cell]
    if any(len(name) > MAX_LABEL_CHARACTERS for name in names):
        raise row.error(f"a label is over {MAX_LABEL_CHARACTERS} characters long. Shorten it.")
    return [name for name in names if name]
