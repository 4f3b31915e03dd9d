"""The output folder: who may write to it, and opening a sweep that it holds."""

import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from sweeper.errors import BadInput
from sweeper.inputs.pinned import SweepInputs, names_in
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.writing import write_whole
from trainables.passwords import hidden
from trainables.permissions import allowed_by
from trainables.store.entries import Store, StoreError

RESERVED = ("store", "spaces", "artifacts", "mlflow.db", "pins.json")
FAILURES = "failures.json"
LOG = "sweep.log"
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


def open_store(inputs: SweepInputs, out: Path, *, create: bool = True) -> Store:
    uri = _with_password(inputs) or str(out / "store")
    try:
        store = Store(uri)
        if not create and (not store.result("format") or store.identity() != inputs.store_id):
            raise StoreError(
                f"The store of `{inputs.name}` is not at {store.uri}. Mount it or move it back; "
                "if it is lost, run the sweep again."
            )
        store.open()
        store.allowed = allowed_by(inputs.files, Path(store.root) if store.is_local else out)
        return store
    except StoreError:
        raise
    except Exception as error:  # each kind of storage has its own errors
        raise BadInput(f"The store {inputs.storage or out} cannot be used: {error}") from error


def _with_password(inputs: SweepInputs) -> str | None:
    """The store's URI. Its password is not saved, so a saved sweep needs it again."""
    if not inputs.storage or "***" not in inputs.storage:
        return inputs.storage
    if hidden(given := os.environ.get("SWEEPER_STORAGE", "")) != inputs.storage:
        raise BadInput(
            f"The store of `{inputs.name}` is {inputs.storage}, whose password is saved nowhere. "
            "Set SWEEPER_STORAGE to the whole URI."
        )
    return given


def choose_text(folder: Path, text: bool | None) -> None:
    """Record whether the report quotes examples, so that a later run or `ui` keeps the choice."""
    if text:
        (folder / NO_TEXT).unlink(missing_ok=True)
    elif text is not None:
        (folder / NO_TEXT).touch()


def quotes_text(folder: Path) -> bool:
    return not (folder / NO_TEXT).exists()


def save_failures(plan: Plan, out: Path) -> None:
    write_whole(out / plan.inputs.name / FAILURES, json.dumps(plan.results.failures, indent=1))


def saved_plans(out: Path, spaces: Sequence[str] = ()) -> list[Plan]:
    """The named sweeps, or all, as they were last run. Needs no network, data or models."""
    known = names_in(out)
    if not known:
        raise BadInput(f"No sweep has been run in {out}. Is it the right --out?")
    plans = []
    for name in [space if space in known else Path(space).stem for space in spaces] or known:
        inputs = SweepInputs.load(out, name)
        results = JobResults(open_store(inputs, out, create=False))
        results.failures = _failures(out / name / FAILURES)
        plans.append(Plan(inputs, results))
        plans[-1].advance()
    return plans


def _failures(file: Path) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, str]).validate_json(file.read_bytes())
    except FileNotFoundError:
        return {}
    except ValidationError as error:
        raise BadInput(
            f"{file} is damaged. It only says why jobs failed: delete it, or run the sweep again."
        ) from error


def stores_of(plans: Sequence[Plan]) -> list[Store]:
    return list({plan.results.store.uri: plan.results.store for plan in plans}.values())
