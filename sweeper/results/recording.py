"""From a plan to its record: each cell's state, its resolved settings and its entries."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from sweeper.inputs.datasets import Prepared, dataset_of, read_as
from sweeper.inputs.pinned import SweepInputs
from sweeper.plan import notes
from sweeper.plan.forecast import Forecast
from sweeper.plan.job_results import JobResults
from sweeper.plan.model_plan import ModelPlan, SnapshotPlan
from sweeper.plan.plan import CellPlan, Owner, Plan
from sweeper.plan.pruning import waves
from sweeper.plan.search import SearchPlan
from sweeper.plan.use_plan import UsePlan
from sweeper.results.outcome import (
    CellOutcome,
    DataOutcome,
    Fit,
    ModelOutcome,
    Outcome,
    Replicate,
    State,
    Trial,
    UseOutcome,
)
from sweeper.space import catalogue, space_file
from sweeper.space.cells import layers_of
from sweeper.space.coordinates import Coordinates, Point
from trainables.data.labels import Kind, majority_answer
from trainables.data.records import Dataset
from trainables.jobs import Finetune, Model, Probe, Snapshot, Training, Transfer, digest
from trainables.passwords import hidden
from trainables.probes.methods import Metric, method_named
from trainables.probes.scoring import Predictions, score
from trainables.store import examples
from trainables.store.entries import Store


def record_of(plan: Plan) -> Outcome:
    plan.advance()
    inputs = plan.inputs
    tasks = {cell.at.task for cell in plan.cells}
    scored_on = (inputs.scoring_corpus(subject.spec) for subject in plan.subjects)
    corpora = {corpus.name: corpus for corpus in scored_on if corpus}
    texts = (
        inputs.data(text) for subject in plan.subjects for text in inputs.text_of(subject.spec)
    )
    sampled = {text.name for text in texts if text.limited}
    tallies = Forecast(plan, gpu=False).tallies()
    return Outcome(
        name=inputs.name,
        space=inputs.space.model_dump(mode="json", exclude_unset=True),
        limit=inputs.limit,
        overrides=inputs.overrides,
        cells=[_cell(cell) for cell in plan.cells],
        models=[model for subject in plan.subjects for model in _models(subject, plan)],
        tasks=[_task(name, plan) for name in inputs.space.trained_on if name in tasks],
        corpora=[
            replace(data, limited=True) if data.name in sampled else data
            for data in (
                _data(inputs.data(corpus), dataset_of(corpus)) for corpus in corpora.values()
            )
        ],
        uses=list(map(_use, plan.uses)),
        environment=inputs.environment,
        seconds=sum(plan.results[job]["seconds"] for job in plan.finished_jobs().values()),
        left_out=plan.selection.left_out,
        command=_command(inputs),
        notes=list(notes.of(plan)),
        progress={stage: (t.done, t.done + t.left) for stage, t in tallies.items()},
        source=inputs.source,
        storage=inputs.storage and hidden(inputs.storage),
        store_id=inputs.store_id,
    )


def lone_cell(replicates: Sequence[Probe], task: Prepared, results: JobResults) -> Outcome:
    """The record of replicates that belong to no sweep."""
    first = replicates[0]
    cell = CellOutcome(
        key=first.key,
        coordinates=Coordinates("", "none", task.name, first.method, "given", "none"),
        state="complete",
        replicates=[Replicate(**_trial(job, results), model_seed=0) for job in replicates],
        seeded=method_named(first.method).seeded,
    )
    positive = first.positive or task.positive
    tasks = [replace(_data(task), metric=first.metric, target=first.target, positive=positive)]
    return Outcome(name="", space={}, cells=[cell], tasks=tasks)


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


def _state(owner: Owner) -> State:
    return "complete" if owner.process.done else "failed" if owner.failure else "pending"


def _trial(job: Training | Transfer, results: JobResults) -> dict[str, Any]:
    trained = job.probe if isinstance(job, Transfer) else job
    return {
        "key": results.entry(job),
        "point": Point(trained.learning_rate, trained.dropout) if trained.learning_rate else None,
        "seed": trained.seed,
        "max_epochs": trained.max_epochs,
    }


def _trials(study: SearchPlan | None, results: JobResults) -> Iterator[Trial]:
    """The finished trials of a search.

    A wave continues as soon as a rung is complete, so a job that is still paused at a complete rung
    was pruned.
    """
    if study is None:
        return
    points = iter(study.jobs.values())
    for size in (*waves(study.search), len(study.jobs)):  # the last has those past its edge
        jobs = [job for seeds in islice(points, size) for job in seeds]
        open_rungs = {job.pause for job in jobs if results.get(job) is None}
        for job in jobs:
            if result := results.get(job):
                sample = job.sample if isinstance(job, Probe) and not result["diverged"] else None
                paused = bool(sample) or not result["finished"]
                is_over = bool(study.finalists) if sample else job.pause not in open_rungs
                fields = _trial(job, results)
                yield Trial(**fields, paused=paused, pruned=paused and is_over, sample=sample)


def _cell(cell: CellPlan) -> CellOutcome:
    results, study = cell.results, cell.study
    replicates = [
        Replicate(
            **_trial(job, results),
            model_seed=model_seed,
            online_code=results.entry(cell.codes[job.key]) if cell.codes else None,
        )
        for model_seed, job in cell.replicates
    ]
    # A replicate comes first, since only its counts cover the test split.
    jobs = [*(job for _, job in cell.replicates), *cell.process.asked.values()]
    first = next(filter(None, map(results.get, jobs)), {})
    probes = (job.but(features=None) for _, job in cell.replicates if isinstance(job, Probe))
    return CellOutcome(
        key=_key(cell),
        coordinates=cell.at,
        state=_state(cell),
        reason=cell.failure,
        search=list(_trials(study, results)),
        winner=study.winner if study else None,
        replicates=replicates,
        truncated=first.get("truncated", 0),
        seeded=cell.method.seeded,
        decoder_layers=cell.decoder_layers,
        seconds=sum(
            found["seconds"] for found in map(results.get, cell.process.asked.values()) if found
        ),
        settings=_settings(cell),
        features=[each.but(model=_pinned(each.model, results)) for each in cell.features()],
        standardizes=cell.standardizes,
        probe=next(probes, None),
        tried=study.tried() if study else (),
        bounds=study.bounds() if study else {},
    )


def _key(cell: CellPlan) -> str:
    """What tells the cell from one with the same coordinates and other data or settings."""
    if cell.study:
        return digest([cell.at, cell.results.entry(cell.study.template)])
    jobs = [] if cell.method.reads == "labels" else cell.replicates[:1]
    return digest([cell.at, cell.task.data.key, *(cell.results.entry(job) for _, job in jobs)])


def _pinned(model: Model, results: JobResults) -> Model:
    """The model with the entry of each of its trainings, so that no key is computed again."""
    if isinstance(model, Snapshot):
        return model.but(entry=results.entry(model), of=_pinned(model.of, results))
    if isinstance(model, Finetune):
        return model.but(entry=results.entry(model), base=_pinned(model.base, results))
    return model


def _settings(cell: CellPlan) -> dict[str, object]:
    """The settings that apply to the cell's method, with their defaults filled in."""
    reads, settings = cell.method.reads, cell.settings
    balanced = settings.balances(cell.metric, imbalanced=cell.task.imbalanced)
    weights: dict[str, object] = {"class_weight": "balanced" if balanced else "none"}
    if cell.method.is_baseline:
        return {"vocabulary": cell.spec.vocabulary, **weights} if reads == "text" else {}
    if reads == "answers":
        return {"question": cell.inputs.question_of(cell.trained_on).text}
    found = weights
    if cell.method.schedule:
        found = settings.model_dump(include={"batch_size", "max_epochs", "patience"}) | weights
        found["best_epoch"] = settings.best_epoch or "metric"
    if reads == "vectors":
        return found | {"standardize": cell.standardizes}
    return found | (
        {"decoder_layers": cell.decoder_layers or "all"} if cell.method.needs_decoder else {}
    )


def _models(subject: ModelPlan, plan: Plan) -> Iterator[ModelOutcome]:
    spec, results, inputs = subject.spec, subject.results, subject.inputs
    probes = (job for c in plan.cells if c.subject is subject for job in c.process.asked.values())
    parameters = next((r.get("parameters") for r in map(results.get, probes) if r), None)
    on_dialog = spec.finetune is not None or catalogue.is_dialog_model(spec.path)
    correlated = on_dialog if spec.correlate is None else spec.correlate
    snapshot = (spec.name, subject.epochs) if isinstance(subject, SnapshotPlan) else None
    group: Any = "scratch" if spec.scratch and not spec.pretrain else "pretrained"
    searched = [trial for study in subject.studies for trial in _trials(study, results)]
    for seed in range(subject.seeds):
        model = subject.models[seed] if subject.models else None
        own = [Trial(**_trial(model, results))] if isinstance(model, Finetune) else []
        yield ModelOutcome(
            name=subject.name,
            dialog_training=subject.training,
            model_seed=seed,
            group=group if correlated and not snapshot else None,
            source=_source(subject),
            as_published=_as_published(subject),
            state=_state(subject),
            reason=subject.failure if subject.models else "",
            parameters=parameters,
            fit=_fit(subject, seed),
            training=own if seed else searched,
            chosen=results.entry(model) if model else None,
            snapshot=snapshot,
            reading=inputs.readings.get(spec.name),
            foreign_separator=subject.foreign_separator,
            layers=layers_of(subject.config) or None,
            is_trained=isinstance(model, Finetune | Snapshot),
            spec=spec.model_dump(mode="json"),
            checkpoint=inputs.checkpoints.get(spec.name),
        )


def _use(use: UsePlan) -> UseOutcome:
    return UseOutcome(
        model=use.subject.name,
        dialog_training=use.subject.training,
        task=use.task,
        state=_state(use),
        reason=use.failure,
        key=use.job.key if use.job else None,
    )


def _fit(subject: ModelPlan, seed: int) -> Fit | None:
    corpus = subject.inputs.scoring_corpus(subject.spec)
    if not (corpus and subject.scores and (found := subject.results.get(subject.scores[seed]))):
        return None
    figures = {name: found[name] for name in Fit.__dataclass_fields__ if name in found}
    return Fit(corpus=corpus.name, first_turns=subject.scores[seed].first_turns, **figures)


def _source(subject: ModelPlan) -> str:
    spec, inputs, origin = subject.spec, subject.inputs, str(subject.spec.vectors)
    if checkpoint := inputs.checkpoints.get(spec.name):
        origin = ", ".join(
            ("" if part == "model" else f"with the {part} ") + f"{files.path} at {files.identity}"
            for part, files in checkpoint.parts.items()
        )
        origin += f", in {dtype}" if (dtype := inputs.dtype_of(spec)) != "fp32" else ""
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


def _task(name: str, plan: Plan) -> DataOutcome:
    inputs, store = plan.inputs, plan.results.store
    spec, pair = inputs.space.trained_on[name], inputs.space.transfers.get(name)
    tested, trained, metric = inputs.task(name), inputs.task(spec.name), inputs.metric_of(spec)
    return replace(
        _data(tested, dataset_of(pair.tested if pair else spec)),
        metric=metric,
        target=spec.target,
        positive=spec.positive or trained.positive,
        transfer=(pair.trained.name, pair.tested.name) if pair else None,
        majority=_majority(store, trained.data.train, tested.data.test, spec.target, metric),
        read_as=read_as(spec, trained),
    )


@lru_cache
def _majority(store: Store, train: str, test: str, target: Kind, metric: Metric) -> float:
    """The score of giving every test example the same answer. That ranks none above another."""
    answer = majority_answer(examples.labels(store, train), target)
    true = examples.labels(store, test)
    found = Predictions.of(target, true, {"label": [answer] * len(true)}, None)
    return 50.0 if metric == "auroc" else score(metric, found) or 0.0


def _data(prepared: Prepared, dataset: Dataset | None = None) -> DataOutcome:
    return DataOutcome(
        **prepared.model_dump(
            include=DataOutcome.__dataclass_fields__.keys() - {"test_dialogs", "folds"}
        ),
        folds=prepared.folds.count if prepared.folds else 0,
        digest=prepared.data.key.removeprefix("data/"),
        built_in=dataset is not None,
        synthetic=dataset is not None and dataset.synthetic,
        licence=dataset.licence if dataset else "",
        citation=dataset.citation if dataset else "",
        entries=prepared.data,
        dialogs=prepared.test_dialogs,
    )
