"""Timing, and the lines that a benchmark prints."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from trainables.training.device import has_bf16


@dataclass(frozen=True)
class Setup:
    data: Path
    tiny: bool  # synthetic data and narrow models, only to see that the code runs
    scratch: Path


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: float
    quality: float  # accuracy or perplexity, on validation data
    flops: float | None = None  # of matrix products


def precisions() -> list[str]:
    return ["bf16", "fp32"] if has_bf16() else ["fp32"]


def timed(name: str, work: Callable[[], float]) -> Timing:
    """`work` returns its quality."""
    started = time.perf_counter()
    quality = work()
    return Timing(name, time.perf_counter() - started, quality)


def counted(name: str, work: Callable[[], float], earlier: Timing) -> Timing:
    """With the FLOPs of its matrix products: those of the `earlier` run in another precision, or
    else from a second run, since counting is slow.
    """
    timing = timed(name, work)
    if earlier.flops:
        return replace(timing, flops=earlier.flops)
    with FlopCounterMode(display=False) as counter:
        work()
    return replace(timing, flops=counter.get_total_flops())


def peak(precision: str) -> float:
    """FLOP/s of a large matrix product, at its best of a few."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    a = torch.randn(1024, 1024, dtype=dtype)
    return 2 * 1024**3 / min(timed("", lambda: float((a @ a)[0, 0])).seconds for _ in range(8))


def show(title: str, quality: str, timings: list[Timing]) -> None:
    """The first timing is the baseline."""
    print(f"\n{title}")
    for timing in timings:
        gain = timings[0].seconds / timing.seconds
        line = f"  {timing.name:<28}{timing.seconds:8.1f} s {gain:6.1f}x"
        line += f"   {quality} {timing.quality:.1f}"
        if timing.flops:
            best = peak("bf16" if "bf16" in timing.name else "fp32")
            line += f"   {timing.flops / timing.seconds / best:.0%} of {best / 1e9:.0f} GFLOP/s"
        print(line, flush=True)
