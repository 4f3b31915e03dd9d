"""What halving loses against the full grid, replayed on the stored curves of finished sweeps.

A paused run takes the steps that a full one takes, so the replay picks the winner that
`prune: halving` would. It trains only the replicates of a winner that differs.
"""

import tempfile
from pathlib import Path
from statistics import fmean

from sweeper.output.folder import saved_plans
from sweeper.planning.cell_plan import CellPlan
from sweeper.planning.job_results import JobResults, Process
from sweeper.planning.search import SearchPlan
from trainables import worker
from trainables.jobs import Job, Probe
from trainables.store import Result, Store
from trainables.training.learner import Learner


def _until_its_pause(job: Job, full: JobResults) -> Result:
    assert isinstance(job, Probe)
    whole = full[job.but(pause=None, resume=None)]
    if whole["diverged"] and len(whole["curve"]) < (job.pause or job.max_epochs):
        return whole
    curve = whole["curve"][: job.pause]
    return Learner(None, 0, job.max_epochs, job.patience, False, curve).result()  # type: ignore[arg-type]


def _replayed(cell: CellPlan) -> SearchPlan:
    assert cell.study
    with tempfile.TemporaryDirectory() as folder:
        results, template = JobResults(Store(folder)), cell.study.template
        assert isinstance(template, Probe)
        results.store.put(template.features.key, {})
        study = SearchPlan(cell.search.model_copy(update={"prune": "halving"}), template, results)
        process = Process(study.steps(), results)
        while jobs := process.wanted():
            for job in jobs:
                results.store.put(job.key, _until_its_pause(job, cell.results))
            results.ran(jobs, "")
    return study


def _epochs(study: SearchPlan) -> int:
    return sum(len(study.results[job]["curve"]) for jobs in study.jobs.values() for job in jobs)


def run(out: Path, spaces: list[str]) -> None:
    losses, savings = [], []
    cells = [cell for plan in saved_plans(out, spaces) for cell in plan.cells if cell.process.done]
    for cell in cells:
        if not cell.study or len(cell.study.jobs) == 1:
            continue
        halved, store = _replayed(cell), cell.results.store
        assert halved.winner
        full = [job for _, job in cell.replicates]
        theirs = [job.but(**halved.winner._asdict()) for job in full]
        for job in theirs:
            worker.run(worker.Bundle((job,), store.uri))
        scores = [
            fmean((store.result(j.key) or {})["test_accuracy"] for j in js) for js in (full, theirs)
        ]
        losses.append(scores[0] - scores[1])
        savings.append(_epochs(cell.study) / _epochs(halved))
        print(
            f"{' '.join(cell.at[:5]):<50} grid {scores[0]:.1f}  halving {scores[1]:.1f}  "
            f"{savings[-1]:.1f}x"
        )
    print(
        f"Over {len(losses)} cells halving loses {fmean(losses):.2f} points of test accuracy "
        f"(at most {max(losses):.2f}), and trains {fmean(savings):.1f} times fewer epochs."
    )
