"""A sweep from start to end: check, plan, run, summarize."""

import platform
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from rich.console import Console

from sweeper import briefing, check, cluster, pretrained, terminal
from sweeper.errors import BadInput
from sweeper.folder import LOG, RESERVED, exclusive, open_store
from sweeper.forecast import Forecast
from sweeper.inputs import FILE, Inputs
from sweeper.pins import Pins
from sweeper.plan import Plan
from sweeper.publish import Publisher
from sweeper.results import Results
from sweeper.summary.terminal import render
from trainables.data.download import default_folder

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


def sweep(inputs: Inputs, options: Options) -> bool:
    """Run a space, or carry on where it stopped. Returns whether all of it is complete."""
    if inputs.name in RESERVED:
        raise BadInput(f"--out keeps `{inputs.name}` for itself. Give the space another name.")
    folder = options.out / inputs.name
    with exclusive(options.out):
        folder.mkdir(exist_ok=True)
        with terminal.chatter_to(folder / LOG) as screen:
            plan = _checked_plan(inputs, options, screen)
            if options.dry_run:
                return True
            inputs.save(options.out)
            publisher = Publisher(plan, options.out, options.tracking_uri)
            if plan.advance():
                _execute(plan, options, publisher, screen)
            return _conclude(plan, options, publisher, screen)


def _checked_plan(inputs: Inputs, options: Options, screen: Console) -> Plan:
    store, pins = open_store(inputs, options.out), Pins(options.out)
    data = check.DataFolder(default_folder(), partial(terminal.fetch_with_bars, screen=screen))
    if options.data_dir:
        data = check.DataFolder(options.data_dir, None)
    problems = check.gather(inputs, data, store, pins)
    if problems:
        raise BadInput(*problems)

    plan = Plan(inputs, Results(store))
    if (count := plan.most_jobs()) > MOST_JOBS:
        raise BadInput(
            f"The space has {count:,} jobs, and a sweep may have {MOST_JOBS:,}. Split it."
        )
    work = plan.advance()
    gpu = work and _has_gpu()
    tallies = Forecast(plan, gpu=gpu).tallies()
    if problems := briefing.disk_problems(tallies, store):
        raise BadInput(*problems)
    workers = options.workers or (1 if gpu else cluster.local_workers(inputs.space.threads))
    on_cluster = cluster.address_of(options.address) is not None
    for line in briefing.lines(plan, tallies, workers, gpu=gpu or on_cluster):
        screen.print(line)

    if work and not options.dry_run:
        for model in (m for m in inputs.space.models if m.name in inputs.checkpoints):
            checkpoint = inputs.checkpoints[model.name]
            if checkpoint.on_hub and not checkpoint.files:
                screen.print(f"Fetching {checkpoint.path}")
            inputs.checkpoints[model.name] = pretrained.fetch(model, checkpoint, pins)
            pretrained.check_layout(model, checkpoint)
        plan = Plan(inputs, plan.results)  # its jobs now name the files
    inputs.environment = _environment(inputs, options.out, fresh=work)
    return plan


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _environment(inputs: Inputs, out: Path, *, fresh: bool) -> dict[str, str]:
    """That of the last run that computed something."""
    if not fresh and (out / inputs.name / FILE).exists():
        return Inputs.load(out, inputs.name).environment
    from trainables.training.device import describe

    machine = {"hardware": describe(), "precision": inputs.precision}
    machine |= {"threads per job": str(inputs.space.threads), "python": platform.python_version()}
    return machine | {library: version(library) for library in LIBRARIES}


def _execute(plan: Plan, options: Options, publisher: Publisher, screen: Console) -> None:
    address = cluster.address_of(options.address)
    with cluster.connect(address, options.workers, plan.inputs.space.threads) as machines:
        from sweeper import tuning  # imports Ray, which `connect` has to do first

        if address:
            found = "on its GPUs" if machines.gpus else "on CPUs: it has no GPU at this moment"
            screen.print(f"The cluster runs {machines.workers} jobs at a time, {found}.")
        forecast = Forecast(plan, gpu=machines.gpus)
        meter = terminal.Meter(screen, forecast.tallies(), machines.workers)
        show = _at_most_every(1, lambda: meter.update(forecast.tallies()))
        sync = _at_most_every(SECONDS_BETWEEN_SYNCS, publisher.interim)

        def tick() -> None:
            show()
            sync()

        with meter.bars:
            tuning.run(plan, forecast, machines, tick)
            meter.update(forecast.tallies())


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
    failures = list(briefing.failures(plan, publisher.folder / LOG))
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
