"""How long `msp` would take on 1, 8 and 64 GPUs: its job graph, scheduled with the plan's costs.

Nothing is trained or downloaded. The two Hub models are given by their shapes, and a dataset that
is here only in part is scaled to the publisher's counts.
"""

import heapq
import json
import math
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from benchmarks.measure import Setup
from sweeper.inputs import check, datasets
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan.forecast import Forecast
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.space import space_file

SHAPES = {
    "blenderbot-small": {
        "model_type": "blenderbot-small",
        "is_encoder_decoder": True,
        "decoder_ffn_dim": 2048,
        "encoder_layers": 8,
        "decoder_layers": 8,
        "d_model": 512,
        "encoder_ffn_dim": 2048,
        "vocab_size": 54_944,
    },
    "dialogpt-small": {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "n_layer": 12,
        "n_embd": 768,
        "vocab_size": 50_257,
    },
}


@dataclass(eq=False)
class Step:
    """Jobs that can run side by side, once all of those of `after` have ended."""

    jobs: list[float]  # the seconds of each
    after: "Step | None" = None


def steps_of(plan: Plan) -> list[Step]:
    expected = (forecast := Forecast(plan, gpu=True)).expected
    steps: dict[object, Step] = {}

    def jobs(owner: object, stage: str, at_once: float = 1) -> list[float]:
        """The seconds of each bundle."""
        number, cost = expected[owner][stage]  # type: ignore[index]
        bundles = max(1, math.ceil(number / at_once))
        return [number * cost.seconds(forecast.speed, gpu=True) / bundles] * bundles

    for subject in plan.subjects:
        steps[subject] = Step(jobs(subject, "fine-tune"))
        steps[subject, "score"] = Step(jobs(subject, "score"), steps[subject])
    for cell in plan.cells:
        encode = (cell.subject, cell.at.task)  # its first cell bears the whole cost
        steps.setdefault(encode, Step(jobs(cell, "encode", math.inf), steps[cell.subject]))
        _, at_once = cell.method.at_once
        steps[cell] = Step(jobs(cell, "search", at_once), steps[encode])
        steps[cell, "replicate"] = Step(jobs(cell, "replicate", at_once), steps[cell])
    return list(steps.values())


def makespan(steps: list[Step], gpus: int) -> float:
    """A free GPU takes the longest job that is ready."""
    order, now = count(), 0.0
    left = {step: len(step.jobs) for step in steps}
    ready: list[tuple[float, int, Step]] = []
    running: list[tuple[float, int, Step]] = []

    def release(ended: Step | None) -> None:
        for step in (step for step in steps if step.after is ended):
            for seconds in step.jobs:
                heapq.heappush(ready, (-seconds, next(order), step))

    release(None)
    while ready or running:
        while ready and len(running) < gpus:
            negated, number, step = heapq.heappop(ready)
            heapq.heappush(running, (now - negated, number, step))
        now, _, step = heapq.heappop(running)
        left[step] -= 1
        if not left[step]:
            release(step)
    return now


def run(setup: Setup) -> None:
    for name in ["demo"] if setup.tiny else ["msp", "msp-fast"]:
        _estimate(setup, name)


def _estimate(setup: Setup, name: str) -> None:
    overrides = []
    for model, config in SHAPES.items() if not setup.tiny else ():
        (folder := setup.scratch / model).mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config))
        overrides.append(f"models.{model}.path={folder}")
    space = space_file.load(space_file.find(name, Path.cwd()), overrides)
    inputs, pins = SweepInputs(name=name, space=space, dry_run=True), Pins(setup.scratch)
    store = setup.new_store()
    if problems := check.gather(inputs, check.DataFolder(setup.data, None), store, pins, bool):
        raise SystemExit("\n".join(problems))
    for task in inputs.space.tasks:
        prepared, dataset = inputs.data(task), datasets.dataset_of(task)
        if prepared.partial and dataset:
            distinct = (prepared.distinct_words or 0) / sum(prepared.words.values())
            for split, whole in dataset.counts.items():
                prepared.words[split] = prepared.words[split] * whole // prepared.counts[split]
                prepared.counts[split] = whole
            prepared.distinct_words = round(distinct * sum(prepared.words.values()))
    steps = steps_of(Plan(inputs, JobResults(store)))
    print(f"\nAn estimate of {name}")
    for gpus in (1, 8, 64):
        print(f"  {gpus:>2} GPUs: {makespan(steps, gpus) / 3600:.1f} h")
