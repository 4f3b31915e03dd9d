"""The device and precision of a job."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState

DEVICE = "ACCELERATE_TORCH_DEVICE"


def accelerator(precision: str) -> Accelerator:
    """A fresh accelerator, on CUDA where there is one, unless it is made under `only_on`."""
    # On a CPU, torch keeps a compiled bf16 kernel for each of the last 1,024 shapes. Batches of
    # ever new lengths then hold gigabytes. A cache of only 32 is too small for a probe's step.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "256")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    forget_accelerators()
    mixed_precision = {"fp32": "no", "bf16": "bf16"}[precision]
    on_cpu = os.environ.get(DEVICE, "").startswith("cpu") or not torch.cuda.is_available()
    return Accelerator(mixed_precision=mixed_precision, cpu=on_cpu)


@contextmanager
def only_on(device: str) -> Iterator[None]:
    with mock.patch.dict(os.environ, {DEVICE: device}):
        yield


def forget_accelerators() -> None:
    """accelerate keeps its settings for the life of the process, and has no public way to forget
    them. The next job would otherwise inherit the last one's precision.
    """
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@contextmanager
def accelerators_set_aside() -> Iterator[None]:
    """Save and restore accelerate's state, since the caller may have an accelerator too."""
    states = [kind._shared_state for kind in (PartialState, AcceleratorState, GradientState)]
    saved = [dict(state) for state in states]
    try:
        yield
    finally:
        forget_accelerators()
        for state, theirs in zip(states, saved, strict=True):
            state.update(theirs)


@contextmanager
def outside_autocast(device: str) -> Iterator[None]:
    """As if no autocast had been entered. To disable it is not enough: torch keeps its bf16 copies
    of the weights until the outermost autocast ends, so a training would never see its own steps.
    """
    with torch.autocast(device, enabled=False):
        depth = 1
        while torch.autocast_decrement_nesting():
            depth += 1
        try:
            yield
        finally:
            for _ in range(depth):
                torch.autocast_increment_nesting()


def prepare(module: torch.nn.Module, on: Accelerator) -> None:
    """Prepare a module for training, in place."""
    on.prepare_model(module, evaluation_mode=True)  # that is, with no DDP wrapper
    if on.device.type == "cpu" and on.mixed_precision == "bf16":
        # There, the fused attention's backward pass takes longer than all the rest of a step.
        choose_plain_attention(module)


def choose_plain_attention(module: torch.nn.Module) -> None:
    for part in (module, *module.children()):
        if choose := getattr(part, "set_attn_implementation", None):
            choose("eager")


def sent(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to the device. A plain copy to a GPU would first wait for all queued work."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def without_denormals() -> Iterator[None]:
    """Numbers under 1e-38 count as zero in this thread, since an Intel CPU is many times slower on
    them. An LSTM's vanishing gradients get there, and Adam's mean for a dead unit stays there.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def is_main_process() -> bool:
    """Whether this process writes to the store. Of several that train one model, only one does."""
    return not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0


def has_bf16(*, gpu: bool = True) -> bool:
    """Whether the hardware computes in bf16. Emulating it is slower than fp32."""
    if gpu and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def gpu_memory() -> float:
    """The GPU's memory in bytes, or infinity if no GPU can be seen."""
    return (
        torch.cuda.get_device_properties().total_memory if torch.cuda.is_available() else math.inf
    )


def describe(*, gpu: bool = True) -> str:
    if gpu and torch.cuda.is_available():
        return torch.cuda.get_device_name()
    return str(torch.cpu.get_capabilities().get("cpu_name", "CPU"))
