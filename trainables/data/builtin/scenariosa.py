"""ScenarioSA: the sentiment of a turn in a conversation."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from trainables.data.builtin.reading import damaged, draws, parser, tidy, tidy_dialog
from trainables.data.records import DataError, Dataset, Download, Example, Splits
from trainables.data.splits import train_and_test

_ARCHIVE = Download(
    "scenariosa/ScenarioSA.rar",
    "https://raw.githubusercontent.com/anonymityanonymity/ScenarioSA/"
    "035225054d938ebf5cc7a4cbd66161a178262269/ScenarioSA.rar",
    "sha256:73016de8fc3411fec8dac4e0d584be4843ff8a89b3537ed69f960b921d094f81",
)
_FOLDER = "InteractiveSentimentDataset"  # the other folders repeat it, by scenario
_LABELS = {"-1": "negative", "0": "neutral", "1": "positive"}
_TURN = re.compile(r"[AB] ?: ?(?P<text>.+?)(?: (?P<label>-1|0|1))?")


def _members(path: Path) -> dict[str, bytes]:
    try:
        import libarchive
    except (ImportError, OSError, AttributeError, TypeError) as error:  # as ctypes fails, by system
        raise DataError(
            f"{path} is a RAR archive, and reading it needs the system's libarchive. Install it: "
            "`apt install libarchive-dev` or `brew install libarchive`."
        ) from error

    try:
        with path.open("rb") as file, libarchive.stream_reader(file) as archive:
            return {
                name.name: b"".join(entry.get_blocks())
                for entry in archive
                if (name := PurePosixPath(entry.pathname)).match(f"{_FOLDER}/*.txt")
            }
    except libarchive.ArchiveError as error:
        raise damaged(path, str(error.msg)) from error


def _labelled_turns(name: str, content: bytes) -> list[Example]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:  # two files hold a full-width "!" in the authors' code page
        text = content.decode("gbk")
    # The last line, the speakers' final sentiments, does not match. One turn has no label: it
    # serves as history only.
    turns = [turn for line in text.splitlines() if (turn := _TURN.fullmatch(tidy(line)))]
    dialog = tidy_dialog(turn["text"] for turn in turns)
    return [
        Example(dialog[: i + 1], _LABELS[turn["label"]], group=name)
        for i, turn in enumerate(turns)
        if turn["label"]
    ]


@parser
def _conversations(path: Path) -> list[list[Example]]:
    members = sorted(_members(path).items())
    return [turns for name, content in members if (turns := _labelled_turns(name, content))]


def _one_turn(turns: list[Example]) -> Example:
    """A random turn. Most are neutral, so Saleh et al. draw once more after a neutral one."""
    stream = draws(turns[0].group)
    first = stream.choice(turns)
    return stream.choice(turns) if first.label == "neutral" else first


def _read_one_turn_each(folder: Path) -> Splits:
    return train_and_test([_one_turn(turns) for turns in _conversations(folder / _ARCHIVE.path)])


def _read_every_turn(folder: Path) -> Splits:
    conversations = _conversations(folder / _ARCHIVE.path)
    return train_and_test([turn for turns in conversations for turn in turns])


SCENARIOSA = Dataset(
    name="scenariosa",
    about="The sentiment of one turn of each conversation; 3 classes",
    licence="None stated",
    citation="Zhang et al. 2019, ScenarioSA",
    files=(_ARCHIVE,),
    read=_read_one_turn_each,
    counts={"train": 1881, "test": 333},
)
SCENARIOSA_TURNS = replace(
    SCENARIOSA,
    name="scenariosa-turns",
    about="The sentiment of every turn of each conversation; 3 classes",
    read=_read_every_turn,
    counts={"train": 20_456, "test": 3609},
)
