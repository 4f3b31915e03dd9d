"""SNIPS: the intent of a query to a voice assistant."""

import json
from pathlib import Path

from trainables.data.builtin.reading import listed_downloads, parser, tidy_dialog
from trainables.data.records import Dataset, Example, Splits

_FILES = listed_downloads(
    "snips",
    "https://raw.githubusercontent.com/sonos/nlu-benchmark/"
    "b86ac7f1577868c42158d0dec77db50956046696/2017-06-custom-intent-engines",
)


@parser
def _queries(path: Path) -> list[Example]:
    # One emoji is stored as two surrogates, which UTF-8 forbids. A trip through UTF-16 joins them.
    text = path.read_bytes().decode("utf-8", "surrogatepass")
    text = text.encode("utf-16", "surrogatepass").decode("utf-16")
    intent = path.parent.name
    return [
        Example(tidy_dialog(["".join(piece["text"] for piece in query["data"])]), intent)
        for query in json.loads(text)[intent]
    ]


def _part(folder: Path, part: str) -> list[Example]:
    paths = [folder / file.path for file in _FILES if f"/{part}_" in file.path]
    return [example for path in paths for example in _queries(path)]


def _read(folder: Path) -> Splits:
    return {"train": _part(folder, "train"), "test": _part(folder, "validate")}


SNIPS = Dataset(
    name="snips",
    about="The intent of a query to a voice assistant; 7 classes",
    licence="CC0 1.0, citation requested",
    citation="Coucke et al. 2018, Snips Voice Platform",
    files=_FILES,
    read=_read,
    counts={"train": 13_784, "test": 700},
)
