"""Reusing a split that another job has already encoded.

An encoding's key covers its whole task, so the same texts get another key under other labels or
beside other splits. An index in the store therefore maps the texts of one split to an entry that
holds their features.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from trainables.data.records import SPLITS, Split
from trainables.jobs import MOMENTS, Data, Encode, digest
from trainables.store import examples
from trainables.store.entries import Result, Store

INDEX = "encoded"


def texts_of(task: Data, store: Store) -> dict[Split, str]:
    """A hash of what a model reads in each split."""
    hashes = {split: hashlib.sha256() for split in SPLITS}
    for split, content in hashes.items():
        for dialog in examples.dialogs(store, getattr(task, split)):
            content.update(json.dumps(dialog).encode())
    return {split: content.hexdigest() for split, content in hashes.items()}


def index_key(job: Encode, split: Split, texts: Mapping[Split, str], has_history: bool) -> str:
    settings = job.but(task=Data(train="", validation="", test="")).key
    moments = texts["train"] if job.standardized else None
    return f"{INDEX}/{digest([settings, split, texts[split], has_history, moments])}"


def find(key: str, store: Store) -> Result | None:
    found = store.result(key)
    return found if found and store.result(found["entry"]) is not None else None


def copy(key: str, split: Split, folder: Path, store: Store) -> Result | None:
    """Put the split's files into `folder`, if they are stored. Returns their index entry."""
    if not (found := find(key, store)):
        return None
    names = (f"{split}.npy", f"{split}-spans.npy", *[MOMENTS] * (split == "train"))
    for file in store.folder(found["entry"]).iterdir():
        if file.name in names:
            shutil.copyfile(file, folder / file.name)
    return found
