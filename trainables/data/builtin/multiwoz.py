"""MultiWOZ 2.1: the dialog act of a user's turn."""

import json
import zipfile
from pathlib import Path
from typing import Any

from trainables.data.builtin.reading import damaged, draws, parser, tidy_dialog
from trainables.data.records import SPLITS, Dataset, Download, Example, Split, Splits

_ARCHIVE = Download(
    "multiwoz/MultiWOZ_2.1.zip",
    "https://raw.githubusercontent.com/budzianowski/multiwoz/"
    "fe0c8e65cfcd8462bd33c86e35f21addc84ca82b/data/MultiWOZ_2.1.zip",
    "git:c30d869f77e86fe2bf19245120e771f28cb32bfa",
)
_LISTS: dict[Split, str] = {"validation": "valListFile.txt", "test": "testListFile.txt"}


def _example(dialog_id: str, log: list[dict[str, Any]]) -> Example | None:
    # The user speaks the even turns. A few dialogs have no `dialog_act` at all.
    candidates = [i for i in range(0, len(log), 2) if len(log[i].get("dialog_act", ())) == 1]
    if not candidates:
        return None
    current = draws(dialog_id).choice(candidates)
    (act,) = log[current]["dialog_act"]
    return Example(tidy_dialog(turn["text"] for turn in log[: current + 1]), act)


def _without_states(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop belief states while parsing: they are most of the file, and gigabytes as objects."""
    entry.pop("metadata", None)
    return entry


@parser
def _splits(path: Path) -> Splits:
    with zipfile.ZipFile(path) as archive:
        listed = {
            dialog_id: split
            for split, name in _LISTS.items()
            for dialog_id in archive.read(f"MultiWOZ_2.1/{name}").decode().split()
        }
        dialogs = json.loads(archive.read("MultiWOZ_2.1/data.json"), object_hook=_without_states)
    splits: Splits = {split: [] for split in SPLITS}
    for dialog_id in sorted(dialogs):
        if example := _example(dialog_id, dialogs[dialog_id]["log"]):
            splits[listed.get(dialog_id, "train")].append(example)
    if not all(splits.values()):
        raise damaged(path, "a split has no user turn with a dialog act")
    return splits


MULTIWOZ = Dataset(
    name="multiwoz",
    about="The dialog act of a user's turn, such as Hotel-Inform",
    licence="MIT (repository), CC BY 4.0 (Cambridge deposit)",
    citation=(
        "Budzianowski et al. 2018, MultiWOZ; Eric et al. 2020, MultiWOZ 2.1; "
        "user acts by Lee et al. 2019, ConvLab"
    ),
    files=(_ARCHIVE,),
    read=lambda folder: _splits(folder / _ARCHIVE.path),
    # These count dialogs, and one gives no example if no user turn has exactly one act. That is
    # rare (none of 1,999 that we checked, and five known to lack acts), so 5% is ample.
    counts={"train": 8438, "validation": 1000, "test": 1000},
    slack=0.05,
)
