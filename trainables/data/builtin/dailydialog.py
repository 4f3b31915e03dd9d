"""DailyDialog, in ParlAI's edition: a corpus, the act and the emotion of each turn, and topics."""

import json
import tarfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from trainables.data.builtin.reading import damaged, parser, tidy_dialog
from trainables.data.records import Dataset, Dialog, Download, Example, Split, Splits, turns_of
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


def _whole(record: Any) -> list[Example]:
    topic = record["topic"].replace("educastion", "education").replace("_", " ")
    return [Example(_dialog(record), topic)]


def _each_turn(annotation: str, record: Any) -> list[Example]:
    dialog = _dialog(record)
    group = "\n".join(turns_of(dialog))  # so the copies of a dialog are one group
    return [
        Example(dialog[: i + 1], turn[annotation].replace("_", " "), group)
        for i, turn in enumerate(record["dialogue"])
    ]


def _dialog(record: Any) -> Dialog:
    return tidy_dialog(turn["text"] for turn in record["dialogue"])


@parser
def _examples(
    path: Path, name: str, of_dialog: Callable[[Any], list[Example]] = _whole
) -> list[Example]:
    with tarfile.open(path) as archive:
        for member in archive:
            if PurePosixPath(member.name).name == name and (lines := archive.extractfile(member)):
                records = (json.loads(line) for line in lines if line.strip())  # JSON Lines
                return [example for record in records for example in of_dialog(record)]
    raise damaged(path, f"it has no {name}")


def _read_corpus(folder: Path) -> Splits:
    path = folder / _ARCHIVE.path
    return {
        split: [Example(whole.dialog) for whole in _examples(path, name) if len(whole.dialog) > 1]
        for split, name in _MEMBERS.items()
    }


def _topics(folder: Path) -> list[Example]:
    # The test split alone, since the models under study are trained on the others.
    return _examples(folder / _ARCHIVE.path, _MEMBERS["test"])


def _read_turns(annotation: str, folder: Path) -> Splits:
    path, labelled = folder / _ARCHIVE.path, partial(_each_turn, annotation)
    return {split: _examples(path, name, labelled) for split, name in _MEMBERS.items()}


DAILYDIALOG = Dataset(
    name="dailydialog",
    about="Everyday conversations, written for learners of English",
    licence="CC BY-NC-SA 4.0",
    citation="Li et al. 2017, DailyDialog",
    files=(_ARCHIVE,),
    read=_read_corpus,
    counts={"train": 11_118, "validation": 1000, "test": 1000},
)
ACT = replace(
    DAILYDIALOG,
    name="dailydialog-act",
    about="The dialog act of every DailyDialog turn; 4 classes",
    read=partial(_read_turns, "act"),
    counts={"train": 87_170, "validation": 8069, "test": 7740},
)
EMOTION = replace(
    ACT,
    name="dailydialog-emotion",
    about="The emotion of every DailyDialog turn; 7 classes, of which `no emotion` is 83%",
    read=partial(_read_turns, "emotion"),
)
TOPIC = replace(
    DAILYDIALOG,
    name="topic",
    about="The topic of a DailyDialog test dialog; 10 classes",
    read=lambda folder: train_and_test(_topics(folder)),
    unsplit=_topics,
    counts={"train": 850, "test": 150},
)
