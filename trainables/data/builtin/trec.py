"""TREC: the kind of answer that a question asks for."""

from pathlib import Path

from trainables.data.builtin.reading import parser, tidy_dialog
from trainables.data.records import Dataset, Download, Example, Splits

_URL = (
    "https://raw.githubusercontent.com/brmson/question-classification/"
    "567a0e62a2ec8683f5b3d4b174284330e2f207fb/data"
)
_TRAIN = Download(
    "trec/train_5500.label",
    f"{_URL}/train_5500.label",
    "sha256:9e4c8bdcaffb96ed61041bd64b564183d52793a8e91d84fc3a8646885f466ec3",
)
_TEST = Download(
    "trec/TREC_10.label",
    f"{_URL}/TREC_10.label",
    "sha256:033f22c028c2bbba9ca682f68ffe204dc1aa6e1cf35dd6207f2d4ca67f0d0e8e",
)
_LABELS = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "human",
    "LOC": "location",
    "NUM": "number",
}


@parser
def _questions(path: Path) -> list[Example]:
    examples = []
    with path.open(encoding="latin-1") as lines:  # one byte of train is not UTF-8
        for line in filter(str.strip, lines):
            label, question = line.split(maxsplit=1)
            coarse, _fine = label.split(":")
            examples.append(Example(tidy_dialog([question]), _LABELS[coarse]))
    return examples


def _read(folder: Path) -> Splits:
    return {"train": _questions(folder / _TRAIN.path), "test": _questions(folder / _TEST.path)}


TREC = Dataset(
    name="trec",
    about="The kind of answer that a question asks for; 6 classes",
    licence="None stated",
    citation="Li and Roth 2002, Learning Question Classifiers",
    files=(_TRAIN, _TEST),
    read=_read,
    counts={"train": 5452, "test": 500},
)
