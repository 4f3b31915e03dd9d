"""What a pruned search loses against the full grid, on the cells of finished sweeps.

It runs the pruned search in the same store, so only what the grid lacks is trained: the runs on a
sample, the paused runs of halving, and the replicates of a winner that differs.
"""

from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from sweeper.api.arrays import finish
from sweeper.plan.cell_plan import CellPlan
from sweeper.plan.job_results import JobResults
from sweeper.plan.pruning import sample_of
from sweeper.plan.search import SearchPlan
from sweeper.results.folder import saved_plans
from trainables.jobs import Probe


class Side(NamedTuple):
    scores: list[float]  # the test accuracy of each replicate
    epochs: float  # of the search, in passes over all the training data


def side(cell: CellPlan, prune: str) -> Side:
    assert cell.study
    results, examples = JobResults(cell.results.store), cell.task.counts["train"]
    search = cell.search.model_copy(update={"prune": prune})
    study = SearchPlan(search, cell.study.template, results, sample_of(search, examples))
    process = finish(study.steps(), results)
    assert study.winner
    replicates = [job.but(**study.winner._asdict()) for _, job in cell.replicates]
    finish(iter([replicates]), results)
    # A job that carries on from a pause has the earlier epochs in its curve too.
    runs = {
        job.but(pause=None).key: job for job in process.asked.values() if isinstance(job, Probe)
    }
    epochs = sum(len(results[job]["curve"]) * (job.sample or examples) for job in runs.values())
    return Side([results[job]["test_accuracy"] for job in replicates], epochs / examples)


def run(out: Path, spaces: list[str], prune: str) -> None:
    losses, savings = [], []
    cells = [cell for plan in saved_plans(out, spaces) for cell in plan.cells if cell.process.done]
    for cell in (cell for cell in cells if cell.study and len(cell.study.jobs) > 1):
        full, pruned = side(cell, "none"), side(cell, prune)
        losses.append(fmean(full.scores) - fmean(pruned.scores))
        savings.append(full.epochs / pruned.epochs)
        both = (f"{fmean(each.scores):.1f} ±{stdev(each.scores):.1f}" for each in (full, pruned))
        name = " ".join(part for part in cell.at if part != "none")
        print(f"{name:<56} {' to '.join(both)}  {savings[-1]:.1f}x", flush=True)
    print(
        f"Over {len(losses)} cells `{prune}` loses {fmean(losses):.2f} points of test accuracy "
        f"(at most {max(losses):.2f}), and searches {fmean(savings):.1f} times fewer epochs."
    )
