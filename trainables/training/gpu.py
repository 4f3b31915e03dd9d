"""Whether this machine's GPU can be used, and the kernels that our jobs keep away from."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from trainables.failures import ON_A_GPU
from trainables.models.checkpoint.files import first_line

FIRST_CARD = Path("/dev/nvidia0")
ON_THE_CPU = "To run on the CPU instead, set CUDA_VISIBLE_DEVICES to nothing."


def count() -> int:
    """The number of GPUs that are present, whether or not torch can use them."""
    if torch.version.cuda or torch.version.hip:
        return torch.cuda.device_count()  # this works however old the driver is
    return int(FIRST_CARD.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"))


def fault() -> str:
    """Why torch cannot compute on the GPU, with the remedy. It is empty if a real kernel ran."""
    host, build = socket.gethostname(), f"torch {torch.__version__}"
    if not count():
        return (
            f"A job was given a GPU on {host}, and {build} finds none there. Check `nvidia-smi` "
            "and CUDA_VISIBLE_DEVICES on that machine, and the number of GPUs that Ray was told of."
        )
    if not (torch.version.cuda or torch.version.hip):
        return f"The {build} on {host} is built without CUDA. Install a CUDA build. {ON_THE_CPU}"
    build += f", which is built for CUDA {torch.version.cuda},"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return (
            f"On {host}, {build} cannot use the NVIDIA driver ({first_line(error)}). Update the "
            f"driver, or install a torch for the CUDA version that `nvidia-smi` shows. {ON_THE_CPU}"
        )
    try:
        _launch()
    except RuntimeError as error:
        if ON_A_GPU.search(str(error)):  # others hold its memory for now, as the job will say
            return ""
        card = "{} (sm_{}{})".format(
            torch.cuda.get_device_name(), *torch.cuda.get_device_capability()
        )
        return (
            f"On {host}, {build} cannot run a kernel on the {card} ({first_line(error)}). It has "
            f"kernels for {', '.join(torch.cuda.get_arch_list())}. If the card is not among "
            f"those, install a torch that has it. {ON_THE_CPU}"
        )
    return ""


def _launch() -> None:
    ones = torch.ones(8, 8, device="cuda")
    (ones @ ones).sum().item()


@contextmanager
def usual_kernels() -> Iterator[None]:
    """Turn off kernels from the Hub and cuDNN's attention.

    transformers would fetch kernels from the Hub and run them, though no job's key names them.
    cuDNN's attention makes a plan for each shape, and nearly every batch of ours has a new one.
    """
    attentions = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with mock.patch.dict(os.environ, USE_HUB_KERNELS="NO"), sdpa_kernel(attentions):
        yield
