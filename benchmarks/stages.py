"""Cells and dialog training, on one core. Ours runs as a worker does, loading and saving too."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks import material, usual
from benchmarks.measure import Setup, finish, rate_of, show, show_rate, timed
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
BART_BASE = Shape(architecture="transformer", layers=6, width=768, heads=12, feed_forward=3072)
SALEH_SMALL = Shape(architecture="transformer", width=400, heads=8, feed_forward=300)
GPT = Shape(architecture="transformer", layers=4, width=256, heads=4, feed_forward=1024)
LISTED = Search(**Search().model_dump())  # so that our grid does not grow past the baseline's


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


def mlp(setup: Setup) -> None:
    """The default grid of 25 points, and then five seeds. Both sides start from cached states."""
    model = material.transformer(setup, "mlp", WIDE, words=8000)
    task, store = material.task(setup, "scenariosa"), setup.new_store()
    settings: dict[str, Any] = {**METHODS["mlp"].schedule, "precision": setup.precision}
    settings |= {"max_epochs": 2} if setup.tiny else {}
    search = Search(learning_rate=[1e-3], dropout=[0.1, 0.2]) if setup.tiny else LISTED
    cached = usual.Cached(model.path, task, setup.precision)
    job = probe_of(store, model, task, "mlp", seed=FIRST_SEARCH_SEED, **settings)

    def baseline() -> list[float]:
        def fit(point: Any, seed: int, tested: bool = False) -> usual.Scores:
            run = usual.Run(*point, seed, **settings)
            return usual.mlp(cached, run, tested=tested)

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
    title = f"A cell of mlp on {len(task['train']):,} examples of ScenarioSA"
    points = [job.but(max_epochs=10, **point._asdict()) for point in grid(search)[:5]]
    show(title, "test accuracy", timings, setup.precision, rate_of(lambda: run_jobs(store, points)))


def msp(setup: Setup) -> None:
    """At a real size, a CPU is bound by arithmetic. So the measure is its share of the peak."""
    model = material.transformer(setup, "msp", BART_BASE, words=8000)
    task, store = material.task(setup, "trec", 640, 32, 32), setup.new_store()
    settings = {"batch_size": 32, "max_epochs": 1, "patience": 1, "precision": setup.precision}
    job = probe_of(store, model, task, "msp", learning_rate=1e-4, dropout=0.1, **settings)
    print(f"\nAn epoch of msp at the size of bart-base, in {setup.precision}")
    show_rate(rate_of(lambda: run_jobs(store, [job.but(test=None)])), setup.precision)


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
