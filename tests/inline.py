"""Plans without an output folder's tables or MLflow, and running them in an order of choice."""

from pathlib import Path

from sweeper.inputs import check
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.run.bundles import bundled
from sweeper.space import space_file
from trainables import worker
from trainables.store.entries import Store
from trainables.training.device import has_bf16


def plan_of(space, out, overrides=(), limit=None, data=None):
    """`space` is a file or the name of a built-in space."""
    file = space_file.find(str(space), Path.cwd())
    inputs = SweepInputs(name=file.stem, space=space_file.load(file, overrides), limit=limit)
    store = Store(str(out / "store")).open()
    folder = check.DataFolder(data or out / "no-data", None)
    return Plan(check.resolve(inputs, folder, store, Pins(out), has_bf16), JobResults(store))


def finish(plan, order=lambda bundles: bundles):
    while bundles := bundled((job, 1) for job, _ in plan.wanted()):
        for jobs in order(bundles):
            worker.run(worker.Bundle(tuple(jobs), plan.results.store.uri))
            plan.results.ran(jobs, "")
    return plan
