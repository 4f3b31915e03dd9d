"""Operator calls per probe and step, which limit a GPU's speed, and how many of them wait for it.

They are counted on a CPU under bf16 autocast. The probes are narrow, but as deep as DialoGPT's.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import material, stages
from benchmarks.measure import Setup
from sweeper.plan.pruning import grid
from sweeper.run.bundles import bundled
from sweeper.space.schema import Search
from trainables.data.records import Example, dialog_of
from trainables.jobs import Probe
from trainables.models.budgets import STACKS_DECODERS
from trainables.models.shapes import Shape
from trainables.probes import calibration, target
from trainables.store.entries import Store

DEEP = Shape(architecture="transformer", layers=12, width=8, heads=1, feed_forward=8)
BATCH = 2
WAITS = ("_local_scalar_dense", "nonzero")


class Calls(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.counts[function.overloadpacket.__name__] += 1
        return function(*args, **(kwargs or {}))


def _calls(store: Store, jobs: Sequence[Probe]) -> Counter[str]:
    with (
        Calls() as calls,
        patch.dict(STACKS_DECODERS, cpu=True),
        patch.object(calibration, "_factors", lambda *_: [1, 1]),  # its steps vary, on the CPU
        patch.object(target, "one_hot", lambda y, n: torch.eye(n)[y]),  # only a CPU's checks `y`
    ):
        for bundle in bundled(((job, 0) for job in jobs), on_gpu=True):
            stages.run_jobs(store, bundle)
    return calls.counts


def run(setup: Setup) -> None:
    """Subtract a short epoch's calls from a long one's, which leaves out loading and testing."""
    model, store = material.dialog_model(setup, "decoder-only", DEEP, 100), setup.new_store()
    points = grid(Search())[: 2 if setup.tiny else None]
    print("\nOperator calls, and waits, for each probe and step")
    for method, steps in (("mlp", 16), ("prompt", 2), ("msp", 2)):
        epochs = []
        for count in (steps * BATCH, 2 * steps * BATCH):
            rows = [Example(dialog_of(["hi", "how are you ?"]), "ab"[n % 2]) for n in range(count)]
            task = {"train": rows, "validation": rows[:2], "test": rows[:2]}
            settings = {"batch_size": BATCH, "max_epochs": 1, "patience": 1, "precision": "bf16"}
            job = stages.probe_of(store, model, task, method, **settings, **points[0]._asdict())
            search = [job.but(**point._asdict()) for point in points]
            replicates = [job.replicate(seed) for seed in setup.seeds]
            epochs.append([_calls(store, jobs) for jobs in (search, replicates)])
        kinds = {"a search": len(points), "replicates": len(setup.seeds)}
        for (kind, probes), fewer, more in zip(kinds.items(), *epochs, strict=True):
            each, waits = (more - fewer).total(), sum((more - fewer)[name] for name in WAITS)
            print(f"  {method + ', ' + kind:<28}{each / steps / probes:8.1f} calls {waits} waits")
