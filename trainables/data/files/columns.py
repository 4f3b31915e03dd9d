"""Finding our fields among a file's own column names, or saying how to name them."""

import json
import re
import shlex
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, get_args

from trainables.data.files.rows import Row, as_text

Column = Literal[
    "label", "text", "history", "turns", "messages", "split", "dialog_id", "speaker", "turn_id"
]
FIELDS = get_args(Column)
FORMS = ("text", "turns", "messages")  # a row has one of them
TURN_FIELDS = ("speaker", "turn_id")  # only for a file with a row per turn
SAMPLE_ROWS = 200

# Other names under which a field is read, the likeliest first.
USUAL = {
    "messages": "conversations",
    "dialog_id": "dialogue_id conversation_id conv_id chat_id session_id thread_id convo_id "
    "dialog_idx dialogue_idx conversation_idx conv_idx",
    "speaker": "speaker_id speaker_idx role author sender from",
    "turn_id": "turn_idx turn_index turn_number turn utterance_id utterance_idx utterance_index "
    "utt_id timestamp",
}
# Names that are less certain, and so only offered in a message.
_LIKELY = {
    "text": "text turns messages conversations conversation utterance sentence message query "
    "question dialog dialogue utterances content prompt input",
    "label": "label labels label_text category class intent emotion sentiment act dialog_act "
    "dialogue_act topic tag target",
}


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """A name as it is compared: `Dialog ID`, `DialogID` and `dialog_id` are the same."""
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", name).casefold())


def header_of(rows: Sequence[Row]) -> list[str]:
    """Every column that any row has. In JSON, each row has keys of its own."""
    headers = dict.fromkeys(row.header for row in rows)
    return list(dict.fromkeys(name for header in headers for name in header))


@dataclass(frozen=True)
class Columns:
    """The columns that are wanted of a file. Each mapping goes from our names to the file's."""

    named: Mapping[str, str]  # by the user
    labelled: bool = False
    per_turn: bool = False
    inherited: Mapping[str, str] = field(default_factory=dict)  # used where the file has them
    keeps_all: bool = False  # whether the cells that are no field are wanted too

    def find(self, header: Sequence[str]) -> dict[str, str]:
        """The column of each field that the file has.

        A column that was given a role loses its own, and the form that is found first rules out the
        others: with `text: turns`, the file's `turns` and `text` columns mean nothing more.
        """
        found = _among(header, {ours: [theirs] for ours, theirs in self.named.items()})
        for names in (
            {ours: [theirs] for ours, theirs in self.inherited.items()},
            {ours: [ours] for ours in FIELDS},
            {ours: usual.split() for ours, usual in USUAL.items()},
        ):
            settled = {*self.named, *found, *(FORMS[1:] if self.per_turn else ())}
            if not {*self.named, *found}.isdisjoint(FORMS):
                settled.update(FORMS)
            free = [column for column in header if column not in found.values()]
            found |= _among(free, {ours: names[ours] for ours in names if ours not in settled})
        return found

    def lacking(self, header: Sequence[str]) -> list[str]:
        """The fields that are needed and have no column."""
        found, needed = self.find(header), ["label"] if self.labelled else []
        if {*self.named, *found}.isdisjoint(FORMS):
            needed.append("text")
        if self.per_turn:
            needed.append("dialog_id")
        return [ours for ours in dict.fromkeys([*needed, *self.named]) if ours not in found]

    def fit(self, cells: Sequence[str]) -> tuple[int, ...]:
        """How well a line would do as the header. All that lack nothing do equally well."""
        if not (lacking := self.lacking(cells)):
            return (0,)
        return -len(lacking), sum(map(bool, cells)) > 1, len(_likely(cells, _LIKELY))

    def fill(self, rows: Sequence[Row], first: Row) -> None:
        """Give the rows their fields. Messages name `first`: the header, if there is one."""
        header = header_of([first, *rows])
        if lacking := self.lacking(header):
            raise first.error(self._how_to_name(lacking, header, rows[:SAMPLE_ROWS]))
        found = self.find(header)
        positions = {first.header: _positions(first, found)}
        for row in rows:
            if row.header not in positions:
                positions[row.header] = _positions(row, found)
            places = positions[row.header].items()
            row.fields = {ours: row.cells[i] for ours, i in places if i < len(row.cells)}

    def _how_to_name(self, lacking: list[str], header: list[str], sample: Sequence[Row]) -> str:
        found = self.find(header)
        free: dict[str, list[str]] = {c: [] for c in header if c and c not in found.values()}
        for row in sample:
            for column, cell in zip(row.header, row.cells, strict=False):
                if column in free and as_text(cell):
                    free[column].append(as_text(cell))
        guess = _guess(free, lacking)
        shown = ", ".join(repr(column[:30]) for column in header[:20])
        problem = f"no column {self.named.get(lacking[0], lacking[0])!r} among {shown}"
        if guess.get("label") in free.get(
            guess.get("label", ""), ()
        ):  # a class is no column's name
            return f"{problem}, which looks like an example. Add a header."
        columns = {ours: found[ours] for ours in self.named if ours in found} | guess
        pairs = sorted(columns.items(), key=lambda pair: pair[0] not in FORMS)
        flag = shlex.quote(",".join(f"{ours}={theirs}" for ours, theirs in pairs))
        key = ", ".join(f"{ours}: {_in_yaml(theirs)}" for ours, theirs in pairs)
        return (
            f"{problem}. Add a header that names it, or name your columns, for example:\n"
            f"on the command line: --columns {flag}\nin a space: columns: {{{key}}}"
        )


def _among(header: Collection[str], names: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """For each field, the column with the first of its names that `header` has."""
    columns = {plain_name(column): column for column in reversed(list(header))}
    had = {ours: [n for n in map(plain_name, names[ours]) if n in columns] for ours in names}
    return {ours: columns[own[0]] for ours, own in had.items() if own}


def _likely(header: Collection[str], fields: Collection[str]) -> dict[str, str]:
    return _among(header, {ours: _LIKELY.get(ours, "").split() for ours in fields})


def _positions(row: Row, found: Mapping[str, str]) -> dict[str, int]:
    names = list(map(plain_name, row.header))
    for theirs in found.values():
        if names.count(plain_name(theirs)) > 1:
            raise row.error(f"there are two columns {theirs!r}. Rename or remove one.")
    return {ours: names.index(n) for ours in found if (n := plain_name(found[ours])) in names}


def _guess(free: Mapping[str, Sequence[str]], fields: Collection[str]) -> dict[str, str]:
    """Guess a column for each field, by its name if possible.

    Otherwise the text is the column with the longest values, and the label the one with the fewest
    distinct values.
    """
    guess = _likely(free, fields)
    left = [column for column in free if column not in guess.values()]
    if "text" in fields and "text" not in guess and left:
        guess["text"] = max(left, key=lambda column: sum(map(len, free[column])))
        left.remove(guess["text"])
    if "label" in fields and "label" not in guess and left:
        kinds = {column: len(set(free[column])) for column in left}
        guess["label"] = min(left, key=lambda column: (kinds[column] < 2, kinds[column]))
    guess = {ours: guess.get(ours, "COLUMN") for ours in fields}
    values = free.get(guess.get("text", ""))
    if values and all(value.startswith("[") and value.endswith("]") for value in values):
        guess["turns"] = guess.pop("text")
    return guess


def _in_yaml(name: str) -> str:
    is_word = re.fullmatch(r"(?!(true|false|null)$)[a-z_][\w -]*", name, re.IGNORECASE)
    return name if is_word else json.dumps(name, ensure_ascii=False)
