"""Finding our fields among a file's own column names, or saying how to name them."""

import json
import re
import shlex
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, get_args

from trainables.data.files.rows import Row, as_text, some

Column = Literal[
    "label",
    "text",
    "history",
    "turns",
    "messages",
    "system",
    "tools",
    "split",
    "dialog_id",
    "speaker",
    "turn_id",
    "accepted",
    "reply",
]
FIELDS = get_args(Column)
FORMS = ("text", "turns", "messages")  # a row has one of them
TURN_FIELDS = ("speaker", "turn_id")  # only for a file with a row per turn
VERDICT = "answer"  # the column in which Prodigy says whether a row's label was accepted
SAMPLE_ROWS = 200

# These fields are read under their own names only beside `messages`, or not at all.
_BESIDE_MESSAGES = ("system", "tools")
_OWN_NAMES = [ours for ours in FIELDS if ours not in (*_BESIDE_MESSAGES, "accepted", "reply")]
# Other names under which a field is read, the likeliest first.
_USUAL = {
    "messages": "conversations",
    "system": "system_prompt system_message",
    "dialog_id": "dialogue_id conversation_id conv_id chat_id session_id thread_id convo_id "
    "dialog_idx dialogue_idx conversation_idx conv_idx",
    "speaker": "speaker_id speaker_idx role author sender from",
    "turn_id": "turn_idx turn_index turn_number turn utterance_id utterance_idx utterance_index "
    "utt_id timestamp",
}
# A prompt and its reply are read if the file has exactly one name of each.
_EXCHANGE = {
    "history": "prompt question query instruction user_message user_input input context",
    "text": "response completion answer reply model_response bot_response model_output output",
}
OTHER_NAMES = " ".join([*_USUAL.values(), *_EXCHANGE.values()]).split()
# Names that are less certain, and so only offered in a message.
_LIKELY = {
    "text": "text turns messages conversations conversation utterance sentence message query "
    "question dialog dialogue utterances content prompt input",
    "label": "label labels label_text category class intent emotion sentiment act dialog_act "
    "dialogue_act topic tag target",
}

LIST = re.compile(r"""\s*\[\s*(["'{]|\]$)""")  # unlike "[laughs] Hello"
SPEAKER_MARK = re.compile(r"(?:^|\n\n?)(?:### )?(Human|User|Assistant|AI|System): ?")


def is_transcript(text: str) -> bool:
    """Whether a text is like `Human: Hi` and, on a later line, `Assistant: Hello`."""
    return bool(SPEAKER_MARK.match(text.lstrip())) and len(SPEAKER_MARK.findall(text.lstrip())) > 1


def hold_dialogs(cells: Sequence[str]) -> bool:
    """Whether most of these cells are a list of turns or a transcript."""
    lists = sum(bool(LIST.match(cell)) and cell.rstrip().endswith("]") for cell in cells)
    return 2 * (lists + sum(map(is_transcript, cells))) > len(cells)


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

    named: Mapping[str, str]  # by the user; an empty name means that the field has no column
    labelled: bool = False
    per_turn: bool = False
    inherited: Mapping[str, str] = field(default_factory=dict)  # used where the file has them
    keeps_all: bool = False  # whether the cells that are no field are wanted too

    def find(self, header: Sequence[str]) -> dict[str, str]:
        """The column of each field that the file has.

        A column that was given a role loses its own, and the form that is found first rules out the
        others: with `text: turns`, the file's `turns` and `text` columns mean nothing more.
        """
        found = _among(header, {ours: [theirs] for ours, theirs in self.named.items() if theirs})

        def add(names: Mapping[str, Sequence[str]]) -> None:
            settled = {*self.named, *found, *(o for o in self.inherited if not self.inherited[o])}
            if not settled.isdisjoint(FORMS):
                settled.update(FORMS)
            free = [column for column in header if column not in found.values()]
            found.update(_among(free, {ours: names[ours] for ours in names if ours not in settled}))

        add({ours: [theirs] for ours, theirs in self.inherited.items()})
        add({ours: [ours] for ours in _OWN_NAMES})
        add({ours: usual.split() for ours, usual in _USUAL.items()})
        if "messages" in found:
            add({ours: [ours] for ours in _BESIDE_MESSAGES})
        # A file that lacks its label may have it in a column such as `answer`.
        if "label" in found or not self.labelled:
            others = {found[ours] for ours in found if ours not in ("text", "turns")}
            prompts, replies = _exchange([column for column in header if column not in others])
            if len(replies) == 1 and len(prompts) + ("history" in found) == 1:
                add({"text": replies})
                add({"history": prompts if replies[0] in found.values() else []})
        if "text" in found and not self.per_turn:
            add({"history": ["context"]})
        return found

    def wanted(self, header: Sequence[str]) -> list[str]:
        """The columns whose cells must be read."""
        read = {*self.find(header).values(), VERDICT}
        return [column for column in header if self.keeps_all or column in read]

    def lacking(self, header: Sequence[str]) -> list[str]:
        """The fields that are needed and have no column."""
        found, needed = self.find(header), ["label"] if self.labelled else []
        named = [ours for ours, theirs in self.named.items() if theirs]
        if {*named, *found}.isdisjoint(FORMS):
            needed.append("text")
        return [ours for ours in dict.fromkeys([*needed, *named]) if ours not in found]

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
        problem = f"no column {self.named.get(lacking[0]) or lacking[0]!r} among {some(header)}"
        if guess.get("label") in free.get(
            guess.get("label", ""), ()
        ):  # a class is no column's name
            return f"{problem}, which looks like an example. Add a header."
        if "history" in found:
            guess.pop("history", None)
        right = replace(self, named={o: self.named[o] for o in self.named if o not in lacking})
        advice = "Add a header that names it, or name your columns, for example"
        return f"{problem}. {advice}:\n{right.offer(guess)}"

    def offer(self, more: Mapping[str, str]) -> str:
        """Two lines that name `more` columns: one for the command line, and one for a space."""
        has_form = not more.keys().isdisjoint(FORMS)
        kept = {o: theirs for o, theirs in self.named.items() if not (has_form and o in FORMS)}
        pairs = sorted({**kept, **more}.items(), key=lambda pair: pair[0] not in FORMS)
        flag = shlex.quote(",".join(f"{ours}={theirs}" for ours, theirs in pairs))
        key = ", ".join(f"{ours}: {_in_yaml(theirs)}" for ours, theirs in pairs)
        return f"on the command line: --columns {flag}\nin a space: columns: {{{key}}}"


def _among(header: Collection[str], names: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """For each field, the column with the first of its names that `header` has."""
    columns = {plain_name(column): column for column in reversed(list(header))}
    had = {ours: [n for n in map(plain_name, names[ours]) if n in columns] for ours in names}
    return {ours: columns[own[0]] for ours, own in had.items() if own}


def _likely(header: Collection[str], fields: Collection[str]) -> dict[str, str]:
    return _among(header, {ours: _LIKELY.get(ours, "").split() for ours in fields})


def _exchange(header: Collection[str]) -> list[list[str]]:
    """The columns that are named like a prompt, and those that are named like a reply."""
    return [
        [*_among(header, {n: [n] for n in names.split()}).values()] for names in _EXCHANGE.values()
    ]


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
    guess, kinds = _likely(free, fields), {column: len(set(free[column])) for column in free}
    left = [column for column in free if column not in guess.values()]
    if "text" in fields and "text" not in guess and left:
        guess["text"] = max(left, key=lambda column: sum(map(len, free[column])))
        left.remove(guess["text"])
    if "label" in fields and "label" not in guess and left:
        guess["label"] = min(left, key=lambda column: (kinds[column] < 2, kinds[column]))
    prompts, replies = _exchange([column for column in free if column != guess.get("label")])
    if "text" in fields and prompts and replies:
        guess |= {"history": prompts[0], "text": replies[0]}
    guess = dict.fromkeys(fields, "COLUMN") | guess
    if hold_dialogs(free.get(guess.get("text", ""), ())):
        guess["turns"] = guess.pop("text")
    return guess


def _in_yaml(name: str) -> str:
    is_word = re.fullmatch(r"(?!(true|false|null)$)[a-z_][\w -]*", name, re.IGNORECASE)
    return name if is_word else json.dumps(name, ensure_ascii=False)
