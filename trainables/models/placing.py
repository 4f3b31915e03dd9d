"""Where a frozen model's weights lie: on one device, or spread by accelerate over all places.

Those are the job's GPUs, then main memory, then a folder on disk. Weights in the last two are
brought to the device for each batch, a layer at a time.
"""

import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from trainables import machine
from trainables.models.budgets import SHARE_FOR_WEIGHTS
from trainables.models.stacks import weights_in

Place = int | str  # a GPU's number, `cpu` or `disk`
Map = dict[str, Place]  # by a module's name

_forced: ContextVar[Callable[[nn.Module], Map] | None] = ContextVar("forced", default=None)


def arguments(empty: nn.Module, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    """What tells `from_pretrained` where to put the weights of a network like this one."""
    free: dict[Place, int] = {"cpu": machine.free_memory()}
    if device.type == "cuda":
        free = {0: free_memory(device)}
    if map_of := _forced.get():
        chosen: dict[str, Any] = {"device_map": map_of(empty)}
    elif weights_in(empty) * dtype.itemsize <= SHARE_FOR_WEIGHTS * max(free.values()):
        return {"device_map": device} if device.type == "cuda" else {}
    else:
        for number in range(torch.cuda.device_count() if device.type == "cuda" else 0):
            free[number] = free_memory(torch.device("cuda", number))
        free["cpu"] = machine.free_memory()
        room = {place: int(SHARE_FOR_WEIGHTS * size) for place, size in free.items()}
        chosen = {"device_map": "auto", "max_memory": room}
    return chosen | {"offload_folder": machine.scratch_folder()}


def remove_with(network: nn.Module, folder: str) -> None:
    weakref.finalize(network, shutil.rmtree, folder, ignore_errors=True)


@contextmanager
def forced(map_of: Callable[[nn.Module], Map]) -> Iterator[None]:
    """Spread every frozen model in this way, however small it is."""
    token = _forced.set(map_of)
    try:
        yield
    finally:
        _forced.reset(token)


def is_spread(network: nn.Module) -> bool:
    return any(hasattr(module, "_hf_hook") for module in network.modules())


def is_offloaded(network: nn.Module) -> bool:
    return is_spread(network) and any(weight.is_meta for weight in network.parameters())


def devices_of(module: nn.Module) -> Iterator[torch.device]:
    """Where each of its parts with weights computes. An offloaded weight is on `meta`."""
    for part in module.modules():
        if (weight := next(part.parameters(recurse=False), None)) is not None:
            hook = getattr(part, "_hf_hook", None)
            yield torch.device(hook.execution_device) if weight.is_meta and hook else weight.device


def device_of(module: nn.Module) -> torch.device:
    """Where its inputs belong."""
    return next(devices_of(module))


def free_memory(device: torch.device) -> int:
    """On a GPU, that includes what torch has reserved and does not use."""
    if device.type != "cuda":
        return machine.free_memory()
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused
