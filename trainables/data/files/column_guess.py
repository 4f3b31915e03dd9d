"""What a file's own columns probably hold, for messages that say how to name them."""

import json
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from trainables.data.files.columns import plain_name

SAMPLE_ROWS = 200

# The likeliest name comes first.
_SYNONYMS = {
    field: names.split()
    for field, names in {
        "text": "text turns messages conversations conversation utterance sentence message query "
        "question dialog dialogue utterances content prompt input",
        "label": "label labels label_text category class intent emotion sentiment act dialog_act "
        "dialogue_act topic tag target",
        "dialog_id": "dialog_id dialogue_id conversation_id conv_id chat_id session_id thread_id "
        "convo_id dialog_idx dialogue_idx conversation_idx conv_idx",
        "speaker": "speaker speaker_id speaker_idx role author sender from",
        "turn_id": "turn_id turn_idx turn_index turn_number turn utterance_id utterance_idx "
        "utterance_index utt_id timestamp",
    }.items()
}


def synonyms(header: Sequence[str], fields: Collection[str]) -> dict[str, str]:
    """For each of our `fields`, the column with a usual name for it, if there is one."""
    columns = {plain_name(column).replace("_", ""): column for column in header}  # as in `ConvID`
    found = {}
    for field in fields:
        usual = (name.replace("_", "") for name in _SYNONYMS[field])
        if column := next((columns[name] for name in usual if name in columns), None):
            found[field] = column
    return found


def how_to_name(columns: Mapping[str, str]) -> str:
    """Two lines that set these columns: one for the command line, and one for a space."""
    flag = shlex.quote(",".join(f"{ours}={theirs}" for ours, theirs in columns.items()))
    key = ", ".join(f"{ours}: {_in_yaml(theirs)}" for ours, theirs in columns.items())
    return f"on the command line: --columns {flag}\nin a space: columns: {{{key}}}"


def missing_column(
    sample: Mapping[str, Sequence[Any]],
    names: Mapping[str, str],
    needs: Collection[Collection[str]],
) -> str | None:
    """The problem, if a file has no column for some group in `needs`.

    `sample` has the first values of each of its columns, and `names` maps our fields to columns.
    """
    header = {plain_name(column): column for column in sample}
    found = {ours: header[plain_name(t)] for ours, t in names.items() if plain_name(t) in header}
    lacking = [group for group in needs if found.keys().isdisjoint(group)]
    if not lacking:
        return None
    wanted = " or ".join(repr(names[field]) for field in lacking[0] if field in names)
    shown = ", ".join(repr(column[:30]) for column in list(sample)[:20])
    fields = [next(iter(group)) for group in lacking]
    free = {
        column: [str(value) for value in values if value not in (None, "")]
        for column, values in sample.items()
        if column and column not in found.values()
    }
    guess = _guess(free, fields) | synonyms(list(free), {"dialog_id"} - found.keys())
    if guess.get("label") in free.get(guess.get("label", ""), ()):  # a class, so no column's name
        return f"no column {wanted} among {shown}, which looks like an example. Add a header."
    columns = {ours: theirs for ours, theirs in found.items() if names[ours] != ours} | guess
    ordered = dict(sorted(columns.items(), key=lambda pair: pair[0] not in ("text", "turns")))
    return (
        f"no column {wanted} among {shown}. Add a header that names it, or name your columns, "
        f"for example:\n{how_to_name(ordered)}"
    )


def _guess(free: Mapping[str, Sequence[str]], fields: Collection[str]) -> dict[str, str]:
    """Guess a column for each field, by its name if possible.

    Otherwise the text is the column with the longest values, and the label the one with the fewest
    distinct values.
    """
    guess = synonyms(list(free), fields)
    taken = {*guess.values(), *synonyms(list(free), ("dialog_id", "speaker", "turn_id")).values()}
    left = [column for column in free if column not in taken]
    if "text" in fields and "text" not in guess and left:
        guess["text"] = max(left, key=lambda column: sum(map(len, free[column])))
        left.remove(guess["text"])
    if "label" in fields and "label" not in guess and left:
        kinds = {column: len(set(free[column])) for column in left}
        guess["label"] = min(left, key=lambda column: (kinds[column] < 2, kinds[column]))
    guess = {field: guess.get(field, "COLUMN") for field in fields}
    values = free.get(guess.get("text", ""))
    if values and all(value.startswith("[") and value.endswith("]") for value in values):
        guess["turns"] = guess.pop("text")
    return guess


def _in_yaml(name: str) -> str:
    is_word = re.fullmatch(r"(?!(true|false|null)$)[a-z_][\w -]*", name, re.IGNORECASE)
    return name if is_word else json.dumps(name, ensure_ascii=False)
