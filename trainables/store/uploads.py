"""Checkpoints and word vectors on their way from the driver to a cluster's workers.

They go through the store, so a worker needs neither the driver's folders nor access to the Hub.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from trainables.models.checkpoint.checkpoint_files import CheckpointError, Part
from trainables.models.checkpoint.identity import check_cached, identity_of, is_snapshot
from trainables.store.entries import MARKER, Store, StoreError

STAGE = "uploads"


def send(store: Store, identity: str, files: Iterable[Path], part: Part = "model") -> None:
    """Store a copy of the files, unless they are no longer those that `identity` names."""
    if store.result(key := _key(identity, part)) is not None:
        return
    files = list(files)
    changed = StoreError(
        f"The files of a model have changed since the check ({', '.join(map(str, files))}), so "
        "they were not sent. When nothing writes to them any more, run the sweep again."
    )
    try:
        with store.writing(key) as draft:
            copies = [shutil.copyfile(file, draft.folder / _stored_name(file)) for file in files]
            if is_snapshot(files[0].parent, identity):
                check_cached(files)
            elif identity_of(copies) != identity:
                raise changed
    except FileNotFoundError as error:
        raise changed from error
    except CheckpointError as error:
        raise StoreError(str(error)) from error


def _key(identity: str, part: Part) -> str:
    """The key names the part too, since the parts of one Hub revision share their identity."""
    return f"{STAGE}/{identity}" + ("" if part == "model" else f"-{part}")


def _stored_name(file: Path) -> str:
    """Rename a `result.json`, which the folder of a model that a sweep fine-tuned contains."""
    return f"{MARKER}.own" if file.name == MARKER else file.name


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
