"""Opening the folders of store format 1, and carrying their results over to today's keys.

Such a folder saved a sweep's inputs and no record. So its space is planned once more, with the
defaults of its time written in, and each job is looked up under the key that it had. That gives
the record, and writes nothing. Before the next sweep runs in the folder, each of today's keys is
linked to the old entry, and then the record is saved. Nothing is moved or deleted, so an
interruption loses nothing.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sweeper.inputs import datasets
from sweeper.inputs.pinned import SweepInputs
from sweeper.plan.cell_plan import CellPlan
from sweeper.plan.job_results import JobResults
from sweeper.plan.plan import Plan
from sweeper.results import record
from sweeper.results.outcome import CellOutcome, Outcome
from sweeper.results.recording import record_of
from sweeper.space.cells import Config, Selection
from sweeper.space.data_spec import DataSpec
from sweeper.space.settings import layered
from trainables import jobs
from trainables.data.records import SPLITS, DataError
from trainables.jobs import Data, Features, Finetune, Keyed, Probe, Score, digest
from trainables.models.families import family_of, names_a_causal_model, reads_both_ways, t5_encoder
from trainables.store import examples
from trainables.store.entries import Result, Store

FAILURES = "failures.json"
# The version of each stage that still gives the results of format 1. For the others it is 1.
VERSIONS = dict.fromkeys(("pretrained", "scratch", "glove", "features", "probe"), 2)

# The defaults of format 1.
SEARCH = {
    "sampler": "grid",
    "trials": 10,
    "prune": "none",
    "learning_rate": [5e-5, 1e-4, 2e-4, 3e-4, 5e-4],
    "dropout": [0.1, 0.2, 0.3, 0.4, 0.5],
    "seeds": 1,
}
SPACE = {
    "methods": [{"name": "mlp"}, {"name": "prompt"}, {"name": "msp"}],
    "representations": ["embeddings", "states"],
    "perturbations": ["none"],
    "metric": "accuracy",
    "search": SEARCH,
    "seeds": 5,
    "mdl": False,
}
MODEL = {"batch_size": 32, "vocabulary": 50_000, "dtype": "fp32", "format": "auto"}
TRAINING = {"epochs": 20, "patience": 3, "clip": 1.0, "search": SEARCH | {"dropout": [0.1]}}
PROBE = {"best_epoch": "metric", "class_weight": "none"}
POOLED = PROBE | {"batch_size": 128, "max_epochs": 300, "patience": 15}
DECODER = PROBE | {"max_epochs": 20, "patience": 3}
DECODER_PROBES = ("prompt", "msp-no-sources", "msp-no-fusion", "msp")
# Models whose features were unscaled, out of place, or changed by the padding of their batch.
NOW_READ = {"embedding_multiplier", "embedding_scale", "altup_num_inputs", "hc_mult"}
READ_PADDING = ("canine", "convbert", "fnet", "funnel", "mobilebert", "nystromformer", "yoso")


def opened(saved: dict[str, Any], folder: Path, store: Store) -> Outcome:
    """The record of a sweep of format 1, whose `sweep.json` holds `saved`."""
    return _record(_planned(saved, folder, store), saved)


def migrate(saved: dict[str, Any], folder: Path, store: Store, asked: SweepInputs) -> None:
    """`asked` is the sweep that is about to run. It knows where files lie that have been moved."""
    plan = _planned(saved, folder, store)
    old = _record(plan, saved)
    assert isinstance(plan.results, _OldResults)
    corpora = [*_corpus_links(plan.inputs), *_corpus_links(asked)]
    # MLflow knows a cell by the template of its search, which is no job and so has no entry yet.
    templates = (cell.study.template for cell in plan.cells if cell.study)
    cells = {template.key: plan.results.old_key(template) for template in templates}
    for entry in cells.values():
        store.put(entry, {})
    for key, entry in [*_job_links(plan, plan.results), *cells.items(), *corpora]:
        if store.result(key) is None and store.result(entry) is not None:
            store.link(key, entry)
    record.save(old, folder)
    (folder / FAILURES).unlink(missing_ok=True)


def _planned(saved: dict[str, Any], folder: Path, store: Store) -> Plan:
    try:
        space = _with_defaults(saved)
        inputs = _OldInputs.model_validate(saved | {"space": space, "name": folder.name})
        results = _OldResults(store, inputs, saved)
        plan = _OldPlan(inputs, results)
    except (ValueError, LookupError, TypeError) as error:
        raise record.Damaged(folder) from error
    with suppress(FileNotFoundError, ValueError):  # it only says why jobs failed
        results.causes = dict(json.loads((folder / FAILURES).read_bytes()))
    plan.advance()
    return plan


def _record(plan: Plan, saved: dict[str, Any]) -> Outcome:
    assert isinstance(plan.results, _OldResults)
    planned, key_of = record_of(plan), plan.results.features_key
    cells = []
    for cell, own in zip(planned.cells, plan.cells, strict=True):
        pooled = (features.but(per_token=False) for features in own.features())
        keys = [key_of(features, own.task.data, cell.standardizes) for features in pooled]
        earlier = [features.but(format_1=True) for features in cell.features]
        cells.append(_with_its_penalty(replace(cell, old_vectors=keys, features=earlier), own))
    return replace(planned, space=saved["space"], cells=cells)


def _with_its_penalty(cell: CellOutcome, plan: CellPlan) -> CellOutcome:
    """A bag of words stored scikit-learn's C, and is fitted again with that to label new text."""
    result = plan.results.under(cell.replicates[0].key) if cell.replicates else None
    if not (cell.probe and result and (inverse := result.get("inverse_penalty"))):
        return cell
    chosen = {"penalty": 1 / (inverse * plan.task.counts["train"]), "lean": 0}
    probe = cell.probe.but(settings=cell.probe.settings | chosen)
    return replace(cell, probe=probe, settings={**cell.settings, "C": inverse})


def _with_defaults(saved: dict[str, Any]) -> dict[str, Any]:
    space = layered(SPACE, saved["space"])
    space["models"] = [layered(MODEL, model) for model in space["models"]]
    for model in space["models"]:
        for stage in ("pretrain", "finetune"):
            if model.get(stage) is not None:
                model[stage] = layered(TRAINING, model[stage])

    def probe_of(method: dict[str, Any]) -> dict[str, Any]:
        usual = DECODER if method["name"] in DECODER_PROBES else POOLED
        layers = (usual, space.get("probe", {}), method.get("probe", {}))
        return {key: value for own in layers for key, value in own.items() if value is not None}

    space["probe"] = {"class_weight": "none"} | space.get("probe", {})
    space["methods"] = [method | {"probe": probe_of(method)} for method in space["methods"]]
    if _is_from_the_first_release(saved):  # only the listed families had decoder probes
        checkpoints = saved["checkpoints"].items()
        others = [name for name, own in checkpoints if not family_of(own["config"]).cross_attention]
        rule = {"model": others, "method": [*DECODER_PROBES, "mlp-deep"]}
        space["exclude"] = [*space.get("exclude", ()), *([rule] if others else ())]
    return space


def _is_from_the_first_release(saved: dict[str, Any]) -> bool:
    return not saved.get("definitions", {}).get("any_decoder")


class _OldInputs(SweepInputs):
    def data(self, spec: DataSpec) -> datasets.Prepared:
        first = spec.model_dump(include={"name", "file", "columns", "encoding", "limit"})
        return self.prepared[digest([type(spec).__name__, first | _later_keys(spec)])]


def _later_keys(spec: DataSpec) -> dict[str, Any]:
    later = {"context", "dataset", "subset", "revision", "splits", "hold_out"}
    return spec.model_dump(include=later, exclude_defaults=True)


class _OldCell(CellPlan):
    @property
    def method_name(self) -> str:
        is_linear = self.subject and self.at.method == "linear"
        return "linear-adam" if is_linear else super().method_name

    @property
    def standardizes(self) -> bool:
        """By default, only an LSTM's states were standardized."""
        if self.subject is None or self.settings.standardize is not None:
            return super().standardizes
        is_lstm = family_of(self.subject.config).kind == "lstm"
        return is_lstm and not self.at.representation.startswith("embeddings")


class _OldPlan(Plan):
    cell_plan = _OldCell

    def _distinct(self, selection: Selection) -> Selection:
        return selection


class _OldResults(JobResults):
    """Finds each of today's jobs under its key of format 1."""

    def __init__(self, store: Store, inputs: SweepInputs, saved: dict[str, Any]) -> None:
        super().__init__(store)
        self.inputs, self.saved = inputs, saved
        self.causes: dict[str, str] = {}  # of failures, by the old key
        self.names = {  # of the models, by the key that they have untrained
            inputs.untrained(spec).key: spec.name
            for spec in inputs.space.models
            if not spec.is_baseline and _was_checked(spec, inputs)
        }
        self._keys: dict[str, str] = {}

    def get(self, job: jobs.Job) -> Result | None:
        result = self.under(self.entry(job))
        if not jobs.is_done(job, result) or result is None:
            read = [self._read_by(job)] if isinstance(job, Probe) and job.features else []
            for key in {self.old_key(job), *read} & self.causes.keys():
                self.failures[job.key] = self.causes[key]
            return None
        if isinstance(job, Score) and "vocabulary" not in result:
            return result | {"vocabulary": self._vocabulary(job.model)}
        return result

    def entry(self, job: Keyed) -> str:
        key = self.old_key(job)
        if isinstance(job, Probe) and job.features and not job.tested and not self.under(key):
            # The search may have run beside another test split.
            untested = job.but(texts=job.texts.but(task=job.texts.task.but(test="")))
            alias = f"searched/{digest(_key('probe', self._probe_fields(untested)))}"
            return (self.under(alias) or {}).get("entry", key)
        return key

    def lacking(self, jobs: Sequence[jobs.Job]) -> list[jobs.Job]:
        self.read_ahead(map(self.old_key, jobs))
        return [job for job in jobs if self.get(job) is None]

    def old_key(self, job: Keyed) -> str:
        known = job.key + (job.texts.key if isinstance(job, Probe) else "")
        if known not in self._keys:
            self._keys[known] = _key(*self._stage_and_fields(job))
        return self._keys[known]

    def _name(self, model: Any) -> str:
        return self.names[jobs.origin_of(model).key]

    def _stage_and_fields(self, job: Keyed) -> tuple[str, dict[str, Any]]:
        if isinstance(job, Probe):
            task = {"task": job.texts.task.key}
            if job.method == "majority":
                return "majority", task
            if job.method == "bag-of-words":
                words = job.model_dump(include={"metric", "balanced"}) | job.settings
                return "bag_of_words", task | words | {"history": job.control != "no-history"}
            return "probe", self._probe_fields(job)
        fields = {name: self._plain(value) for name, value in job.keyed.items()}
        if isinstance(job, Finetune):
            fields |= _schedule(job) | {
                "dropouts": (),
                "definition": self._changes("dropouts", job),
            }
        if isinstance(job, jobs.Untrained):
            checkpoint = self.saved["checkpoints"].get(self._name(job), {})
            fields["corrections"] = checkpoint.get("corrections", ())
            fields |= {"layout": (), "definition": self._changes("layouts", job)}
        return job.stage, {name: value for name, value in fields.items() if value not in ((), [])}

    def _probe_fields(self, job: Probe) -> dict[str, Any]:
        method = job.method.removesuffix("-adam")
        definition = list(self.saved.get("definitions", {}).get("methods", {}).get(method, ()))
        if job.method in DECODER_PROBES and isinstance(job.features, Features):
            definition += self._changes("dropouts", job.features.model)
        optional = {
            **job.model_dump(include={"pause", "online_code", "balanced", "sample"}),
            "definition": definition,
            "tested": job.tested,
            "permuted": job.control == "permuted-labels",
            "code": job.code and job.code.key,
            "decoder_layers": job.settings.get("decoder_layers"),
            "metric": job.metric != "accuracy" and job.metric,
            "by_loss": job.by_loss and not job.online_code,
        }
        fields = _schedule(job) | {"features": self._read_by(job), "method": method}
        return fields | {name: value for name, value in optional.items() if value}

    def _read_by(self, job: Probe) -> str:
        assert isinstance(job.features, Features)
        return self.features_key(job.features, job.texts.task, job.standardize)

    def features_key(self, features: Features, task: Data, standardized: bool) -> str:
        fields = features.model_dump(include={"representation", "perturbation", "precision"})
        fields |= {"model": self.old_key(features.model), "task": task.key}
        fields |= {"pooled": not features.per_token}
        return _key("encode", fields | ({"standardized": True} if standardized else {}))

    def _changes(self, kind: str, model: Keyed) -> list[str]:
        by_model = self.saved.get("definitions", {}).get(kind, {})
        return by_model.get(self._name(model), [])

    def _plain(self, value: Any) -> Any:
        if isinstance(value, Keyed):
            return self.old_key(value)
        return value.model_dump(exclude_defaults=True) if isinstance(value, BaseModel) else value

    def _vocabulary(self, model: Keyed) -> int | None:
        """The size in the model's configuration. The file is read alone, without the weights."""
        config = self.inputs.configs.get(self._name(model), {})
        with suppress(OSError, ValueError):
            file = f"{self.store.root}/{self.old_key(model)}/config.json"
            config = json.loads(self.store.fs.cat_file(file))
        return (config.get("text_config") or config).get("vocab_size")


def _was_checked(spec: Any, inputs: SweepInputs) -> bool:
    """Whether the model had a cell. One that was excluded whole has no saved inputs."""
    with suppress(KeyError):
        return bool(inputs.untrained(spec))
    return False


def _key(stage: str, fields: dict[str, Any]) -> str:
    return f"{stage}/{digest([1, fields])}"


def _schedule(job: jobs.Training) -> dict[str, Any]:
    names = {"learning_rate", "dropout", "seed", "batch_size", "max_epochs", "patience"}
    return job.model_dump(include={*names, "precision"})


def _job_links(plan: Plan, results: _OldResults) -> Iterator[tuple[str, str]]:
    """Today's key and the old one, for each result and each checkpoint of a job that still holds.

    Encodings are not carried over, since they are made of other parts now. Nor are the baselines,
    which are fitted in seconds and then have all that today's have.
    """
    misread = set()
    if _is_from_the_first_release(results.saved):
        misread = {
            name for name in plan.inputs.checkpoints if not _was_read_right(name, plan.inputs)
        }
    for owner in plan.owners:
        if not owner.spec.is_baseline and owner.spec.name not in misread:
            for job in filter(_is_computed_as_then, owner.process.asked.values()):
                if _is_read_otherwise(job, plan.inputs.config(owner.spec) or {}, results.store):
                    continue
                yield job.key, results.entry(job)
                yield f"checkpoints/{job.key}", f"checkpoints/{results.old_key(job)}"


def _is_computed_as_then(job: Keyed) -> bool:
    inputs = (value for value in job.keyed.values() if isinstance(value, Keyed))
    return job.version == VERSIONS.get(job.stage, 1) and all(map(_is_computed_as_then, inputs))


def _is_read_otherwise(job: Keyed, config: Config, store: Store) -> bool:
    """Whether a perplexity or a probe's features have changed, though its model's key has not."""
    config = {**config, **(config.get("text_config") or {})}
    has_long_rope = "longrope" in json.dumps(config)
    if not isinstance(job, Probe):
        return isinstance(job, Score) and has_long_rope
    was_causal = reads_both_ways(config) and names_a_causal_model(config)
    is_awkward = bool(config.keys() & NOW_READ) or config.get("model_type") in READ_PADDING
    return has_long_rope or was_causal or is_awkward or _has_system_messages(store, job.texts.task)


@lru_cache
def _has_system_messages(store: Store, task: Data) -> bool:
    dialogs = (d for split in SPLITS for d in examples.dialogs(store, getattr(task, split)))
    return any(message.role == "system" for dialog in dialogs for message in dialog)


def _was_read_right(name: str, inputs: SweepInputs) -> bool:
    """Whether the first release certainly gave a checkpoint the tokens that it gets today."""
    from transformers import AutoTokenizer

    from trainables.models.text.tokens import words_with_a_role

    checkpoint = inputs.checkpoints[name]
    config = checkpoint.config
    if config.get("model_type") == "blenderbot" or "text_config" in config or t5_encoder(config):
        return False
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.tokenizer_folder, trust_remote_code=False
        )
    except Exception:  # it is gone or cannot be read, so nothing is certain
        return False
    [spec] = (spec for spec in inputs.space.models if spec.name == name)
    words = {id for id in words_with_a_role(tokenizer) if id < tokenizer.vocab_size}
    has_lost_a_word = tokenizer.unk_token_id is not None and words - {tokenizer.unk_token_id}
    is_chat = family_of(config).kind == "decoder" and tokenizer.chat_template and not spec.separator
    return not (has_lost_a_word or is_chat)


def _corpus_links(inputs: SweepInputs) -> Iterator[tuple[str, str]]:
    """An unchanged corpus file keeps its splits, and so the models that were trained on it."""
    models = [model for model in inputs.space.models if not model.vectors or inputs.space.corpus]
    for spec in (corpus for corpus in inputs.requests(models, set()) if corpus.file):
        with suppress(DataError):  # the file is gone
            content = datasets.content_of(spec, Path())
            files = spec.file if isinstance(spec.file, dict) else None
            kinds: Any = files and {split: Path(path).suffix for split, path in files.items()}
            source = ["Corpus", kinds or spec.paths[0].suffix, str(spec.columns), spec.encoding]
            source += [later] if (later := _later_keys(spec)) else []
            for version in (3, 2, 1):
                old = digest([version, source, content, spec.limit.model_dump()])
                yield datasets.key_of(spec, content), f"prepared/{old}"
