"""A sweep from start to end: check, plan, run, summarize."""

import platform
import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from rich.console import Console

from sweeper.commands import plan_text, terminal
from sweeper.commands.progress import Meter
from sweeper.errors import BadInput
from sweeper.execution import ray_runtime
from sweeper.execution.backends import Backend, LocalRay, RayCluster
from sweeper.output.folder import LOG, RESERVED, exclusive, open_store
from sweeper.output.publish import Publisher
from sweeper.planning.forecast import Forecast
from sweeper.planning.job_results import JobResults
from sweeper.planning.plan import Plan
from sweeper.preflight import check, pretrained
from sweeper.preflight.inputs import FILE, SweepInputs
from sweeper.preflight.pins import Pins
from sweeper.summary.tables.terminal import render
from trainables import uploads
from trainables.data.download import default_folder
from trainables.store import Store

LIBRARIES = ("torch", "transformers", "accelerate", "ray", "optuna", "mlflow")
MOST_JOBS = 1_000_000
SECONDS_BETWEEN_SYNCS = 20


@dataclass(frozen=True, kw_only=True)
class Options:
    """Where and how a sweep runs. None of it can change a result."""

    out: Path
    data_dir: Path | None = None
    workers: int | None = None
    address: str | None = None
    tracking_uri: str | None = None
    dry_run: bool = False
    program: str = "sweeper"  # as the user types it


def sweep(inputs: SweepInputs, options: Options) -> bool:
    """Run a space, or carry on where it stopped. Returns whether all of it is complete."""
    if inputs.name in RESERVED:
        raise BadInput(f"--out keeps `{inputs.name}` for itself. Give the space another name.")
    folder = options.out / inputs.name
    with exclusive(options.out):
        folder.mkdir(exist_ok=True)
        with terminal.chatter_to(folder / LOG) as screen:
            with ExitStack() as stack:  # Ray's lifetime
                store = open_store(inputs, options.out)
                site = _site(inputs, options, store, stack, screen)
                plan = _checked_plan(inputs, options, store, site, screen)
                if options.dry_run:
                    return True
                inputs.save(options.out)
                publisher = Publisher(plan, options.out, options.tracking_uri)
                if plan.advance():
                    _execute(plan, site, publisher, screen)
            return _conclude(plan, options, publisher, screen)


def _site(
    inputs: SweepInputs, options: Options, store: Store, stack: ExitStack, screen: Console
) -> Backend:
    if address := ray_runtime.address_of(options.address):
        return RayCluster(
            inputs.space, options.workers, stack, address=address, store=store, say=screen.print
        )
    return LocalRay(inputs.space, options.workers, stack)


def _checked_plan(
    inputs: SweepInputs, options: Options, store: Store, site: Backend, screen: Console
) -> Plan:
    pins = Pins(options.out)
    data = check.DataFolder(default_folder(), partial(terminal.fetch_with_bars, screen=screen))
    if options.data_dir:
        data = check.DataFolder(options.data_dir, None)
    if problems := check.gather(inputs, data, store, pins, lambda: site.hardware["bf16"]):
        raise BadInput(*problems)

    plan = Plan(inputs, JobResults(store))
    if (count := plan.most_jobs()) > MOST_JOBS:
        raise BadInput(
            f"The space has {count:,} jobs, and a sweep may have {MOST_JOBS:,}. Split it."
        )
    work = plan.advance()
    inputs.environment = _environment(inputs, options.out, site, fresh=work)
    gpu = work and site.placement.uses_gpus
    tallies = Forecast(plan, gpu=gpu).tallies()
    if problems := plan_text.disk_problems(tallies, store):
        raise BadInput(*problems)
    for line in plan_text.lines(plan, tallies, _long_jobs_at_once(site) if work else 1, gpu=gpu):
        screen.print(line)
    if not work or options.dry_run:
        return plan

    for model in (m for m in inputs.space.models if m.name in inputs.checkpoints):
        checkpoint = inputs.checkpoints[model.name]
        if checkpoint.on_hub and not checkpoint.files:
            screen.print(f"Fetching {checkpoint.path}")
        inputs.checkpoints[model.name] = checkpoint = pretrained.fetch(model, checkpoint, pins)
        pretrained.check_layout(model, checkpoint)
    if isinstance(site, RayCluster):
        for checkpoint in inputs.checkpoints.values():
            uploads.send(store, checkpoint.identity, pretrained.files_of(checkpoint))
        for vectors in inputs.vectors.values():
            uploads.send(store, vectors.identity, [Path(vectors.path)])
        store.close()
    return Plan(inputs, plan.results)  # its jobs now name the files


def _long_jobs_at_once(site: Backend) -> int:
    return min(site.workers, site.placement.room_for(site.placement.heaviest))


def _environment(inputs: SweepInputs, out: Path, site: Backend, *, fresh: bool) -> dict[str, str]:
    """That of the last run that computed something."""
    if not fresh and (out / inputs.name / FILE).exists():
        return SweepInputs.load(out, inputs.name).environment
    hardware = site.hardware["name"] if fresh else "unknown: every result was in the store already"
    machine = {"hardware": hardware, "precision": inputs.precision}
    machine |= {"threads per job": str(inputs.space.threads), "python": platform.python_version()}
    return machine | {library: version(library) for library in LIBRARIES}


def _execute(plan: Plan, site: Backend, publisher: Publisher, screen: Console) -> None:
    started = time.monotonic()
    site.start()
    from sweeper.execution import ray_tune

    forecast = Forecast(plan, gpu=site.placement.uses_gpus)
    meter = Meter(screen, forecast.tallies(), _long_jobs_at_once(site))
    show = _at_most_every(1, lambda: meter.update(forecast.tallies()))
    sync = _at_most_every(SECONDS_BETWEEN_SYNCS, publisher.interim)

    def tick() -> None:
        show()
        sync()

    with meter.bars:
        ray_tune.run(plan, forecast, site.placement, site.workers, tick)
        meter.update(forecast.tallies())
    screen.print(plan_text.effort(plan, time.monotonic() - started, site.workers))


def _at_most_every(seconds: float, action: Callable[[], None]) -> Callable[[], None]:
    """Less often still if it is slow, so that it takes a tenth of the driver's time at most."""
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if (started := time.monotonic()) >= due:
            action()
            due = started + max(seconds, 10 * (time.monotonic() - started))

    return when_due


def _conclude(plan: Plan, options: Options, publisher: Publisher, screen: Console) -> bool:
    outcome, results = publisher.final(), plan.results
    screen.print()
    screen.print(render([outcome]), soft_wrap=False)
    failures = list(plan_text.failures(plan, publisher.folder / LOG))
    for line in failures:
        screen.print(line, style="red")
    if publisher.trouble:
        screen.print(f"MLflow is behind, and the next run will catch up: {publisher.trouble}")
    reused = len(plan.finished_jobs().keys() - results.fresh)
    screen.print(f"{len(results.fresh)} jobs run, {reused} reused, {len(results.failures)} failed")
    screen.print(f"Report: {publisher.report}")
    command = ["ui", "--out", str(options.out)]
    command += ["--tracking-uri", options.tracking_uri] if options.tracking_uri else []
    screen.print(f"MLflow: {options.program} {shlex.join(command)}")
    return not failures
