"""Running the samples on a device, and comparing what they give with the CPU's results in fp32."""

import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch

from trainables import features, worker
from trainables.data.synthetic import SYNTHETIC, SYNTHETIC_TOPIC
from trainables.doctor import samples
from trainables.failures import cause_of
from trainables.jobs import Encode, Job, Precision
from trainables.models.scratch import learn_vocabulary
from trainables.store import Store
from trainables.training import gpu, pulse
from trainables.training.device import describe, has_bf16, only_on

# The allowed difference, as a share of the largest figure. cuDNN's LSTM multiplies in TF32, which
# has ten bits of mantissa, and bf16 has seven.
TOLERANCE: dict[Precision, float] = {"fp32": 0.01, "bf16": 0.1}
EXAMPLES = {"train": 24, "validation": 8, "test": 8}


class Finding(NamedTuple):
    family: str
    stage: str
    precision: Precision
    step: float | None = None  # the median seconds of a step, if the job took several
    gap: float | None = None  # the difference from the CPU in fp32, over the largest figure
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
    findings = compare("cuda" if on_gpu else "cpu", precisions, list(samples.TINY))
    return Diagnosis(f"{describe(gpu=on_gpu)} of {machine}", findings=list(findings))


def compare(
    device: str,
    precisions: Sequence[Precision],
    families: Sequence[str],
    run: Callable[[worker.Bundle], None] = worker.run,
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
            run: Callable[[worker.Bundle], None],
        ) -> Iterator[tuple[str, "_Outcome"]]:
            store = Store(tempfile.mkdtemp(dir=scratch))
            data = (samples.stored(store, splits) for splits in (corpus, task))
            for stage, jobs in samples.bundles(sample, next(data), next(data), precision, 8):
                with only_on(where):
                    outcome = _outcome(jobs, store, run)
                yield stage, outcome

        for family in families:
            sample = samples.saved(family, samples.TINY[family], tokenizer, Path(scratch, family))
            expected = dict(tried(sample, "cpu", "fp32", worker.run))
            for precision in precisions:
                for stage, found in tried(sample, device, precision, run):
                    yield _judged(Finding(family, stage, precision), found, expected[stage])


class _Outcome(NamedTuple):
    figures: list[np.ndarray]
    step: float | None = None
    fault: str = ""


def _outcome(jobs: Sequence[Job], store: Store, run: Callable[[worker.Bundle], None]) -> _Outcome:
    moments: list[float] = []
    try:
        with pulse.listening(lambda _: moments.append(finished_at())):
            run(worker.Bundle(tuple(jobs), store.uri))
        figures = [_figures(job, store) for job in jobs]
    except Exception as error:
        return _Outcome([], fault=cause_of(error))
    steps = [end - start for start, end in pairwise(moments)]
    return _Outcome(figures, median(steps) if steps else None)


def finished_at() -> float:
    """The time at which the device has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _figures(job: Job, store: Store) -> np.ndarray:
    """The losses of a job, or its vectors. A snapshot has no figure, and only has to be saved."""
    if isinstance(job, Encode):
        return features.vectors(store.folder(job.key), "test").float().numpy().ravel().copy()
    result = store.result(job.key) or {}
    if result.get("diverged"):
        raise ArithmeticError("its loss is not a number")
    losses = [epoch[of] for epoch in result.get("curve", ()) for of in ("train_loss", "val_loss")]
    return np.array(losses + [result[n] for n in ("bits_per_byte", "codelength") if n in result])


def _judged(finding: Finding, found: _Outcome, expected: _Outcome) -> Finding:
    if found.fault or expected.fault:
        return finding._replace(fault=found.fault or f"on the CPU: {expected.fault}")
    pairs = [(a, b) for a, b in zip(found.figures, expected.figures, strict=True) if len(b)]
    gaps = [np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]
    gap = float(np.max(gaps)) if gaps else None
    is_off = gap is not None and not gap <= TOLERANCE[finding.precision]
    fault = f"its figures differ from the CPU's by {gap:.1%}" if is_off else ""
    return finding._replace(step=found.step, gap=gap, fault=fault)
