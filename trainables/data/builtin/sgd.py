"""Schema-Guided Dialogue: the intent that is active at a user's turn."""

import json
from pathlib import Path

from trainables.data.builtin.reading import draws, listed_downloads, parser, tidy_dialog
from trainables.data.records import Dataset, Example, Splits

# The revision of March 2020, when the first paper was written. Later ones order a turn's frames
# differently, which changes the label somewhere in a quarter of the dialogs.
_FILES = listed_downloads(
    "sgd",
    "https://raw.githubusercontent.com/google-research-datasets/dstc8-schema-guided-dialogue/"
    "292c87e09f0e06f12a05c1d8eecd9b7cdd5d9c00",
)


@parser
def _examples(path: Path, part: str) -> list[Example]:
    examples = []
    for record in sorted(json.loads(path.read_bytes()), key=lambda d: d["dialogue_id"]):
        turns = record["turns"]
        by_user = [i for i, turn in enumerate(turns) if turn["speaker"] == "USER"]
        current = draws(f"{part} {record['dialogue_id']}").choice(by_user)  # ids restart per part
        intent = turns[current]["frames"][0]["state"]["active_intent"]
        dialog = tidy_dialog(turn["utterance"] for turn in turns[: current + 1])
        examples.append(Example(dialog, intent))
    return examples


def _part(folder: Path, part: str) -> list[Example]:
    paths = [folder / file.path for file in _FILES if file.path.startswith(f"sgd/{part}/")]
    return [example for path in paths for example in _examples(path, part)]


def _read(folder: Path) -> Splits:
    return {"train": _part(folder, "train"), "test": _part(folder, "dev")}


SGD = Dataset(
    name="sgd",
    about="The intent that is active at a user's turn, such as FindRestaurants",
    licence="CC BY-SA 4.0",
    citation="Rastogi et al. 2020, The Schema-Guided Dialogue Dataset",
    files=_FILES,
    read=_read,
    counts={"train": 16_142, "test": 2482},
)
