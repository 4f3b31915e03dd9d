"""The output folder: who may write to it, and opening a sweep that it holds."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sweeper.config.writing import write_whole
from sweeper.errors import BadInput
from sweeper.planning.job_results import JobResults
from sweeper.planning.plan import Plan
from sweeper.preflight.inputs import SweepInputs, names_in
from trainables.store import Store, StoreError

RESERVED = ("store", "spaces", "artifacts", "mlflow.db", "pins.json")
FAILURES = "failures.json"
LOG = "sweep.log"


class Busy(BadInput):
    pass


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """One writer at a time. The lock ends with its process, however that ends."""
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
    try:
        with exclusive(out):
            return False
    except Busy:
        return True


def open_store(inputs: SweepInputs, out: Path) -> Store:
    try:
        return Store(inputs.storage or str(out / "store")).open()
    except StoreError:
        raise
    except Exception as error:  # each kind of storage has its own
        raise BadInput(f"The store {inputs.storage or out} cannot be used: {error}") from error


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
        results = JobResults(open_store(inputs, out))
        if (file := out / name / FAILURES).exists():
            results.failures = json.loads(file.read_bytes())
        plans.append(Plan(inputs, results))
        plans[-1].advance()
    return plans


def stores_of(plans: Sequence[Plan]) -> list[Store]:
    return list({plan.results.store.uri: plan.results.store for plan in plans}.values())
