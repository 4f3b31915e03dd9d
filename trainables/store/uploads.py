"""Checkpoints and word vectors on their way from the driver to a cluster's workers.

They go through the store, so a worker needs neither the driver's folders nor access to the Hub.
"""

import shutil
from pathlib import Path

from trainables.models.checkpoint.files import CheckpointError, Part
from trainables.models.checkpoint.identity import files_of, identity_of, verified
from trainables.store.entries import MARKER, Store, StoreError


def send(store: Store, identity: str, source: Path, part: Part = "model") -> None:
    """Store a copy of a folder or an archive, unless it is no longer what `identity` names."""
    if store.result(key := _key(identity, part)) is not None:
        return
    try:
        with store.writing(key) as draft, verified(source, identity, part):
            for file in files_of(source, part):
                # The folder of a model that a sweep fine-tuned has a `result.json` of its own.
                name = f"{MARKER}.own" if file.name == MARKER else file.name
                shutil.copyfile(file, draft.folder / name)
    except CheckpointError as error:
        raise StoreError(str(error)) from error


def _key(identity: str, part: Part) -> str:
    """The key names the part too, since the parts of one Hub revision share their identity."""
    return f"uploads/{identity}" + ("" if part == "model" else f"-{part}")


def received(
    store: Store, identity: str, part: Part = "model", *, on_hub: bool = False
) -> Path | None:
    """The folder of an upload, or None if nothing was sent, as in a sweep on one machine.

    The identity of a model `on_hub` is a commit, which cannot be computed from its files.
    """
    key = _key(identity, part)
    if not (result := store.result(key)):
        return None
    folder, files = store.folder(key), sorted(result["files"])
    if not on_hub and identity_of(folder / name for name in files) != identity:
        raise StoreError(
            f"{store.uri}/{key} holds other files than those of its key. "
            "Delete it and run the sweep again."
        )
    return folder
