"""Time and memory at the largest sizes, on generated data. Run each in a process of its own."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import psutil

from benchmarks import material
from benchmarks.measure import Setup
from sweeper.inputs import check
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan.forecast import Forecast
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.run.bundles import bundled
from sweeper.space import catalogue, space_file
from trainables.data.records import Example, dialog_of
from trainables.jobs import Finetune, Scratch, Vocabulary
from trainables.stages import finetune
from trainables.store import examples
from trainables.training.device import accelerator
from trainables.training.learner import Learner
from trainables.training.loop import train

ONE_EPOCH = {"learning_rate": 1e-3, "dropout": 0.1, "seed": 0, "max_epochs": 1, "patience": 1}


@contextmanager
def watched(title: str) -> Iterator[None]:
    """Prints the time, and the most memory held besides mapped files."""
    peak, done, started = [0], threading.Event(), time.perf_counter()

    def watch() -> None:
        while not done.wait(0.05):
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    print(f"{title}: {time.perf_counter() - started:.1f} s, {peak[0] / 1e9:.2f} GB", flush=True)


def _generated(count: int, turns: int, words: int) -> list[Example]:
    """The examples share 20,000 sentences, so that they themselves take little memory."""
    draw = np.random.default_rng(0)
    sentences = [
        " ".join(f"w{n}" for n in draw.zipf(1.1, draw.integers(2, 2 * words - 1)) % 100_000)
        for _ in range(min(20_000, count * turns))
    ]
    pick = random.Random(0).choices
    return [Example(dialog_of(pick(sentences, k=turns)), str(n % 3)) for n in range(count)]


def corpus(setup: Setup) -> None:
    """The first steps of `transformer-large` on as many words as WikiText-103 has."""
    store, count = setup.new_store(), 20 if setup.tiny else 800_000
    key = examples.write(store, _generated(count, 5, 25), [False] * count)
    few = examples.write(store, _generated(5, 5, 25), [False] * 5)
    shape = material.TINY if setup.tiny else catalogue.entries()["transformer-large"]["scratch"]
    base = Scratch(shape=shape, vocabulary=Vocabulary(corpora=(key,), size=50_000))
    job = Finetune(
        base=base, train=key, validation=few, batch_size=32, precision="fp32", **ONE_EPOCH
    )
    with watched(f"Pre-training on {count * 125:,} words, to the end of 4 steps"):
        on = accelerator("fp32")
        model, goal = finetune.set_up(job, store, on)
        short = replace(goal, batches=lambda random: goal.batches(random)[:4])
        train(Learner(model.network, 1e-3, 1, 1, keeps_best=True), short, on)


def cells(setup: Setup) -> None:
    """The driver's plan and first bundles, for as many cells as `msp` has and ten times that."""
    checkpoint = material.transformer(replace(setup, tiny=True), "cells", material.TINY)
    for count in (1,) if setup.tiny else (21, 210):
        store = setup.new_store()
        models = [
            {"name": f"m{n}", "path": checkpoint.path, "separator": "{eos}" * (n + 1)}
            for n in range(count)
        ]
        raw = {"models": models, "tasks": [{"name": "synthetic-topic"}], "corpus": None}
        inputs = SweepInputs(name="cells", space=space_file.validate(raw, "the benchmark"))
        data = check.DataFolder(setup.data, None)
        inputs = check.resolve(inputs, data, store, Pins(setup.scratch), bool)
        with watched(f"Planning {6 * count:,} cells"):
            plan = Plan(inputs, JobResults(store))
            for job, _ in list(plan.wanted()):  # as if encoded, so that every search job is made
                store.put(job.key, {})
                plan.results.ran([job], "")
            forecast = Forecast(plan, gpu=False)
            bundled(forecast.wanted())
            forecast.tallies()
