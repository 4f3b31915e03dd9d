"""DailyDialog, in ParlAI's edition: a corpus, and the Topic task made from its test split."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from trainables.data.reading import damaged, parser, tidy
from trainables.data.records import Dataset, Download, Example, Split, Splits
from trainables.data.splits import train_and_test

_ARCHIVE = Download(
    "dailydialog/dailydialog.tar.gz",
    "https://dl.fbaipublicfiles.com/parlai/dailydialog/dailydialog.tar.gz",
    "sha256:c3adb09bd715b9fa5cd1ac41613b7de61eb5afbe477826a6146abefef573e6bb",
)
_MEMBERS: dict[Split, str] = {
    "train": "train.json",
    "validation": "valid.json",
    "test": "test.json",
}


def _dialog(line: bytes) -> Example:
    record = json.loads(line)
    topic = record["topic"].replace("educastion", "education").replace("_", " ")
    return Example(tuple(tidy(turn["text"]) for turn in record["dialogue"]), topic)


@parser
def _dialogs(path: Path, name: str) -> list[Example]:
    with tarfile.open(path) as archive:
        for member in archive:
            if PurePosixPath(member.name).name == name and (lines := archive.extractfile(member)):
                return [_dialog(line) for line in lines if line.strip()]  # JSON Lines after all
    raise damaged(path, f"it has no {name}")


def _read_corpus(folder: Path) -> Splits:
    path = folder / _ARCHIVE.path
    return {
        split: [Example(dialog.turns) for dialog in _dialogs(path, name) if len(dialog.turns) > 1]
        for split, name in _MEMBERS.items()
    }


def _read_topics(folder: Path) -> Splits:
    # The test split alone, since the models under study are trained on the others.
    return train_and_test(_dialogs(folder / _ARCHIVE.path, _MEMBERS["test"]))


DAILYDIALOG = Dataset(
    name="dailydialog",
    about="Everyday conversations, written for learners of English",
    licence="CC BY-NC-SA 4.0",
    citation="Li et al. 2017, DailyDialog",
    files=(_ARCHIVE,),
    read=_read_corpus,
    counts={"train": 11_118, "validation": 1000, "test": 1000},
)
TOPIC = replace(
    DAILYDIALOG,
    name="topic",
    about="The topic of a DailyDialog test dialog; 10 classes",
    read=_read_topics,
    counts={"train": 850, "test": 150},
)
