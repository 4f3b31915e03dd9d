"""A sweep from start to end: check, plan, run, publish."""

import platform
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.inputs import check, pretrained, readings
from sweeper.inputs.pinned import SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.plan.forecast import Forecast, disk_problems
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.results import naming, presence, record
from sweeper.results.folder import (
    LOG,
    RESERVED,
    Recorded,
    choose_text,
    exclusive,
    open_store,
    saved_in,
)
from sweeper.results.recording import record_of
from sweeper.run import ray_runtime
from sweeper.run.backends import Backend, Inline, LocalRay, RayCluster
from sweeper.run.dispatch import Work
from sweeper.run.listener import Listener
from sweeper.run.publish import Publisher
from sweeper.tracking.destination import Destination
from sweeper.version import our_version
from trainables.data.builtin.download import default_folder
from trainables.permissions import allowed_by, restrict
from trainables.store import uploads
from trainables.store.entries import Store

LIBRARIES = ("torch", "transformers", "accelerate", "ray", "optuna", "mlflow")
MOST_JOBS = 1_000_000
SECONDS_BETWEEN_RECORDS = 2
SECONDS_BETWEEN_SYNCS = 20
SECONDS_WORTH_RAY = 60  # of estimated work; Ray and its workers take about 20 to start
EMULATED = (
    "Warning: this sweep computes in bf16, as its space or the first sweep in its --out chose, and "
    "the {} has to emulate that, which is slow. With --set precision=fp32 each job is faster, but "
    "results that were computed in bf16 are not reused."
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Where and how a sweep runs. None of it can change a result."""

    out: Path
    data_dir: Path | None = None
    workers: int | None = None
    address: str | None = None
    tracking_uri: str | None = None
    dry_run: bool = False
    inline: bool = False
    is_question: bool = False  # a small question is not worth starting Ray for
    is_named: bool = False  # whether the user chose the name of its folder
    text: bool | None = None  # whether the report quotes examples; None keeps the last choice

    @property
    def destination(self) -> Destination:
        return Destination.of(self.tracking_uri, self.text)


def run(asked: SweepInputs, options: Options, listener: Listener) -> Recorded:
    """Run a space, or carry on where it stopped."""
    if asked.name in RESERVED:
        raise BadInput(f"--out keeps `{asked.name}` for itself. Give the space another name.")
    if options.inline and (options.address or (options.workers or 1) > 1):
        raise BadInput(
            "--inline runs one job at a time here, so it takes no --address or --workers."
        )
    with exclusive(options.out):
        asked = naming.placed(asked, options.out, is_named=options.is_named)
        (folder := options.out / asked.name).mkdir(exist_ok=True)
        (log := folder / LOG).touch()
        restrict(folder, allowed_by(asked.files, folder))
        with listener.attending(log), quiet(log):
            store = open_store(asked, options.out)
            with presence.announced(store, options.out), ExitStack() as ray_lifetime:
                backend = _backend(asked, options, store, ray_lifetime, listener)
                plan, backend = _checked_plan(asked, options, store, backend, listener)
                if not options.dry_run:
                    _run_and_publish(plan, backend, options, listener, ray_lifetime.close)
    return Recorded(folder, record_of(plan), plan.results)


def _run_and_publish(
    plan: Plan, backend: Backend, options: Options, listener: Listener, stop_ray: Callable[[], None]
) -> None:
    folder = options.out / plan.inputs.name

    def saved() -> Recorded:
        record.save(now := record_of(plan), folder)
        return Recorded(folder, now, plan.results)

    saved()
    choose_text(folder, options.text)
    publisher = Publisher(folder, options.destination, saved)
    try:
        with publisher.tracker:
            if plan.advance():
                _execute(plan, backend, publisher, listener)
            stop_ray()
            analysis = publisher.final(answered=listener.answered)
    except KeyboardInterrupt:
        stop_ray()  # first, so that no worker writes any more
        plan.results.refresh()
        publisher.stopped()
        raise
    listener.published(plan, publisher, analysis.outcomes[0])


def _backend(
    asked: SweepInputs, options: Options, store: Store, stack: ExitStack, listener: Listener
) -> Backend:
    if options.inline:
        return Inline(asked.space)
    shared, output = (asked.space, options.workers, stack), listener.takes_worker_output
    if address := ray_runtime.address_of(options.address):
        return RayCluster(
            *shared, address=address, store=store, say=listener.say, worker_output=output
        )
    return LocalRay(*shared, worker_output=output)


def _checked_plan(
    asked: SweepInputs, options: Options, store: Store, backend: Backend, listener: Listener
) -> tuple[Plan, Backend]:
    pins = Pins(options.out)
    data = check.DataFolder(default_folder(), listener.download, listener.say)
    if options.data_dir:
        data = check.DataFolder(options.data_dir, None, listener.say)
    asked = asked.model_copy(update={"dry_run": options.dry_run})
    asks = lambda: backend.hardware["bf16"], lambda: backend.placement.on_gpu("encode")
    inputs = check.resolve(asked, data, store, pins, *asks)
    # A reading quotes the task, so it is pinned in the sweep's own folder.
    readings.fill_in(inputs, store, Pins(options.out / inputs.name))

    plan = Plan(inputs, JobResults(store))
    if (count := plan.most_jobs()) > MOST_JOBS:
        raise BadInput(
            f"The space has {count:,} jobs, and a sweep may have {MOST_JOBS:,}. Split it."
        )
    work, last = plan.advance(), saved_in(options.out / inputs.name)
    # Record the environment of the last run that computed something.
    inputs.environment = (
        last.get("environment", {}) if last and not work else _environment(plan, backend)
    )
    gpu = work and backend.placement.uses_gpus
    tallies = Forecast(plan, gpu=gpu).tallies()
    seconds = sum(tally.seconds_left for tally in tallies.values())
    is_small = options.is_question and not options.workers and seconds < SECONDS_WORTH_RAY
    if work and is_small and isinstance(backend, LocalRay) and Inline.can_run(inputs.space):
        backend = Inline(inputs.space, backend.cpus)
    problems = disk_problems(tallies, store)
    if work:
        problems += backend.make_room(plan)
    if problems:
        raise BadInput(*problems)
    listener.planned(plan, tallies, _long_jobs_at_once(backend) if work else 1, gpu=gpu)
    for line in (*(backend.spreading(plan) if work else ()), *options.destination.announcement()):
        listener.say(line)
    if work and inputs.precision == "bf16" and not backend.hardware["bf16"]:
        listener.say(EMULATED.format(backend.hardware["name"]))
    if work and not options.dry_run:
        _fetch_models(inputs, pins, listener)
        if isinstance(backend, RayCluster):
            _upload_models(inputs, store)
    return plan, backend


def _fetch_models(inputs: SweepInputs, pins: Pins, listener: Listener) -> None:
    for model in (m for m in inputs.space.models if m.name in inputs.checkpoints):
        checkpoint = inputs.checkpoints[model.name]
        for files in checkpoint.parts.values():
            if files.on_hub and not files.files:
                listener.say(f"Fetching {files.path}")
        inputs.checkpoints[model.name] = pretrained.fetch(model, checkpoint, pins)


def _upload_models(inputs: SweepInputs, store: Store) -> None:
    for checkpoint in inputs.checkpoints.values():
        for part, files in checkpoint.parts.items():
            uploads.send(store, files.identity, files.folder, part)
    for vectors in inputs.vectors.values():
        uploads.send(store, vectors.identity, Path(vectors.path))
    store.close()


def _long_jobs_at_once(backend: Backend) -> int:
    return min(backend.workers, backend.placement.room_for(backend.placement.heaviest))


def _environment(plan: Plan, backend: Backend) -> dict[str, str]:
    inputs, reused = plan.inputs, "unknown: every result was in the store already"
    found = {
        "hardware": backend.hardware["name"] if plan.advance() else reused,
        "precision": inputs.precision,
        "threads per job": str(inputs.space.threads),
        "sweeper": our_version(),
        "python": platform.python_version(),
    }
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):  # an inline sweep needs no Ray
            found[library] = version(library)
    return found


def _execute(plan: Plan, backend: Backend, publisher: Publisher, listener: Listener) -> None:
    forecast = Forecast(plan, gpu=backend.placement.uses_gpus)
    at_once, watch = _long_jobs_at_once(backend), forecast.stopwatch
    with listener.working(plan, forecast.tallies(), at_once, backend.workers, watch) as update:
        show = _at_most_every(1, lambda: update(forecast.tallies()))
        save = _at_most_every(SECONDS_BETWEEN_RECORDS, publisher.current)
        sync = _at_most_every(SECONDS_BETWEEN_SYNCS, publisher.interim)

        def tick() -> None:
            show()
            save()
            sync()

        backend.start()
        publisher.tracker.start()
        backend.run(Work(forecast.wanted, plan.results, watch), tick)
        update(forecast.tallies())


def _at_most_every(seconds: float, action: Callable[[], object]) -> Callable[[], None]:
    """Throttle `action`. A slow one runs less often, to take at most a tenth of the time."""
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if (started := time.monotonic()) >= due:
            action()
            due = started + max(seconds, 10 * (time.monotonic() - started))

    return when_due
