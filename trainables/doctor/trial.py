"""Running the samples on a device, and comparing what they give with the CPU's results in fp32."""

import math
import socket
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch

from trainables import worker
from trainables.data.builtin.synthetic import SYNTHETIC, SYNTHETIC_TOPIC
from trainables.doctor import samples
from trainables.failures import cause_of
from trainables.jobs import Encode, Job, Precision
from trainables.models import placing
from trainables.models.placing import Place
from trainables.models.scratch import learn_vocabulary
from trainables.probes.inputs import as_tensor
from trainables.store import features, texts
from trainables.store.entries import Store
from trainables.training import gpu, progress
from trainables.training.device import describe, has_bf16, only_on

# The allowed difference. For losses it is a share of what training has changed them by, and
# otherwise of the figures themselves. cuDNN's LSTM multiplies in TF32, and bf16 is coarser still.
TOLERANCE: dict[Precision, float] = {"fp32": 0.03, "bf16": 0.3}
RATE, NO_RATE = 1e-2, 1e-12
EXAMPLES = {"train": 24, "validation": 8, "test": 8}
FROZEN = ("score", "encode")


class Finding(NamedTuple):
    family: str
    stage: str
    precision: Precision
    step: float | None = None  # the median seconds of a step, if the job took several
    gap: float | None = None  # the difference from the CPU in fp32, as `TOLERANCE` measures it
    fault: str = ""


@dataclass
class Diagnosis:
    machine: str
    fault: str = ""  # a fault that kept every job from running
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_sound(self) -> bool:
        return not self.fault and not any(finding.fault for finding in self.findings)


def examine(expects_gpu: bool = False) -> Diagnosis:
    """Try every stage on this machine's GPU, or else its CPU, in each precision that it has."""
    on_gpu = expects_gpu or gpu.count() > 0
    machine = f"{socket.gethostname()}, torch {torch.__version__}"
    if on_gpu and (fault := gpu.fault()):
        return Diagnosis(machine, fault)
    precisions: list[Precision] = ["fp32", "bf16"] if has_bf16(gpu=on_gpu) else ["fp32"]
    device = "cuda" if on_gpu else "cpu"
    findings = list(compare(device, precisions, list(samples.TINY)))
    ways: dict[str, tuple[Place, Place]] = {"offloaded": (0 if on_gpu else "cpu", "disk")}
    if on_gpu and gpu.count() > 1:
        ways["on two GPUs"] = 0, 1
    for way, places in ways.items():
        spread = compare(device, precisions, ["llama", "t5"], spread_over(*places), FROZEN)
        findings += (found._replace(family=f"{found.family} {way}") for found in spread)
    return Diagnosis(f"{describe(gpu=on_gpu)} of {machine}", findings=findings)


def spread_over(first: Place, second: Place) -> Callable[[worker.Bundle], None]:
    """Runs jobs with the last block of each frozen model in another place than the rest."""

    def run(bundle: worker.Bundle) -> None:
        with placing.forced(partial(samples.with_last_blocks_apart, first, second)):
            worker.run(bundle)

    return run


def compare(
    device: str,
    precisions: Sequence[Precision],
    families: Sequence[str],
    run: Callable[[worker.Bundle], None] = worker.run,
    stages: Collection[str] | None = None,
) -> Iterator[Finding]:
    """Run each family's jobs on `device`, and compare them with the CPU's in fp32.

    On a CPU, fp32 is compared with a second run of its own. `run` runs the device's jobs.
    """
    corpus, task = (
        {split: part[: EXAMPLES[split]] for split, part in dataset.read(Path()).items()}
        for dataset in (SYNTHETIC, SYNTHETIC_TOPIC)
    )
    tokenizer = learn_vocabulary((t for d in corpus["train"] for t in d.turns), 1000)
    with tempfile.TemporaryDirectory() as scratch:

        def tried(
            sample: samples.Sample,
            where: str,
            precision: Precision,
            run: Callable[[worker.Bundle], None] = worker.run,
            rate: float = RATE,
        ) -> Iterator[tuple[str, "_Outcome"]]:
            store = Store(tempfile.mkdtemp(dir=scratch))
            dialogs = samples.stored(store, corpus)
            labelled = texts.index(store, samples.stored(store, task))
            for stage, jobs in samples.bundles(sample, dialogs, labelled, precision, 8, rate=rate):
                if stages is None or stage in stages:
                    with only_on(where):
                        outcome = _outcome(jobs, store, run)
                    yield stage, outcome

        for family in families:
            sample = samples.saved(family, samples.TINY[family], tokenizer, Path(scratch, family))
            expected = dict(tried(sample, "cpu", "fp32"))
            untrained = dict(tried(sample, "cpu", "fp32", rate=NO_RATE))
            for precision in precisions:
                for stage, found in tried(sample, device, precision, run):
                    finding = Finding(family, stage, precision)
                    yield _judged(finding, found, expected[stage], untrained[stage])


class _Outcome(NamedTuple):
    figures: np.ndarray
    step: float | None = None
    fault: str = ""


def _outcome(jobs: Sequence[Job], store: Store, run: Callable[[worker.Bundle], None]) -> _Outcome:
    try:
        step = seconds_of_a_step(lambda: run(worker.Bundle(tuple(jobs), store.uri)))
        return _Outcome(np.concatenate([_figures(job, store) for job in jobs]), step)
    except Exception as error:
        return _Outcome(np.empty(0), fault=cause_of(error))


class _Enough(Exception):
    pass


def seconds_of_a_step(work: Callable[[], None], limit: float = math.inf) -> float | None:
    """The median, if the work takes several steps. It is stopped after `limit` seconds of them."""
    moments: list[float] = []

    def hear(_: progress.Update) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        moments.append(time.perf_counter())
        if moments[-1] - moments[0] > limit:
            raise _Enough

    with suppress(_Enough), progress.listening(hear):
        work()
    return median(end - start for start, end in pairwise(moments)) if moments[1:] else None


def _figures(job: Job, store: Store) -> np.ndarray:
    """The losses of a job, or its vectors. A snapshot has no figure, and only has to be saved."""
    if isinstance(job, Encode):
        return as_tensor(np.load(store.folder(job.key) / features.VALUES)).float().numpy().ravel()
    result = store.result(job.key) or {}
    if result.get("diverged"):
        raise ArithmeticError("its loss is not a number")
    losses = [epoch[of] for epoch in result.get("curve", ()) for of in ("train_loss", "val_loss")]
    return np.array(losses + [result[n] for n in ("bits_per_byte", "codelength") if n in result])


def _judged(finding: Finding, found: _Outcome, expected: _Outcome, untrained: _Outcome) -> Finding:
    if found.fault or expected.fault:
        return finding._replace(fault=found.fault or f"on the CPU: {expected.fault}")
    if not len(expected.figures):
        return finding._replace(step=found.step)
    norm = np.linalg.norm
    scale = norm(expected.figures - untrained.figures) or norm(expected.figures)
    gap = float(norm(found.figures - expected.figures) / scale)
    is_close = gap <= TOLERANCE[finding.precision]
    fault = "" if is_close else f"its figures differ from the CPU's by {gap:.0%}"
    return finding._replace(step=found.step, gap=gap, fault=fault)
