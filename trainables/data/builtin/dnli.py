"""Dialogue NLI: whether a second turn follows from the first."""

import json
from pathlib import Path

from trainables.data.builtin.reading import parser, tidy_dialog
from trainables.data.records import Dataset, Dialog, Download, Example, Split, Splits

_URL = (
    "https://raw.githubusercontent.com/jasonwu0731/GettingToKnowYou/"
    "85108fbc300d1171964299ec08d2ea0209ac0669/data/dialogue_nli"
)


def _file(part: str, blob: str) -> Download:
    name = f"dialogue_nli_{part}.jsonl"
    return Download(f"dnli/{name}", f"{_URL}/{name}", f"git:{blob}")


_FILES: dict[Split, Download] = {
    "train": _file("train", "a9afa60b08c16fc4f3034d36f1eae776b0208204"),
    "validation": _file("dev", "0db67903bf079f739e22eccf1c1e80baa33055ae"),
    "test": _file("test", "d36e15bcc39e61e4fd49052d3c700879fda065f7"),
}
_LABELS = {"positive": "entailment", "neutral": "neutral", "negative": "contradiction"}
# Both sentences are about one speaker. As a dialog, the second is said by the other.
_SECOND_PERSON = {
    "i": "you",
    "me": "you",
    "my": "your",
    "mine": "yours",
    "am": "are",
    "was": "were",
}


def _dialog(pair: dict[str, str]) -> Dialog:
    addressed = " ".join(_SECOND_PERSON.get(word, word) for word in pair["sentence2"].split())
    return tidy_dialog([pair["sentence1"], addressed])


@parser
def _pairs(path: Path) -> list[Example]:
    text = path.read_text(encoding="utf-8").strip()
    # Despite the suffix the authors' file is one array; some copies are true JSON Lines.
    is_array = text.startswith("[")
    pairs = json.loads(text) if is_array else map(json.loads, filter(None, text.split("\n")))
    return [Example(_dialog(pair), _LABELS[pair["label"]]) for pair in pairs]


def _read(folder: Path) -> Splits:
    return {split: _pairs(folder / file.path) for split, file in _FILES.items()}


DNLI = Dataset(
    name="dnli",
    about="Whether a turn follows from the one before, contradicts it or neither; 3 classes",
    licence="MIT according to a third party; not confirmed by the authors",
    citation="Welleck et al. 2019, Dialogue Natural Language Inference",
    files=tuple(_FILES.values()),
    read=_read,
    counts={"train": 310_110, "validation": 16_500, "test": 16_500},
)
