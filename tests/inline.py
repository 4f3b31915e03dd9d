"""Plans without an output folder's tables or MLflow, and running them in an order of choice."""

import math
from pathlib import Path

from sweeper.inputs import check
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.results import record
from sweeper.results.folder import open_store
from sweeper.results.recording import record_of
from sweeper.run import inline
from sweeper.run.dispatch import Work
from sweeper.run.resources import Machine, Placement
from sweeper.space import space_file
from sweeper.space.schema import Resources
from trainables.training.device import has_bf16


class Failed(Exception):
    """A job has failed. Its traceback is in the captured log."""


def plan_of(space, out, overrides=(), limit=None, data=None):
    """`space` is a file or the name of a built-in space."""
    file = space_file.find(str(space), Path.cwd())
    inputs = SweepInputs(name=file.stem, space=space_file.load(file, overrides), limit=limit)
    store = open_store(inputs, out)
    folder = check.DataFolder(data or out / "no-data", None)
    return Plan(check.resolve(inputs, folder, store, Pins(out), has_bf16), JobResults(store))


def finish(plan, pick=lambda jobs: jobs):
    """`pick` chooses which of the jobs that can run are run next."""
    work = Work(lambda: [(job, 1) for job, _ in pick(list(plan.wanted()))], plan.results)
    inline.run(work, Placement(Resources(), 1, [Machine(1, 0, math.inf)]))
    if plan.results.failures:
        raise Failed(*plan.results.failures.values())
    return plan


def collect(plan):
    return record.filled(record_of(plan), plan.results)


def save(plan, out):
    record.save(record_of(plan), out / plan.inputs.name)
    return plan
