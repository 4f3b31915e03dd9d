"""The command `doctor`: whether this machine, or each kind of node, can run every stage."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from sweeper.cli.app import app
from sweeper.display import terminal
from sweeper.environment import quiet
from sweeper.errors import BadInput

if TYPE_CHECKING:
    from trainables.doctor.trial import Diagnosis


@app.command
def doctor(*, address: str | None = None) -> int:
    """Try every stage and model family at tiny size on this machine's device. It downloads nothing.

    Parameters
    ----------
    address
        A Ray cluster, to try each kind of its nodes instead. It is found as for a sweep.
    """
    from sweeper.run import ray_runtime
    from trainables.doctor.trial import examine

    screen, is_sound = terminal.console(), True
    screen.print("Trying every stage on tiny models of each family. This takes a minute or two.")
    address = ray_runtime.address_of(address)
    with quiet():
        found = _on_nodes(address, screen.print) if address else [("This machine", examine())]
        for title, diagnosis in found:
            screen.print(f"\n{title}: {diagnosis.machine}")
            _show(diagnosis, screen)
            is_sound &= diagnosis.is_sound
    return 0 if is_sound else 1


def _on_nodes(address: str, say: Callable[[str], None]) -> Iterator[tuple[str, "Diagnosis"]]:
    """Examine one node of each kind that takes jobs. The autoscaler starts any that is not up."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from sweeper.run import ray_runtime
    from sweeper.run.backends import answer_of, machines_of
    from trainables.doctor.trial import examine

    with ray_runtime.joined(address, worker_output=False):
        kinds: dict[tuple[float, float, str], dict[str, Any]] = {}
        for node in (node for node in ray.nodes() if node["Alive"]):
            has = node["Resources"]
            card = "".join(n.split(":")[1] for n in has if n.startswith("accelerator_type:"))
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            kinds[has.get("CPU", 0), has.get("GPU", 0), card] = {"scheduling_strategy": there}
        for machine in machines_of(ray.nodes(), ray_runtime.launch_config()):
            if not any(kind[:2] == (machine.cpus, machine.gpus) for kind in kinds):
                kinds[machine.cpus, machine.gpus, ""] = {"num_cpus": machine.cpus}
        ask = ray.remote(max_calls=1)(examine)
        tasks = [
            (
                f"A node with {cpus:g} CPU and {gpus:g} GPU {card}".strip(),
                ask.options(num_gpus=min(gpus, 2), **where).remote(gpus > 0),
            )
            for (cpus, gpus, card), where in kinds.items()
            if cpus
        ]
        if not tasks:
            raise BadInput("The cluster has no node that takes jobs. Wait for its workers to join.")
        for title, task in tasks:
            yield title, answer_of(task, say)


def _show(diagnosis: "Diagnosis", screen: Console) -> None:
    if diagnosis.fault:
        screen.print(diagnosis.fault, style="red")
        return
    stages = list(dict.fromkeys(finding.stage for finding in diagnosis.findings))
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for found in diagnosis.findings:
        step = "ran" if found.step is None else f"{1000 * found.step:.1f}"
        rows.setdefault((found.family, found.precision), {})[found.stage] = (
            "FAILED" if found.fault else step
        )
    table = Table("Milliseconds a step", "", *stages, box=box.SIMPLE_HEAD)
    for names, row in rows.items():
        table.add_row(*names, *(row.get(stage, "") for stage in stages))
    screen.print(table)
    faults = [found for found in diagnosis.findings if found.fault]
    for found in faults:
        where = f"{found.family}, {found.stage} in {found.precision}"
        screen.print(f"{where}: {found.fault}", style="red")
    if not faults:
        screen.print(f"Everything agrees with the CPU in fp32, {_gaps(diagnosis)}.")
    elif all(found.precision == "bf16" for found in faults):
        screen.print("Only bf16 fails here, so run your sweeps with --set precision=fp32.")
    else:
        screen.print(
            "Install the versions in constraints.txt. If it still fails, report this output, and "
            "keep the failing kind of job off the GPU, as with --set resources.finetune.gpus=0."
        )


def _gaps(diagnosis: "Diagnosis") -> str:
    from trainables.doctor.trial import TOLERANCE

    largest: dict[str, float] = {}
    for found in diagnosis.findings:
        largest[found.precision] = max(largest.get(found.precision, 0), found.gap or 0)
    return " and ".join(
        f"within {largest[precision]:.1%} in {precision} ({allowed:.0%} is allowed)"
        for precision, allowed in TOLERANCE.items()
        if precision in largest
    )
