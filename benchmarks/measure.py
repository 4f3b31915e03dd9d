"""Timing, and the lines that a benchmark prints."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import torch
from torch.utils.flop_counter import FlopCounterMode

from sweeper.plan.job_results import JobResults, Steps
from sweeper.run import inline
from trainables.jobs import Precision
from trainables.store.entries import Store


@dataclass(frozen=True)
class Setup:
    data: Path
    tiny: bool  # synthetic data and narrow models, only to see that the code runs
    scratch: Path
    precision: Precision  # of both sides

    @property
    def seeds(self) -> range:
        return range(2 if self.tiny else 5)

    def new_store(self) -> Store:
        return Store(tempfile.mkdtemp(dir=self.scratch)).open()


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: float
    quality: Sequence[float]  # accuracy or perplexity, for each seed


def finish(steps: Steps, results: JobResults) -> None:
    if failure := inline.finish(steps, results):
        raise SystemExit(failure)


def timed(name: str, work: Callable[[], Sequence[float]]) -> Timing:
    """`work` returns its quality."""
    started = time.perf_counter()
    quality = work()
    return Timing(name, time.perf_counter() - started, quality)


def rate_of(work: Callable[[], object]) -> float:
    """FLOP/s of the matrix products in `work`. Keep it short: it runs again to be counted."""
    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / seconds


def peak(precision: str) -> float:
    """FLOP/s of a large matrix product, at its best of a few."""
    a = torch.randn(1024, 1024, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    return 2 * 1024**3 / min(timed("", lambda: [float((a @ a)[0, 0])]).seconds for _ in range(8))


def show(title: str, quality: str, timings: list[Timing], precision: str, rate: float = 0) -> None:
    """The first timing is the baseline, and `rate` is ours."""
    print(f"\n{title}, in {precision}")
    for timing in timings:
        gain = timings[0].seconds / timing.seconds
        line = f"  {timing.name:<28}{timing.seconds:8.1f} s {gain:6.1f}x"
        line += f"   {quality} {fmean(timing.quality):.1f}"
        if len(timing.quality) > 1:
            line += f" ±{stdev(timing.quality):.1f}"
        print(line, flush=True)
    if rate:
        show_rate(rate, precision)


def show_rate(rate: float, precision: str) -> None:
    best = peak(precision)
    print(f"  ours computes at {rate / best:.0%} of {best / 1e9:.0f} GFLOP/s", flush=True)
