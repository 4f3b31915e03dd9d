"""The output folder: who may write to it, and opening the sweeps that it holds."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sweeper.errors import BadInput
from sweeper.inputs.pinned import SweepInputs
from sweeper.plan.job_results import JobResults
from sweeper.results import migration, record
from sweeper.results.outcome import Outcome
from trainables.passwords import hidden
from trainables.permissions import allowed_by, allowed_in
from trainables.store.entries import Store, StoreError

RESERVED = ("store", "spaces", "artifacts", "mlflow.db", "pins.json")
LOG = "sweep.log"
DRAWN = ".reported"  # a digest of what the report was last drawn from
NO_TEXT = ".no-text"


class Busy(BadInput):
    pass


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """Lock the output folder for one writer. The lock ends with its process, however that ends."""
    lock = FileLock(out / ".lock", timeout=0.5)  # `status` takes it for an instant
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise Busy(
            f"Another sweep is using {out}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise BadInput(f"--out {out} cannot be written: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def is_busy(out: Path) -> bool:
    """Whether a sweep holds the folder's lock. Nothing is written, so it may be read-only."""
    try:
        with (out / ".lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@dataclass(frozen=True)
class Recorded:
    """A sweep as its record has it, with the store that holds its entries."""

    folder: Path
    record: Outcome
    results: JobResults

    @cached_property
    def outcome(self) -> Outcome:
        return record.filled(self.record, self.results)


def opened(out: Path, names: Sequence[str] = ()) -> list[Recorded]:
    """The named sweeps, or all. It needs no network, data or models, and writes nothing."""
    known = names_in(out)
    if not known:
        raise BadInput(f"No sweep has been run in {out}. Is it the right --out?")
    found = []
    for name in [name if name in known else Path(name).stem for name in names] or known:
        if name not in known:
            raise BadInput(f"No sweep `{name}` is in {out}. Sweeps there: {', '.join(known)}.")
        saved = record.fields_in(folder := out / name)
        store = _store_of(saved, folder)
        is_old = saved["format"] < record.FORMAT
        own = migration.opened(saved, folder, store) if is_old else record.parsed(saved, folder)
        found.append(Recorded(folder, own, JobResults(store)))
    return found


def names_in(out: Path) -> list[str]:
    """A `sweep.json` may be the user's own. Ours has the log beside it, or else names a space."""
    files = out.glob(f"*/{record.FILE}")
    return sorted(f.parent.name for f in files if (f.parent / LOG).exists() or saved_in(f.parent))


def saved_in(folder: Path) -> dict[str, Any] | None:
    """The fields of a folder's record. None if it has none, or a damaged one."""
    with suppress(record.Damaged, OSError):
        return record.fields_in(folder)
    return None


def open_store(inputs: SweepInputs, out: Path) -> Store:
    """The store of a sweep that is about to run. The folder's older sweeps in it are migrated."""
    with _reaching(uri := inputs.storage or str(out / "store")):
        store = Store(uri).open()
    for folder in map(out.joinpath, names_in(out)):
        if (saved := saved_in(folder)) and saved["format"] < record.FORMAT:
            is_here = hidden(saved.get("storage") or "") == hidden(inputs.storage or "")
            has_moved_here = folder.name == inputs.name and saved.get("store_id")
            if (is_here or has_moved_here) and saved.get("store_id") == store.identity():
                with suppress(record.Damaged):
                    migration.migrate(saved, folder, store, inputs)
    store.allowed = allowed_by(inputs.files, Path(store.root) if store.is_local else out)
    return store


def _store_of(saved: dict[str, Any], folder: Path) -> Store:
    uri = saved.get("storage") or str(folder.parent / "store")
    if "***" in uri:
        if hidden(given := os.environ.get("SWEEPER_STORAGE", "")) != uri:
            raise BadInput(
                f"The store of `{folder.name}` is {uri}, whose password is saved nowhere. "
                "Set SWEEPER_STORAGE to the whole URI."
            )
        uri = given
    with _reaching(uri):
        store = Store(uri)
        if not store.format() or store.identity() != saved.get("store_id"):
            raise StoreError(
                f"The store of `{folder.name}` is not at {store.uri}. Mount it or move it back; "
                "if it is lost, run the sweep again."
            )
    store.allowed = allowed_in(folder)
    return store


@contextmanager
def _reaching(uri: str) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except Exception as error:  # each kind of storage has its own errors
        raise BadInput(f"The store {uri} cannot be used: {error}") from error


def choose_text(folder: Path, text: bool | None) -> None:
    """Record whether the report quotes examples, so that a later run or `ui` keeps the choice."""
    if text:
        (folder / NO_TEXT).unlink(missing_ok=True)
    elif text is not None:
        (folder / NO_TEXT).touch()


def quotes_text(folder: Path) -> bool:
    return not (folder / NO_TEXT).exists()


def stores_of(sweeps: Sequence[Recorded]) -> list[Store]:
    return list({each.results.store.uri: each.results.store for each in sweeps}.values())
