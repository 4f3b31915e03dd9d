"""Where a sweep runs: in this process, on a Ray of its own, or on a cluster.

Nothing is started or asked before it is needed, so a finished sweep never touches Ray.
"""

import math
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from sweeper.errors import BadInput
from sweeper.plan import memory, room
from sweeper.plan.plan import Plan
from sweeper.report.text.wording import duration
from sweeper.run import inline, ray_runtime
from sweeper.run.dispatch import Work
from sweeper.run.resources import Machine, Placement
from sweeper.space.schema import Needs, Resources, Space
from trainables import machine, worker
from trainables.probes.methods import method_named
from trainables.store.entries import MachineError, Store

SECONDS_TO_JOIN = 1200  # a lab's machines install torch on their first `ray up`
SECONDS_BETWEEN_REMINDERS = 300
CORES_FOR_USE = 4  # a single long job would leave a laptop's other cores idle


class Backend(ABC):
    space: Space
    workers: int  # how many jobs may run at once

    @cached_property
    @abstractmethod
    def placement(self) -> Placement:
        """What each kind of job asks for. It raises if no machine can ever give that."""

    @cached_property
    def hardware(self) -> dict[str, Any]:
        return _hardware(self.placement.uses_gpus)

    def make_room(self, plan: Plan) -> list[str]:
        """Reserve memory or GPUs for the large jobs, and return a message for each that cannot fit.

        What `resources` sets is left as it is.
        """
        placement, resources = self.placement, self.space.resources
        needs = list(memory.needs(plan, placement.on_gpu))
        for need in needs:
            if need.passes and placement.on_gpu(need.kind) and resources.gpus(need.kind) is None:
                placement.widen(need.kind, room.devices_for(need, self._room(need.kind)))
        open_needs = [n for n in needs if not getattr(resources, n.kind).memory_gb]
        for kind, peak in memory.highest(open_needs).items():
            if peak > ray_runtime.BYTES_PER_WORKER and not placement.on_gpu(kind):
                placement.reserve(kind, peak)
        refusals = (room.refusal(need, self._room(need.kind)) for need in open_needs)
        return list(dict.fromkeys(filter(None, refusals)))

    def spreading(self, plan: Plan) -> Iterator[str]:
        """A note on each model that one device does not hold. Call it after `make_room`."""
        longest = sorted(memory.needs(plan, self.placement.on_gpu), key=lambda need: need.passes)
        for need in {(need.model, need.kind): need for need in longest}.values():
            has, weights = self._room(need.kind), need.peak.weights
            start = (
                f"Note: for {memory.NAMES[need.kind]}, the {weights / 1e9:.1f} GB of {need.model}"
            )
            if rest := room.offloaded(need, has):
                places = {"in main memory": rest.in_main_memory, "on disk": rest.on_disk}
                parts = (f"{size / 1e9:.1f} GB {place}" for place, size in places.items() if size)
                yield (
                    f"{start} do not fit, so {' and '.join(parts)} are read again for each batch. "
                    f"That adds about {duration(rest.seconds)} to each task. {need.remedy(0)}"
                )
            elif need.passes and room.devices_for(need, has) > 1:
                yield f"{start} are spread over {has.devices} GPUs."

    def _room(self, kind: str) -> room.Room:
        found, gpus = self.hardware, math.ceil(self.placement.requests[kind].gpus)
        if gpus:
            return room.Room(found["gpu_memory"], gpus, found["memory"], found["disk"])
        return room.Room(found["memory"], 1, 0, found["disk"])

    def start(self) -> None:  # noqa: B027 (only a local Ray has anything to start)
        """Start whatever must be running before the first job."""

    def run(self, work: Work, tick: Callable[[], None]) -> None:
        """Run jobs until none is left that can run."""
        from sweeper.run import ray_tune

        ray_tune.run(work, self.placement, self.workers, tick)


class Inline(Backend):
    """A job has the whole machine, and its GPUs if it has any, whatever `resources` says.

    Encodings and regressions may use all of `cores`. Adam would magnify the rounding that the
    number of threads changes.
    """

    workers = 1

    def __init__(self, space: Space, cores: int = 1) -> None:
        self.space, self.cores = space, max(cores, space.threads)

    @staticmethod
    def can_run(space: Space) -> bool:
        """Whether Ray is not needed: no training is data-parallel, and `resources` is unset."""
        stages = (stage for model in space.models for stage in model.stages.values())
        is_serial = all(stage.data_parallel == 1 for stage in stages)
        return is_serial and space.resources == Resources()

    @cached_property
    def placement(self) -> Placement:
        from trainables.training import gpu

        for model in self.space.models:
            for name, stage in model.stages.items():
                if stage.data_parallel > 1:
                    raise BadInput(
                        f"`{model.name}` is to train on {stage.data_parallel} workers, and an "
                        "inline sweep is one process.\nRun it on Ray, or with "
                        f"--set models.{model.name}.{name}.data_parallel=1"
                    )
        here = Machine(self.cores, gpu.count(), math.inf)
        resources = Resources(encode=Needs(cpus=self.cores), use=Needs(cpus=self.cores))
        if not any(method_named(method.name).seeded for method in self.space.methods):
            resources = resources.model_copy(update={"pooled_probe": resources.encode})
        return Placement(resources, self.space.threads, [here])

    def run(self, work: Work, tick: Callable[[], None]) -> None:
        inline.run(work, self.placement, tick)


class LocalRay(Backend):
    def __init__(
        self, space: Space, workers: int | None, stack: ExitStack, *, worker_output: bool = True
    ) -> None:
        self.space, self.stack, self.worker_output = space, stack, worker_output
        self.workers = workers or ray_runtime.local_workers(space.threads)
        # Cores can be shared, so any number of them may be asked for.
        self.cpus = max(
            self.workers * space.threads, *(own.cpus or 0 for _, own in space.resources)
        )

    @cached_property
    def placement(self) -> Placement:
        from trainables.training import gpu

        ray_runtime.refuse_a_running_ray()
        for_jobs = machine.memory() * ray_runtime.SHARE_OF_MEMORY_FOR_JOBS
        placement = _checked(self.space, [Machine(self.cpus, gpu.count(), for_jobs)])
        if self.space.use and not (self.space.resources.use.cpus or placement.on_gpu("use")):
            jobs = len(self.space.tasks) * sum(not m.is_baseline for m in self.space.models)
            cores = max(self.space.threads, min(self.cpus // max(jobs, 1), CORES_FOR_USE))
            placement.requests["use"] = placement.requests["use"]._replace(cpus=cores)
        return placement

    def start(self) -> None:
        for_jobs = self.placement.machines[0].memory
        self.stack.enter_context(
            ray_runtime.local(self.cpus, for_jobs, worker_output=self.worker_output)
        )


class RayCluster(Backend):
    def __init__(
        self,
        space: Space,
        workers: int | None,
        stack: ExitStack,
        *,
        address: str,
        store: Store,
        say: Callable[[str], None],
        worker_output: bool = True,
    ) -> None:
        self.worker_output = worker_output
        self.space, self.stack, self.address = space, stack, address
        self.store, self.say, self._workers = store, say, workers

    @cached_property
    def placement(self) -> Placement:
        self.stack.enter_context(ray_runtime.joined(self.address, worker_output=self.worker_output))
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

    @cached_property
    def workers(self) -> int:  # type: ignore[override]
        return self._workers or max(map(self.placement.room_for, self.placement.requests.values()))

    @cached_property
    def hardware(self) -> dict[str, Any]:
        """A worker's hardware. The autoscaler may have to start a worker to find it out.

        It also checks that every machine that takes jobs sees a store entry written just now.
        """
        cpus, gpus, _ = self.placement.heaviest
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        key = f"roll-call/{uuid.uuid4().hex}"
        self.store.put(key, {})
        try:
            ask = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1)(_hardware)
            hardware = answer_of(ask.remote(gpus > 0), self.say)
            look = ray.remote(num_cpus=0)(worker.check_sees)
            for node in (node for node in ray.nodes() if node["Alive"] and _machine(node).cpus):
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
                ray.get(look.options(scheduling_strategy=there).remote(self.store.uri, key))
        except ray.exceptions.RayTaskError as error:
            raise BadInput(f"A worker failed the check: {error.cause}") from error
        finally:
            self.store.remove(key)
        return hardware


def answer_of(task: Any, say: Callable[[str], None]) -> Any:
    """The result of one of Ray's tasks. A long wait for it is reported again and again."""
    import ray

    started, patience = time.monotonic(), 15
    while not ray.wait([task], timeout=patience)[0]:
        say(waiting(time.monotonic() - started))
        patience = SECONDS_BETWEEN_REMINDERS
    return ray.get(task)


def waiting(seconds: float) -> str:
    return (
        f"Waiting for a worker, for {duration(seconds)} so far. `ray status` shows what has been "
        "asked for, and whether the autoscaler can get it."
    )


def machines_of(nodes: Sequence[Mapping[str, Any]], launched: Mapping[str, Any]) -> list[Machine]:
    """The cluster's machines, from Ray's nodes and the file that `ray up` launched it with."""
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
    placement = Placement(space.resources, space.threads, machines)
    if problems := list(placement.problems(space)):
        raise BadInput(*problems)
    return placement


def _hardware(gpu: bool) -> dict[str, Any]:
    from trainables.training.device import describe, gpu_memory, has_bf16
    from trainables.training.gpu import fault

    if gpu and (found := fault()):
        raise MachineError(found)
    return {
        "name": describe(gpu=gpu),
        "bf16": has_bf16(gpu=gpu),
        "memory": machine.memory(),
        "disk": machine.free_scratch(),
        "gpu_memory": gpu_memory() if gpu else 0,
    }
