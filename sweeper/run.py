"""A sweep from start to end: check, plan, run, summarize."""

import platform
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout
from rich.console import Console

from sweeper import briefing, check, checkpoints, cluster, terminal
from sweeper.collect import collect
from sweeper.errors import BadInput
from sweeper.forecast import Forecast
from sweeper.inputs import FILE, Inputs
from sweeper.pins import Pins
from sweeper.plan import Plan
from sweeper.publish import Publisher
from sweeper.results import Results
from sweeper.summary.terminal import render
from trainables.data.download import default_folder
from trainables.jobs import Precision
from trainables.store import Store

LIBRARIES = ("torch", "transformers", "accelerate", "ray", "optuna", "mlflow")
RESERVED = ("store", "artifacts", "mlflow.db", "pins.json")
SECONDS_BETWEEN_SYNCS = 20
FAILURES_SHOWN = 10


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
        with terminal.chatter_to(folder / "sweep.log") as screen:
            plan = _checked_plan(inputs, options, screen)
            if options.dry_run:
                return True
            inputs.save(options.out)
            publisher = Publisher(options.out, inputs.name, options.tracking_uri)
            if plan.advance():
                _execute(plan, options, publisher, screen)
            return _conclude(plan, options, publisher, screen)


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """One writer to an output folder at a time. The lock ends with its process."""
    lock = FileLock(out / ".lock", timeout=0)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise BadInput(
            f"Another sweep is using {out}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise BadInput(f"--out {out} cannot be written: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def open_store(inputs: Inputs, out: Path) -> Store:
    try:
        return Store(inputs.storage or str(out / "store")).open()
    except (OSError, ValueError, ImportError) as error:
        raise BadInput(f"The store {inputs.storage or out} cannot be used: {error}") from error


def _checked_plan(inputs: Inputs, options: Options, screen: Console) -> Plan:
    store, pins = open_store(inputs, options.out), Pins(options.out)
    data = check.DataFolder(default_folder(), partial(terminal.fetch_with_bars, screen=screen))
    if options.data_dir:
        data = check.DataFolder(options.data_dir, None)
    problems = check.gather(inputs, data, store, pins)
    if problems:
        raise BadInput(*problems)
    inputs.precision = _precision(inputs, pins)

    plan = Plan(inputs, Results(store))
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
            inputs.checkpoints[model.name] = checkpoints.fetch(model, checkpoint, pins)
        plan = Plan(inputs, plan.results)  # its jobs now name the files
    inputs.environment = _environment(inputs, options.out, fresh=work)
    return plan


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _precision(inputs: Inputs, pins: Pins) -> Precision:
    if inputs.space.precision != "auto":
        return inputs.space.precision
    if pins.get("precision") is None:
        from trainables.training.device import has_bf16

        pins.set("precision", "bf16" if has_bf16() else "fp32")
    return pins.get("precision")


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

        forecast = Forecast(plan, gpu=machines.gpus)
        meter = terminal.Meter(screen, forecast.tallies(), machines.workers)
        show = _at_most_every(1, lambda: meter.update(forecast.tallies()))
        sync = _at_most_every(SECONDS_BETWEEN_SYNCS, lambda: publisher.interim(collect(plan)))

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
    outcome, results = collect(plan), plan.results
    report = publisher.final(outcome)
    screen.print()
    screen.print(render([outcome]), soft_wrap=False)
    failures: dict[str, list[str]] = {}
    for cell in outcome.cells:
        if cell.state != "complete":
            failures.setdefault(cell.reason, []).append(" / ".join(cell.coordinates))
    for subject in plan.subjects:
        if subject.models and subject.process.failure:
            failures.setdefault(subject.process.failure, []).append(
                f"{subject.spec.name}'s perplexity"
            )
    for reason, names in list(failures.items())[:FAILURES_SHOWN]:
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        screen.print(f"Incomplete: {names[0]}{more}: {reason}", style="red")
    if failures:
        screen.print(f"Details are in {report.with_name('sweep.log')}")
    if publisher.trouble:
        screen.print(f"MLflow is behind, and the next run will catch up: {publisher.trouble}")
    reused = len(plan.finished_jobs().keys() - results.fresh)
    screen.print(f"{len(results.fresh)} jobs run, {reused} reused, {len(results.failures)} failed")
    screen.print(f"Report: {report}")
    command = f"{options.program} ui --out {shlex.quote(str(options.out))}"
    screen.print(f"MLflow: {options.tracking_uri or command}")
    return not failures
