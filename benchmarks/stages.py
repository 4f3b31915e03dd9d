"""Cells and dialog training, on one core. Ours runs as a worker does, loading and saving too."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks import material, usual
from benchmarks.measure import Setup, finish, rate_of, show, timed
from sweeper.plan.cell_plan import FIRST_SEARCH_SEED
from sweeper.plan.job_results import JobResults
from sweeper.plan.pruning import grid, sample_of
from sweeper.plan.search import SearchPlan
from sweeper.space.schema import Search
from trainables import worker
from trainables.data.records import Splits
from trainables.doctor import samples
from trainables.jobs import Features, Finetune, Job, Pretrained, Probe
from trainables.models.shapes import Shape
from trainables.probes.methods import METHODS
from trainables.store import texts
from trainables.store.entries import Result, Store

# Two means of width 768 give the 1,536 features of a base-sized model.
WIDE = Shape(architecture="transformer", layers=1, width=768, feed_forward=64)
# Small, so that a baseline's 30 runs of MSP take minutes.
PROBED = Shape(architecture="transformer", layers=2, width=128, heads=4, feed_forward=512)
SALEH_SMALL = Shape(architecture="transformer", width=400, heads=8, feed_forward=300)
GPT = Shape(architecture="transformer", layers=4, width=256, heads=4, feed_forward=1024)


def run_jobs(store: Store, jobs: Sequence[Job]) -> list[Result]:
    for job in jobs:
        store.remove(job.key)
    worker.run(worker.Bundle(tuple(jobs), store.uri))
    return [store.result(job.key) or {} for job in jobs]


def probe_of(store: Store, model: Pretrained, task: Splits, method: str, **settings: Any) -> Probe:
    """A probe of the model's states, which this encodes."""
    features = Features(
        model=model,
        representation="states",
        per_token=METHODS[method].reads == "tokens",
        history=any(len(example.turns) > 1 for example in task["train"]),
        precision=settings["precision"],
    )
    indexed = texts.index(store, samples.stored(store, task))
    job = Probe.of(indexed, method, features=features, **settings)
    run_jobs(store, job.encodings)
    return job


def cell(
    setup: Setup,
    method: str,
    name: str,
    sizes: tuple[int | None, ...] = (),
    epochs: int | None = None,
) -> None:
    """The default grid of 25 points, and then five seeds. Both sides start from cached states."""
    pooled = method == "mlp"
    model = material.transformer(setup, f"{method}-{name}", WIDE if pooled else PROBED, words=8000)
    task, store = material.task(setup, name, *sizes), setup.new_store()
    settings: dict[str, Any] = {"batch_size": 32, **METHODS[method].schedule}
    settings["max_epochs"] = 2 if setup.tiny else epochs or settings["max_epochs"]
    settings["precision"] = setup.precision
    search = Search(learning_rate=[1e-3], dropout=[0.1, 0.2]) if setup.tiny else Search()
    cached = usual.Cached(model.path, task, setup.precision)
    job = probe_of(store, model, task, method, seed=FIRST_SEARCH_SEED, **settings)

    def baseline() -> list[float]:
        def fit(point: Any, seed: int, tested: bool = False) -> usual.Scores:
            run = usual.Run(*point, seed, **settings)
            return (usual.mlp if pooled else usual.msp)(cached, run, tested=tested)

        winner = max(grid(search), key=lambda point: fit(point, FIRST_SEARCH_SEED).validation)
        return [fit(winner, seed, tested=True).test for seed in setup.seeds]

    def ours(prune: str) -> list[float]:
        store.remove("probe")
        results, own = JobResults(store), search.model_copy(update={"prune": prune})
        study = SearchPlan(own, job, results, sample_of(own, len(task["train"])))
        finish(study.steps(), results)
        replicates = [study.winning().replicate(seed) for seed in setup.seeds]
        finish(iter([replicates]), results)
        return [results[job]["test_accuracy"] for job in replicates]

    timings = [timed("a torch loop", baseline), timed("ours", partial(ours, "auto"))]
    timings.append(timed("ours, the full grid", partial(ours, "none")))
    title = f"A cell of {method} on {len(task['train']):,} examples of {name}"
    brief = job.but(max_epochs=10 if pooled else 2)
    points = [brief.but(**point._asdict()) for point in grid(search)[: 5 if pooled else 1]]
    show(title, "test accuracy", timings, setup.precision, rate_of(lambda: run_jobs(store, points)))


def dialog(setup: Setup, kind: str, dialogs: int, size: int) -> None:
    model = material.dialog_model(setup, kind, GPT if kind == "decoder-only" else SALEH_SMALL)
    corpus, store = material.dialogs(setup, dialogs, 40), setup.new_store()
    data = samples.stored(store, corpus)
    runs = [usual.Run(3e-4, 0.1, seed, size, 1, 1, setup.precision) for seed in setup.seeds]

    def baseline() -> list[float]:
        return [usual.trainer(model.path, corpus, run, setup.scratch) for run in runs]

    def ours(runs: Sequence[usual.Run] = runs) -> list[float]:
        splits = {"train": data.train, "validation": data.validation}
        jobs = (Finetune(base=model, **splits, **run._asdict()) for run in runs)
        return [math.exp(run_jobs(store, [job])[0]["val_loss"]) for job in jobs]

    title = f"An epoch on {len(corpus['train']):,} dialogs under each seed, {kind}"
    timings = [timed("Trainer", baseline), timed("ours", ours)]
    show(title, "perplexity", timings, setup.precision, rate_of(lambda: ours(runs[:1])))
