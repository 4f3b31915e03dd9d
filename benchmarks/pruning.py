"""What a pruned search loses against the full grid, on the cells of finished sweeps.

It runs the pruned search in the same store, so only what the grid lacks is trained: the runs on a
sample, the paused runs of halving, and the replicates of a winner that differs.
"""

from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from benchmarks.measure import finish
from sweeper.plan.cell_plan import FIRST_SEARCH_SEED
from sweeper.plan.job_results import JobResults, Process
from sweeper.plan.pruning import sample_of
from sweeper.plan.search import SearchPlan
from sweeper.results.folder import Recorded, opened
from sweeper.results.outcome import CellOutcome
from sweeper.space.schema import Space
from trainables.jobs import Probe


class Side(NamedTuple):
    scores: list[float]  # the test accuracy of each replicate
    epochs: float  # of the search, in passes over all the training data


def side(cell: CellOutcome, sweep: Recorded, prune: str) -> Side:
    assert cell.probe
    at, space = cell.coordinates, Space.model_validate(sweep.record.space)
    [method] = (method for method in space.methods if method.name == at.method)
    [examples] = (task.counts["train"] for task in sweep.record.tasks if task.name == at.task)
    search = space.search_of(method).model_copy(update={"prune": prune})
    template = cell.probe.but(features=cell.features[0], test=None, seed=FIRST_SEARCH_SEED)
    results, sample = JobResults(sweep.results.store), sample_of(search, examples)
    finish(SearchPlan(search, template, results, sample).steps(), results)
    study = SearchPlan(search, template, results, sample)
    (process := Process(study.steps(), results)).wanted()  # a replay, which lists the jobs
    replicates = [study.winning().replicate(seed) for seed in range(space.seeds)]
    finish(iter([replicates]), results)
    # A job that carries on from a pause has the earlier epochs in its curve too.
    runs = {
        job.but(pause=None).key: job for job in process.asked.values() if isinstance(job, Probe)
    }
    epochs = sum(len(results[job]["curve"]) * (job.sample or examples) for job in runs.values())
    return Side([results[job]["test_accuracy"] for job in replicates], epochs / examples)


def run(out: Path, spaces: list[str], prune: str) -> None:
    losses, savings = [], []
    cells = [(cell, sweep) for sweep in opened(out, spaces) for cell in sweep.outcome.cells]
    for cell, sweep in cells:
        if cell.state != "complete" or len(cell.tried) < 2:
            continue
        full, pruned = side(cell, sweep, "none"), side(cell, sweep, prune)
        losses.append(fmean(full.scores) - fmean(pruned.scores))
        savings.append(full.epochs / pruned.epochs)
        both = (f"{fmean(each.scores):.1f} ±{stdev(each.scores):.1f}" for each in (full, pruned))
        name = " ".join(part for part in cell.coordinates if part != "none")
        print(f"{name:<56} {' to '.join(both)}  {savings[-1]:.1f}x", flush=True)
    print(
        f"Over {len(losses)} cells `{prune}` loses {fmean(losses):.2f} points of test accuracy "
        f"(at most {max(losses):.2f}), and searches {fmean(savings):.1f} times fewer epochs."
    )
