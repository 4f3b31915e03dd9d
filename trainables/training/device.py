"""The device and precision of a job."""

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState


def accelerator(precision: str) -> Accelerator:
    """A fresh accelerator, on CUDA where there is one.

    accelerate keeps its settings for the life of the process, and has no public way to forget
    them. A reused worker would otherwise inherit the last job's precision.
    """
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    mixed_precision = {"fp32": "no", "bf16": "bf16"}[precision]
    return Accelerator(mixed_precision=mixed_precision, cpu=not torch.cuda.is_available())


def has_bf16() -> bool:
    """Whether the hardware computes in bf16. Emulating it is slower than fp32."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def describe() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    return str(torch.cpu.get_capabilities().get("cpu_name", "CPU"))
