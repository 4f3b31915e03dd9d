"""Reading a plan's results into an `Outcome`."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from sweeper.inputs.datasets import dataset_of
from sweeper.inputs.pinned import SweepInputs
from sweeper.plan.job_results import JobResults
from sweeper.plan.model_plan import ModelPlan, SnapshotPlan
from sweeper.plan.plan import CellPlan, Plan
from sweeper.plan.pruning import waves
from sweeper.plan.search import SearchPlan
from sweeper.results.answers import Reader, answers, tally
from sweeper.results.dialogs import inferred_dialogs
from sweeper.results.outcome import (
    CellOutcome,
    DataOutcome,
    Fit,
    ModelOutcome,
    Outcome,
    Replicate,
    Trial,
)
from sweeper.space import catalogue, space_file
from sweeper.space.cells import layers_of
from sweeper.space.coordinates import Point
from sweeper.space.data_spec import DataSpec
from trainables.data.labels import commonest
from trainables.data.records import turns_of
from trainables.jobs import BagOfWords, Finetune, Job, Probe, Snapshot, Training, digest
from trainables.passwords import hidden
from trainables.probes.metrics import METRICS
from trainables.store import examples
from trainables.store.entries import Result, Store
from trainables.store.predictions import read_predictions

_READERS: WeakKeyDictionary[JobResults, dict[object, Reader]] = WeakKeyDictionary()


def collect(plan: Plan) -> Outcome:
    plan.advance()
    inputs = plan.inputs
    tasks = {cell.at.task for cell in plan.cells}
    corpora = filter(None, (inputs.scoring_corpus(subject.spec) for subject in plan.subjects))
    texts = (
        inputs.data(text) for subject in plan.subjects for text in inputs.text_of(subject.spec)
    )
    sampled = {text.name for text in texts if text.limited}
    return Outcome(
        name=inputs.name,
        space=inputs.space.model_dump(mode="json", exclude_unset=True),
        limit=inputs.limit,
        overrides=inputs.overrides,
        cells=[_cell(cell) for cell in plan.cells],
        models=[model for subject in plan.subjects for model in _models(subject, plan)],
        tasks=[_task(inputs.limited(t), plan) for t in inputs.space.tasks if t.name in tasks],
        corpora=[
            replace(data, limited=True) if data.name in sampled else data
            for data in (_data(corpus, plan) for corpus in {c.name: c for c in corpora}.values())
        ],
        environment=inputs.environment,
        seconds=sum(plan.results[job]["seconds"] for job in plan.finished_jobs().values()),
        left_out=plan.selection.left_out,
        command=_command(inputs),
    )


def _command(inputs: SweepInputs) -> str:
    """The command that runs the sweep again.

    The flags that say where it runs are left out: they change no result, and may hold passwords.
    """
    if not inputs.source:
        return ""
    built_in = {str(file.resolve()): name for name, file in space_file.built_in().items()}
    flags = ["--space", built_in.get(inputs.source, inputs.source)]
    flags += [part for override in inputs.overrides for part in ("--set", override)]
    flags += ["--limit", str(inputs.limit)] if inputs.limit else []
    return shlex.join(["sweeper", *flags])


def _reader(results: JobResults, read: Callable[[Store, str], Any], key: str) -> Reader:
    """A function that reads `key` from the store.

    Every call returns the same function object, because the summary uses it as a cache key.
    """
    return _READERS.setdefault(results, {}).setdefault(
        (read, key), partial(read, results.store, key)
    )


def _figures(job: Job, result: Result) -> dict[str, Any]:
    names = (
        "diverged",
        "best_epoch",
        "val_loss",
        "curve",
        "seconds",
        *(f"val_{m}" for m in METRICS),
    )
    return {name: result[name] for name in names if name in result} | {
        "key": job.key,
        "point": Point(job.learning_rate, job.dropout) if isinstance(job, Training) else None,
        "seed": job.seed if isinstance(job, Training) else 0,
        "max_epochs": job.max_epochs if isinstance(job, Training) else 0,
    }


def _trials(study: SearchPlan | None, results: JobResults) -> Iterator[Trial]:
    """The finished trials of a search.

    A wave continues as soon as a rung is complete, so a job that is still paused at a complete rung
    was pruned.
    """
    if study is None:
        return
    points = iter(study.jobs.values())
    for size in waves(study.search):
        jobs = [job for seeds in islice(points, size) for job in seeds]
        open_rungs = {job.pause for job in jobs if results.get(job) is None}
        for job in jobs:
            if result := results.get(job):
                sample = job.sample if isinstance(job, Probe) and not result["diverged"] else None
                paused = bool(sample) or not result["finished"]
                is_over = bool(study.finalists) if sample else job.pause not in open_rungs
                figures = _figures(job, result)
                yield Trial(**figures, paused=paused, pruned=paused and is_over, sample=sample)


def _description_length(cell: CellPlan, replicate: Job) -> dict[str, Any]:
    code = cell.codes.get(replicate.key)
    result = (cell.results.get(code) if code else None) or {}
    return {name: result.get(name) for name in ("codelength", "compression")}


def _cell(cell: CellPlan) -> CellOutcome:
    results, study = cell.results, cell.study
    replicates = [
        Replicate(
            **_figures(job, result),
            model_seed=model_seed,
            test_accuracy=result.get("test_accuracy"),
            predictions=_reader(results, read_predictions, job.key),
            **_description_length(cell, job),
        )
        for model_seed, job in cell.replicates
        if (result := results.get(job))
    ]
    # Prefer a replicate's result, since the search may have run with another test split.
    jobs = [*(job for _, job in cell.replicates), *cell.process.asked.values()]
    first = next(filter(None, map(results.get, jobs)), {})
    settings = [job.key for _, job in cell.replicates if isinstance(job, BagOfWords)]
    return CellOutcome(
        key=digest([cell.at, study.template.key if study else cell.task.data.key, *settings]),
        coordinates=cell.at,
        state="complete" if cell.process.done else "failed" if cell.failure else "pending",
        reason=cell.failure,
        search=list(_trials(study, results)),
        winner=study.winner if study else None,
        replicates=replicates,
        truncated=first.get("truncated", 0),
        dominance=first.get("dominance", 0),
        decoder_layers=cell.decoder_layers,
        seconds=sum(
            found["seconds"] for found in map(results.get, cell.process.asked.values()) if found
        ),
        settings=_settings(cell) if cell.subject else _baseline_settings(cell, first),
    )


def _settings(cell: CellPlan) -> dict[str, object]:
    """The probe settings that apply to the cell's method, with their defaults filled in."""
    found = cell.settings.model_dump(include={"batch_size", "max_epochs", "patience"})
    found["class_weight"] = cell.settings.class_weight or "none"
    found["best_epoch"] = cell.settings.best_epoch or "metric"
    if cell.pooled:
        return found | {"standardize": cell.standardizes}
    return found | {"decoder_layers": cell.decoder_layers or "all"}


def _baseline_settings(cell: CellPlan, result: Result) -> dict[str, object]:
    job = next((job for _, job in cell.replicates if isinstance(job, BagOfWords)), None)
    if job is None:
        return {}
    found = {"vocabulary": job.vocabulary, "class_weight": "balanced" if job.balanced else "none"}
    return found | ({"C": result["inverse_penalty"]} if result else {})


def _models(subject: ModelPlan, plan: Plan) -> Iterator[ModelOutcome]:
    spec, results, inputs = subject.spec, subject.results, subject.inputs
    corpus = inputs.scoring_corpus(spec)
    probes = (job for c in plan.cells if c.subject is subject for job in c.process.asked.values())
    parameters = next((r.get("parameters") for r in map(results.get, probes) if r), None)
    on_dialog = spec.finetune is not None or catalogue.is_dialog_model(spec.path)
    correlated = on_dialog if spec.correlate is None else spec.correlate
    snapshot = (spec.name, subject.epochs) if isinstance(subject, SnapshotPlan) else None
    from_scratch = spec.scratch is not None and spec.pretrain is None
    searched = [trial for study in subject.studies for trial in _trials(study, results)]
    for seed in range(subject.seeds):
        score = results.get(subject.scores[seed]) if subject.scores else None
        fit = None
        if score and corpus:
            names = Fit.__dataclass_fields__.keys() - {"corpus", "vocabulary", "first_turns"}
            size = score.get("vocabulary") or _configured_vocabulary(subject, seed)
            fit = Fit(corpus=corpus.name, vocabulary=size, **{name: score[name] for name in names})
            fit = replace(fit, first_turns=subject.scores[seed].first_turns)
        model = subject.models[seed] if subject.models else None
        own = (
            [Trial(**_figures(model, results[model]))]
            if seed and isinstance(model, Finetune)
            else []
        )
        trained = isinstance(model, Finetune | Snapshot)
        yield ModelOutcome(
            name=subject.name,
            dialog_training=subject.training,
            model_seed=seed,
            group=("scratch" if from_scratch else "pretrained")
            if correlated and not snapshot
            else None,
            source=_source(subject),
            as_published=_as_published(subject),
            parameters=parameters,
            fit=fit,
            training=own if seed else searched,
            chosen=model.key if model else None,
            snapshot=snapshot,
            reading=inputs.readings.get(spec.name),
            foreign_separator=subject.foreign_separator,
            layers=layers_of(inputs.config(spec) or {}) or None,
            weights=hidden(f"{results.store.uri}/{model.key}") if model and trained else "",
        )


def _configured_vocabulary(subject: ModelPlan, seed: int) -> int | None:
    """The vocabulary size in the model's configuration, for older scores that did not store it.

    The file is read directly, since `Store.folder` would read all the weights.
    """
    config, store = subject.inputs.config(subject.spec) or {}, subject.results.store
    if subject.spec.scratch:  # the space sets only an upper limit on the size
        with suppress(OSError, ValueError):
            file = f"{store.root}/{subject.models[seed].key}/config.json"
            config = json.loads(store.fs.cat_file(file))
    return (config.get("text_config") or config).get("vocab_size")


def _source(subject: ModelPlan) -> str:
    spec, inputs, origin = subject.spec, subject.inputs, str(subject.spec.vectors)
    if checkpoint := inputs.checkpoints.get(spec.name):
        origin = ", ".join(
            ("" if part == "model" else f"with the {part} ") + f"{files.path} at {files.identity}"
            for part, files in checkpoint.parts.items()
        )
        origin += f", in {spec.dtype}" if spec.dtype != "fp32" else ""
    elif shape := spec.scratch:
        origin = (
            f"{shape.architecture}, {shape.layers} + {shape.layers} layers of width {shape.width}"
        )
    texts = [f"{d.counts['train']:,} of {d.name}" for d in map(inputs.data, inputs.text_of(spec))]
    return origin + (f"; training dialogs: {', '.join(texts)}" if texts else "")


def _as_published(subject: ModelPlan) -> bool:
    spec, inputs = subject.spec, subject.inputs
    if subject.name not in catalogue.entries():
        return False
    [original] = space_file.validate({"models": [{"name": spec.name}], "tasks": "trec"}, "").models
    unstated = {"patience", "clip", "first_turns"}  # the papers' texts leave these open
    free: Any = {
        "probe": True,
        "correlate": True,
        "scratch": {"positions", "separate_tables"},
        "pretrain": unstated,
        "finetune": {"order", "seeds", "snapshots", *unstated},
    }
    whole = not any(d.limited or d.partial for d in map(inputs.data, inputs.text_of(spec)))
    return whole and spec.model_dump(exclude=free) == original.model_dump(exclude=free)


def _task(spec: DataSpec, plan: Plan) -> DataOutcome:
    task, metric = _data(spec, plan), plan.inputs.space.metric_of(spec.name)
    if metric == "accuracy":
        return task
    train = answers(_reader(plan.results, examples.labels, plan.inputs.data(spec).data.train))
    guesses = [commonest(train.classes[code] for code in train.codes)] * task.counts["test"]
    _, counts = tally(task.test_labels, lambda: guesses)
    return replace(task, metric=metric, majority=float(METRICS[metric](counts)))


def _data(spec: DataSpec, plan: Plan) -> DataOutcome:
    prepared, dataset, results = plan.inputs.data(spec), dataset_of(spec), plan.results
    return DataOutcome(
        **prepared.model_dump(include=DataOutcome.__dataclass_fields__.keys() - {"test_dialogs"}),
        digest=prepared.data.key.removeprefix("data/"),
        built_in=dataset is not None,
        synthetic=dataset is not None and dataset.synthetic,
        test_labels=_reader(results, examples.labels, prepared.data.test),
        test_dialogs=_reader(results, examples.dialog_numbers, prepared.test_dialogs)
        if prepared.test_dialogs
        else _reader(results, _dialogs_by_text, prepared.data.test),
        test_turns=_reader(results, _turns, prepared.data.test),
        test_seen=_reader(results, examples.seen, prepared.data.test),
        licence=dataset.licence if dataset else "",
        citation=dataset.citation if dataset else "",
    )


def _turns(store: Store, key: str) -> list[tuple[str, ...]]:
    return list(map(turns_of, examples.dialogs(store, key)))


def _dialogs_by_text(store: Store, key: str) -> list[int]:
    return inferred_dialogs(map(turns_of, examples.dialogs(store, key)))
