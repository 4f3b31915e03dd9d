"""Whether a job fits its machine, and what it costs to offload the weights that do not."""

import math
from typing import NamedTuple

from sweeper.plan.memory import LIBRARIES, NAMES, Need
from trainables.models.budgets import SHARE_FOR_WEIGHTS

# Bytes a second at which offloaded weights reach a device. Both are estimates.
FROM_MAIN_MEMORY, FROM_DISK = 10e9, 1e9


class Room(NamedTuple):
    """The bytes that a job has."""

    device: float  # of one GPU, or of main memory if it has no GPU
    devices: int
    host: float  # main memory beside its GPUs
    disk: float

    @property
    def for_weights(self) -> float:
        return self.devices * SHARE_FOR_WEIGHTS * (self.device - LIBRARIES)


class Offloaded(NamedTuple):
    in_main_memory: float
    on_disk: float
    seconds: float  # that the job waits for them


def devices_for(need: Need, room: Room) -> int:
    """How many such devices hold the weights."""
    return math.ceil(need.peak.weights / room._replace(devices=1).for_weights)


def offloaded(need: Need, room: Room) -> Offloaded | None:
    if not need.passes or (excess := need.peak.weights - room.for_weights) <= 0:
        return None
    held = min(excess, SHARE_FOR_WEIGHTS * room.host)
    seconds = need.passes * (held / FROM_MAIN_MEMORY + (excess - held) / FROM_DISK)
    return Offloaded(held, excess - held, seconds)


def refusal(need: Need, room: Room) -> str | None:
    """Why a job cannot fit, or None. A batch does not count, since it can be split."""
    if LIBRARIES + need.peak.least > room.device:
        size, has = LIBRARIES + need.peak.least, room.device
        what = "its longest dialog"
        remedy = f"Let it read fewer tokens with --set models.{need.model}.positions=NUMBER"
    elif not need.passes and LIBRARIES + need.peak.weights > room.device:
        size, has, what = need.peak.total, room.device, NAMES[need.kind]
        remedy = need.remedy(room.device)
    elif (rest := offloaded(need, room)) and rest.on_disk > room.disk:
        size, has, what = rest.on_disk, room.disk, "offloading its weights to disk"
        remedy = "Set XDG_CACHE_HOME to a folder on a larger disk."
    else:
        return None
    return (
        f"`{need.model}` needs about {size / 1e9:.1f} GB for {what}, and there are "
        f"{has / 1e9:.1f} GB.\n{remedy}\nTo try all the same, set resources.{need.kind}.memory_gb "
        "to what a job may have."
    )
