"""Where a sweep runs: this machine, or a cluster with the workers that it has or can start.

Nothing is started or asked before it is needed, so a finished sweep never touches Ray.
"""

import math
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import psutil

from sweeper.config.space import Space
from sweeper.errors import BadInput
from sweeper.execution import ray_runtime
from sweeper.execution.resources import Machine, Placement
from trainables import worker
from trainables.store import Store

SECONDS_TO_JOIN = 1200  # a lab's machines install torch on their first `ray up`


class LocalRay:
    def __init__(self, space: Space, workers: int | None, stack: ExitStack) -> None:
        self.space, self.stack = space, stack
        self.workers = workers or ray_runtime.local_workers(space.threads)
        # Cores can be shared, so any number of them may be asked for.
        self.cpus = max(
            self.workers * space.threads, *(own.cpus or 0 for _, own in space.resources)
        )

    @cached_property
    def placement(self) -> Placement:
        import torch

        memory = psutil.virtual_memory().total * ray_runtime.SHARE_OF_MEMORY_FOR_JOBS
        return _checked(self.space, [Machine(self.cpus, torch.cuda.device_count(), memory)])

    @cached_property
    def hardware(self) -> dict[str, Any]:
        return _hardware(self.placement.uses_gpus)

    def start(self) -> None:
        self.stack.enter_context(ray_runtime.local(self.cpus, self.placement.machines[0].memory))


class RayCluster:
    def __init__(
        self,
        space: Space,
        workers: int | None,
        stack: ExitStack,
        *,
        address: str,
        store: Store,
        say: Callable[[str], None],
    ) -> None:
        self.space, self.stack, self.address = space, stack, address
        self.store, self.say, self._workers = store, say, workers

    @cached_property
    def placement(self) -> Placement:
        self.stack.enter_context(ray_runtime.joined(self.address))
        import ray

        launched = ray_runtime.launch_config()
        if launched.get("provider", {}).get("worker_ips") and len(ray.nodes()) == 1:
            # `ray up` returns before they join, and nothing says what they have until they do.
            self.say("Waiting for the first worker to join; `ray monitor` shows its setup.")
            deadline = time.monotonic() + SECONDS_TO_JOIN
            while len(ray.nodes()) == 1:
                if time.monotonic() > deadline:
                    raise BadInput("No worker has joined the cluster. `ray monitor` says why.")
                time.sleep(1)
        return _checked(self.space, machines_of(ray.nodes(), launched))

    @property
    def workers(self) -> int:
        return self._workers or max(map(self.placement.room_for, self.placement.requests.values()))

    @cached_property
    def hardware(self) -> dict[str, Any]:
        """A worker's, for which the autoscaler may have to start one. Every machine that takes
        jobs must also see an entry that was written just now.
        """
        cpus, gpus, _ = self.placement.heaviest
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        key = f"roll-call/{uuid.uuid4().hex}"
        self.store.put(key, {})
        try:
            ask = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1)(_hardware)
            if not ray.wait([answer := ask.remote(gpus > 0)], timeout=15)[0]:
                self.say("Waiting for a worker; `ray status` shows what the autoscaler is doing.")
            hardware = ray.get(answer)
            look = ray.remote(num_cpus=0)(worker.check_sees)
            for node in (node for node in ray.nodes() if node["Alive"] and _machine(node).cpus):
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
                ray.get(look.options(scheduling_strategy=there).remote(self.store.uri, key))
        except ray.exceptions.RayTaskError as error:
            raise BadInput(f"A worker failed the check: {error.cause}") from error
        finally:
            self.store.remove(key)
        return hardware

    def start(self) -> None:
        """It was joined for the check."""


Backend = LocalRay | RayCluster


def machines_of(nodes: Sequence[Mapping[str, Any]], launched: Mapping[str, Any]) -> list[Machine]:
    """From Ray's nodes, and the file that `ray up` launched the cluster with."""
    alive = [node for node in nodes if node["Alive"]]
    heads = [_machine(node) for node in alive if ray_runtime.HEAD in node["Resources"]]
    workers = [_machine(node) for node in alive if ray_runtime.HEAD not in node["Resources"]]
    promised = [
        _machine(
            {"Resources": kind["resources"]}, min(kind["max_workers"], launched["max_workers"])
        )
        for name, kind in launched.get("available_node_types", {}).items()
        if name != launched["head_node_type"] and kind.get("resources")
    ]
    # A lab's machines that are still being set up are taken to be like the last that joined.
    awaited = len(launched.get("provider", {}).get("worker_ips", ())) - len(workers)
    return heads + (promised or workers + workers[-1:] * awaited)


def _machine(node: Mapping[str, Any], count: int = 1) -> Machine:
    has = node["Resources"]
    return Machine(has.get("CPU", 0), has.get("GPU", 0), has.get("memory", math.inf), count)


def _checked(space: Space, machines: Sequence[Machine]) -> Placement:
    placement = Placement(space, machines)
    if problems := list(placement.problems()):
        raise BadInput(*problems)
    return placement


def _hardware(gpu: bool) -> dict[str, Any]:
    from trainables.training.device import describe, has_bf16

    return {"name": describe(gpu=gpu), "bf16": has_bf16(gpu=gpu)}
