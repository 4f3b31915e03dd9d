"""Single stages, on one core. Ours runs as a worker runs it, with its loading and saving."""

import math
import tempfile
from collections.abc import Sequence
from functools import partial

from benchmarks import material, usual
from benchmarks.measure import Setup, counted, precisions, show, timed
from sweeper.config.space import Search
from sweeper.planning.search import grid
from trainables import worker
from trainables.data.records import Splits
from trainables.jobs import Encode, Finetune, Job, Pretrained, Probe
from trainables.models.shapes import Shape
from trainables.store import Result, Store

# BlenderBot-small's proportions at half its width and depth, so that a baseline takes minutes.
PROBED = Shape(architecture="transformer", layers=4, width=256, heads=8, feed_forward=1024)
SALEH_SMALL = Shape(architecture="transformer", width=400, heads=8, feed_forward=300)
GPT = Shape(architecture="transformer", layers=4, width=256, heads=4, feed_forward=1024)
FIXED = {"seed": 0, "patience": 1000}


def run_jobs(store: Store, jobs: Sequence[Job]) -> list[Result]:
    for job in jobs:
        store.remove(job.key)
    worker.run(worker.Bundle(tuple(jobs), store.uri))
    return [store.result(job.key) or {} for job in jobs]


def new_store(setup: Setup) -> Store:
    return Store(tempfile.mkdtemp(dir=setup.scratch))


def features_of(
    store: Store, model: Pretrained, task: Splits, precision: str, pooled: bool
) -> Encode:
    data = material.stored(store, task)
    settings = {"representation": "states", "perturbation": "none", "precision": precision}
    return Encode.model_validate({"model": model, "task": data, "pooled": pooled} | settings)


def mlp(setup: Setup) -> None:
    """Two means of width 768 give the 1,536 features of a base-sized model."""
    shape = Shape(architecture="transformer", layers=1, width=768, feed_forward=64)
    model = material.transformer(setup, "mlp", shape)
    task = material.task(setup, "scenariosa", None, None)
    points, epochs = grid(Search())[: 2 if setup.tiny else None], 2 if setup.tiny else 15
    frozen = usual.Frozen(model.path, task)
    arrays = frozen.pooled("train"), frozen.pooled("validation")
    baselines = {
        "skorch": usual.skorch_probe,
        "scikit-learn": usual.sklearn_probe,
        "torch loop": usual.torch_probe,
    }
    timings = [
        timed(name, lambda fit=fit: max(fit(*arrays, *point, epochs) for point in points))
        for name, fit in baselines.items()
    ]
    store = new_store(setup)
    for precision in precisions():
        features = features_of(store, model, task, precision, pooled=True)
        run_jobs(store, [features])
        common = {"features": features, "method": "mlp", "batch_size": 128, "max_epochs": epochs}
        jobs = [Probe(**common, **FIXED, **p._asdict(), precision=precision) for p in points]
        timings.append(
            counted(f"ours, {precision}", partial(best_accuracy, store, jobs), timings[-1])
        )
    show(f"{len(points)} MLP probes on ScenarioSA, {epochs} epochs", "accuracy", timings)


def best_accuracy(store: Store, jobs: Sequence[Job]) -> float:
    return max(result["val_accuracy"] for result in run_jobs(store, jobs))


def msp(setup: Setup, name: str, examples: int) -> None:
    model = material.transformer(setup, f"msp-{name}", PROBED)
    task, size, rate = material.task(setup, name, examples, examples // 9), 64, 3e-4
    timings = [
        timed("encoder at every step", lambda: usual.msp(model.path, task, rate, 0.1, 1, size))
    ]
    store = new_store(setup)
    for precision in precisions():
        features = features_of(store, model, task, precision, pooled=False)
        once = timed("", lambda features=features: len(run_jobs(store, [features])))
        print(f"(encoding {name} in {precision}, once for all its probes: {once.seconds:.1f} s)")
        point = {"learning_rate": rate, "dropout": 0.1, "precision": precision}
        job = Probe(
            features=features, method="msp", batch_size=size, max_epochs=1, **FIXED, **point
        )
        timings.append(
            counted(f"ours, {precision}", partial(best_accuracy, store, [job]), timings[-1])
        )
    show(f"An MSP epoch on {len(task['train']):,} examples of {name}", "accuracy", timings)


def perplexity(store: Store, job: Job) -> float:
    return math.exp(run_jobs(store, [job])[0]["val_loss"])


def dialog(setup: Setup, kind: str, dialogs: int, size: int) -> None:
    model = material.dialog_model(setup, kind, GPT if kind == "decoder-only" else SALEH_SMALL)
    corpus, rate = material.dialogs(setup, dialogs, dialogs // 12), 3e-4
    timings = [
        timed("Trainer", lambda: usual.trainer(model.path, corpus, rate, size, setup.scratch))
    ]
    store = new_store(setup)
    data = material.stored(store, corpus)
    for precision in precisions():
        splits = {"train": data.train, "validation": data.validation}
        point = {"learning_rate": rate, "dropout": 0.1, "precision": precision}
        job = Finetune(base=model, batch_size=size, max_epochs=1, **splits, **FIXED, **point)
        timings.append(counted(f"ours, {precision}", partial(perplexity, store, job), timings[-1]))
    show(f"An epoch on {len(corpus['train']):,} dialogs, {kind}", "perplexity", timings)
