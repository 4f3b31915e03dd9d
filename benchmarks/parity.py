"""Whether our ways of batching cost quality: both sides over seeds, on a narrow model."""

from collections.abc import Callable
from functools import partial
from statistics import fmean, stdev

from benchmarks import material, stages, usual
from benchmarks.measure import Setup, precisions
from benchmarks.space import SHAPE
from trainables.jobs import Finetune, Probe

RATE, DROPOUT, BATCH = 1e-3, 0.1, 32


def _compare(setup: Setup, title: str, **sides: Callable[[int], float]) -> None:
    print(f"\n{title}")
    for name, side in sides.items():
        scores = [side(seed) for seed in range(2 if setup.tiny else 5)]
        print(f"  {name:<12}{fmean(scores):6.1f} ±{stdev(scores):.1f}", flush=True)


def msp(setup: Setup, name: str, examples: int, epochs: int) -> None:
    model = material.transformer(setup, f"parity-{name}", SHAPE, words=4000)
    task, store = material.task(setup, name, examples, 500), stages.new_store(setup)
    epochs, precision = 1 if setup.tiny else epochs, precisions()[0]
    features = stages.features_of(store, model, task, precision, pooled=False)
    stages.run_jobs(store, [features])
    job = Probe(
        features=features,
        method="msp",
        learning_rate=RATE,
        dropout=DROPOUT,
        batch_size=BATCH,
        max_epochs=epochs,
        precision=precision,
        **stages.FIXED,
    )
    _compare(
        setup,
        f"Accuracy of MSP within {epochs} epochs on {len(task['train']):,} examples of {name}",
        baseline=partial(usual.msp, model.path, task, RATE, DROPOUT, epochs, BATCH),
        ours=lambda seed: stages.best_accuracy(store, [job.but(seed=seed)]),
    )


def dialog(setup: Setup, kind: str) -> None:
    model = material.dialog_model(setup, kind, SHAPE, words=4000)
    corpus, store = material.dialogs(setup, 1200, 100), stages.new_store(setup)
    data = material.stored(store, corpus)
    job = Finetune(
        base=model,
        train=data.train,
        validation=data.validation,
        learning_rate=RATE,
        dropout=DROPOUT,
        batch_size=BATCH,
        max_epochs=1,
        precision=precisions()[0],
        **stages.FIXED,
    )
    _compare(
        setup,
        f"Perplexity after an epoch on {len(corpus['train']):,} dialogs, {kind}",
        baseline=partial(usual.trainer, model.path, corpus, RATE, BATCH, setup.scratch),
        ours=lambda seed: stages.perplexity(store, job.but(seed=seed)),
    )
