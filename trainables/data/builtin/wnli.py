"""WNLI: whether a sentence resolves a pronoun of its premise correctly."""

import zipfile
from pathlib import Path

from trainables.data.builtin.reading import parser, tidy, tidy_dialog
from trainables.data.records import Dataset, Download, Example, Splits

_ARCHIVE = Download(
    "wnli/WNLI.zip",
    "https://dl.fbaipublicfiles.com/glue/data/WNLI.zip",
    "sha256:ae0e8e4d16f4d46d4a0a566ec7ecceccfd3fbfaa4a7a4b4e02848c0f2561ac46",
)
_LABELS = {"0": "not entailment", "1": "entailment"}


@parser
def _pairs(path: Path, part: str) -> list[Example]:
    with zipfile.ZipFile(path) as archive:
        _header, *lines = archive.read(f"WNLI/{part}.tsv").decode().splitlines()
    # Not the csv module: quotation marks are part of the text.
    rows = (map(tidy, line.split("\t")) for line in lines if line.strip())
    # A premise comes with opposite hypotheses, so a validation split that shared premises with
    # train would reward the probe that learned least.
    return [
        Example(tidy_dialog([premise, hypothesis]), _LABELS[label], group=premise)
        for _index, premise, hypothesis, label in rows
    ]


def _read(folder: Path) -> Splits:
    path = folder / _ARCHIVE.path
    return {"train": _pairs(path, "train"), "test": _pairs(path, "dev")}


WNLI = Dataset(
    name="wnli",
    about="Whether a sentence resolves a pronoun of its premise correctly; 2 classes",
    licence="CC BY 4.0 (the Winograd schemas)",
    citation="Levesque et al. 2012, The Winograd Schema Challenge; Wang et al. 2019, GLUE",
    files=(_ARCHIVE,),
    read=_read,
    counts={"train": 635, "test": 71},
)
