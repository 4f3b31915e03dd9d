"""What each kind of job asks for, and whether the machines can ever give it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sweeper.space.schema import Resources, Space
from trainables.jobs import Job, Probe, Snapshot, Transfer, is_light

GPU_SHARE_OF_A_POOLED_PROBE = 0.25


class Request(NamedTuple):
    cpus: int
    gpus: float
    memory: float  # bytes


@dataclass(frozen=True)
class Machine:
    """A machine that is up, or a kind of machine of which the autoscaler may start `count`."""

    cpus: float
    gpus: float
    memory: float
    count: int = 1

    def room_for(self, request: Request) -> int:
        offers = zip((self.cpus, self.gpus, self.memory), request, strict=True)
        return self.count * min(int(offer / asked + 1e-9) for offer, asked in offers if asked)


def kind_of(job: Job) -> str:
    """The field of `Resources` that applies to the job."""
    if is_light(job):
        return "pooled_probe"
    if isinstance(job, Probe | Transfer):
        return "decoder_probe"
    return "finetune" if isinstance(job, Snapshot) else job.stage


class Placement:
    def __init__(self, resources: Resources, threads: int, machines: Sequence[Machine]) -> None:
        self.machines = machines
        has_gpus = any(machine.gpus and machine.count for machine in machines)
        self.requests: dict[str, Request] = {}
        for kind, own in resources:
            usual = GPU_SHARE_OF_A_POOLED_PROBE if kind == "pooled_probe" else 1
            gpus = usual * has_gpus if (asked := resources.gpus(kind)) is None else asked
            self.requests[kind] = Request(own.cpus or threads, gpus, own.memory_gb * 1e9)

    @property
    def uses_gpus(self) -> bool:
        return any(request.gpus for request in self.requests.values())

    @property
    def heaviest(self) -> Request:
        """Of the jobs that every sweep may have."""
        usual = (request for kind, request in self.requests.items() if kind != "use")
        return max(usual, key=lambda request: (request.gpus, request.cpus, request.memory))

    def on_gpu(self, kind: str) -> bool:
        return self.requests[kind].gpus > 0

    def reserve(self, kind: str, memory: float) -> None:
        """Request memory for a kind of job, so that only as many run as fit, but at least one."""
        request = self.requests[kind]
        most = max(machine.memory for machine in self.machines if machine.room_for(request))
        if math.isfinite(most):
            self.requests[kind] = request._replace(memory=int(min(memory, most)))

    def widen(self, kind: str, gpus: int) -> None:
        """Request so many GPUs for a kind of job, or as many as one machine has."""
        most = int(max(machine.gpus for machine in self.machines if machine.count))
        if (request := self.requests[kind]).gpus < min(gpus, most):
            self.requests[kind] = request._replace(gpus=min(gpus, most))

    def room_for(self, request: Request) -> int:
        """How many such jobs can run at once."""
        return sum(machine.room_for(request) for machine in self.machines)

    def problems(self, space: Space) -> Iterator[str]:
        for kind, request in self.requests.items():
            if not self.room_for(request):
                offers = dict.fromkeys(_in_words(m.cpus, m.gpus, m.memory) for m in self.machines)
                yield (
                    f"A job of resources.{kind} asks for {_in_words(*request)}, which no machine "
                    f"here can ever give. They have {'; '.join(offers)}.\n"
                    f"Ask for less, as with --set resources.{kind}.gpus=0, or add a machine."
                )
        room = self.room_for(self.requests["finetune"])
        for model in space.models:
            for name, stage in model.stages.items():
                if stage.data_parallel > 1 and 0 < self.requests["finetune"].gpus < 1:
                    yield (
                        f"The data-parallel workers of `{model.name}` cannot share a GPU.\n"
                        "Set resources.finetune.gpus=1."
                    )
                elif 0 < room < stage.data_parallel:
                    yield (
                        f"`{model.name}` is to train on {stage.data_parallel} workers, and there "
                        f"is room for {room}.\nLower models.{model.name}.{name}.data_parallel."
                    )


def _in_words(cpus: float, gpus: float, memory: float) -> str:
    return f"{cpus:g} CPU, {gpus:g} GPU" + (f", {memory / 1e9:.0f} GB" if memory else "")
