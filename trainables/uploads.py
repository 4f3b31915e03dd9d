"""Checkpoints and word vectors on their way from the driver to a cluster's workers.

They go through the store, so a worker needs neither the driver's folders nor access to the Hub.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from trainables.store import Store

STAGE = "uploads"


def send(store: Store, identity: str, files: Iterable[Path]) -> None:
    if store.result(f"{STAGE}/{identity}") is None:
        with store.writing(f"{STAGE}/{identity}") as draft:
            for file in files:
                shutil.copyfile(file, draft.folder / file.name)


def received(store: Store, identity: str) -> Path | None:
    """None where nothing was sent, as in a sweep on one machine."""
    key = f"{STAGE}/{identity}"
    return store.folder(key) if store.result(key) else None
