"""What a space may say, with its defaults. docs/spaces.md is the reference."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from sweeper.space import catalogue
from sweeper.space.data_spec import Corpus, HoldOut, Limit, Task
from sweeper.space.settings import (
    Count,
    Dropout,
    Named,
    Rate,
    Seeds,
    Settings,
    Several,
    T,
    Verbatim,
    listed,
    suggestion,
)
from trainables.data.builtin.glove import VECTORS
from trainables.data.labels import Kind
from trainables.models.readout import POOLINGS, Readout
from trainables.models.shapes import Lora, Shape, Words
from trainables.probes.methods import METHODS, METRICS, Metric, baselines, method_named

Format = Literal["auto", "plain", "chat"]


class Range(Settings):
    low: float
    high: float

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if not 0 <= self.low < self.high < 1:
            raise ValueError("a range needs 0 <= low < high < 1")
        return self


# The form of the value chooses between a list and a range, so a mistake is reported only once.
_BY_FORM = Discriminator(lambda value: "<range>" if isinstance(value, dict | Range) else "<list>")
Searched = Annotated[
    Annotated[Several[T], Tag("<list>")] | Annotated[Range, Tag("<range>")], _BY_FORM
]


class Search(Settings):
    sampler: Literal["grid", "tpe"] = "grid"
    trials: Annotated[Count, Field(le=1000)] = 10  # tpe only
    prune: Literal["none", "auto", "halving"] = "none"
    learning_rate: Searched[Rate] = [5e-5, 1e-4, 2e-4, 3e-4, 5e-4]
    dropout: Searched[Dropout] = [0.1, 0.2, 0.3, 0.4, 0.5]
    seeds: Seeds = 1

    @property
    def has_range(self) -> bool:
        return isinstance(self.learning_rate, Range) or isinstance(self.dropout, Range)

    @property
    def growing(self) -> tuple[str, ...]:
        """The axes of a probe's grid that were left to us, and so go on past their edge."""
        axes = ("learning_rate", "dropout") if self.sampler == "grid" else ()
        return tuple(axis for axis in axes if axis not in self.model_fields_set)


class ProbeSettings(Settings):
    """Each method has its own defaults."""

    batch_size: Count | None = None
    max_epochs: Count | None = None
    patience: Count | None = None
    decoder_layers: Count | None = None  # a decoder probe copies only so many of the first blocks
    keep_weights: bool | None = None  # for decoder probes; pooled probes always keep their weights
    best_epoch: Literal["metric", "loss"] | None = None  # the validation figure that chooses it
    class_weight: Literal["none", "balanced"] | None = None
    standardize: bool | None = None  # pooled vectors, as by default

    def balances(self, metric: Metric, *, imbalanced: bool) -> bool:
        """Whether classes weigh the same. By default they do where the metric asks for that."""
        if self.class_weight is None:
            return imbalanced and metric not in ("accuracy", "micro_f1")
        return self.class_weight == "balanced"

    @property
    def of_training(self) -> dict[str, Any]:
        """The training settings, under the field names of a probe's job."""
        schedule = self.model_dump(
            include={"batch_size", "max_epochs", "patience"}, exclude_none=True
        )
        return schedule | {"by_loss": self.best_epoch == "loss"}


def unused_by_linear(search: Search, probe: ProbeSettings) -> list[str]:
    """A remark for each key that is set here, and that only a probe trained by Adam reads."""
    schedule = {"batch_size", "max_epochs", "patience", "best_epoch"}
    keys = [f"search.{key}" for key in search.model_dump(exclude_unset=True)]
    keys += [f"probe.{key}" for key in probe.model_dump(include=schedule, exclude_none=True)]
    return [f"`{key}` has no effect on `linear`. It is for `linear-adam` or `mlp`." for key in keys]


class Pretrain(Settings):
    corpus: Corpus = Corpus(name=catalogue.STAGES["pretrain"])
    limit: Limit = Limit()
    epochs: Count = 20
    patience: Count = 3
    batch_size: Count | None = None  # by default, the model's
    warmup: Count | None = None
    clip: Rate = 1.0  # the largest norm of a gradient
    first_turns: bool = False
    data_parallel: Count = 1
    lora: Lora | None = None
    search: Search = Search()

    @property
    def full_search(self) -> Search:
        return Search(dropout=[0.1]).under(self.search)


class Finetune(Pretrain):
    corpus: Corpus = Corpus(name=catalogue.STAGES["finetune"])
    order: Several[Literal["ordered", "shuffled"]] = ["ordered"]
    seeds: Seeds = 1
    snapshots: Several[Annotated[float, Field(ge=0, le=10_000)]] | None = None  # in epochs


class ModelSpec(Named):
    path: Verbatim | None = None
    revision: Verbatim | None = None
    base: Verbatim | None = None  # an adapter's base model, in place of the one that it names
    tokenizer: Verbatim | None = None
    dtype: Literal["auto", "fp32", "bf16", "fp16"] = "auto"  # of the frozen weights
    trust_remote_code: bool = False
    separator: Annotated[str, Field(min_length=1)] | None = None
    format: Format = "auto"
    positions: Count | None = None  # the most tokens that it reads, in place of its own limit
    scratch: Shape | None = None
    vectors: str | None = None
    vocabulary: Annotated[Count, Field(ge=4)] = 50_000
    batch_size: Count = 32  # of dialog training and of decoder probes
    pretrain: Pretrain | None = None
    finetune: Finetune | None = None
    probe: ProbeSettings = ProbeSettings()
    correlate: bool | None = None  # by default, only if it was trained on dialog

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = [self.path, self.scratch, self.vectors]
        if not any(sources) and self.name not in baselines():
            raise ValueError(
                "it has no `path` (a Hub id or a folder) and is not in the catalogue; "
                + suggestion(self.name, catalogue.entries())
            )
        if sum(map(bool, sources)) > 1:
            raise ValueError("a model takes only one of `path`, `scratch` and `vectors`")
        if self.vectors is not None and self.vectors not in VECTORS:
            raise ValueError(f"unknown vectors; {suggestion(self.vectors, VECTORS)}")
        if self.finetune and not (self.path or self.scratch):
            raise ValueError("a baseline cannot be fine-tuned")
        if self.scratch and self.scratch.layers > 1000:
            raise ValueError("a `scratch` model may have at most 1,000 `layers`")
        if self.scratch and not self.finetune:
            raise ValueError("a `scratch` model needs `finetune`")
        has_lora = any(stage.lora for stage in self.stages.values())
        is_set = (
            self.base
            or self.tokenizer
            or self.dtype not in ("auto", "fp32")
            or self.format != "auto"
        )
        if not self.path and (is_set or has_lora):
            raise ValueError(
                "`base`, `tokenizer`, `dtype`, `format` and `lora` are for a model with a `path`"
            )
        if self.positions and not self.path:
            raise ValueError("`positions` is for a model with a `path`, or goes under `scratch`")
        if self.path and any(stage.first_turns for stage in self.stages.values()):
            raise ValueError("`first_turns` is for a `scratch` model")
        if self.separator is not None and self.format != "auto":
            raise ValueError("`format` and `separator` both say what follows a turn. Remove one")
        if self.pretrain and self.path and not self.finetune:
            raise ValueError("`pretrain` comes before `finetune`, which this model lacks")
        return self

    @property
    def stages(self) -> dict[str, Pretrain]:
        """The trainings that the model has, by their key, in the order in which they run."""
        both = {"pretrain": self.pretrain, "finetune": self.finetune}
        return {name: stage for name, stage in both.items() if stage}

    @property
    def is_baseline(self) -> bool:
        """Whether it names a method that needs no model, such as `majority`."""
        return not (self.path or self.scratch or self.vectors)

    @property
    def layout(self) -> tuple[str | None, Format]:
        """The keys that decide which tokens stand around the turns."""
        return self.separator, self.format


class Method(Named):
    """One of ours by its name, or the user's own `code`."""

    code: str | None = None  # FILE.py:CLASS
    search: Search = Search()
    probe: ProbeSettings = ProbeSettings()

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.code is None:
            if self.name not in (known := [name for name in METHODS if name not in baselines()]):
                raise ValueError(
                    f"`{self.name}` is unknown and has no `code`; {suggestion(self.name, known)}"
                )
        elif self.name in METHODS:
            raise ValueError(f"`{self.name}` is built in. Give your own probe another name.")
        elif not re.fullmatch(r".+:\w+", self.code):
            raise ValueError("`code` names a file and a class in it, as in ./my_probes.py:Gated")
        return self


class Exclusion(Settings):
    """The cells that match every coordinate given."""

    model: Several[str] | None = None
    dialog_training: Several[Literal["ordered", "shuffled", "none"]] | None = None
    task: Several[str] | None = None
    method: Several[str] | None = None
    representation: Several[str] | None = None
    perturbation: Several[str] | None = None


class Needs(Settings):
    """CPUs, GPUs and memory requested for one job."""

    cpus: Count | None = None  # by default, the space's `threads`
    gpus: Annotated[float, Field(ge=0, le=64)] | None = None  # the default depends on the machines
    memory_gb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0


FROZEN = ("encode", "score", "use")  # the kinds of job whose model can be spread over GPUs


class Resources(Settings):
    finetune: Needs = Needs()
    score: Needs = Needs()
    encode: Needs = Needs()
    pooled_probe: Needs = Needs()
    decoder_probe: Needs = Needs()
    use: Needs = Needs()

    def gpus(self, kind: str) -> float | None:
        """A model that takes several GPUs to encode takes as many in the other frozen jobs."""
        own, encoding = getattr(self, kind).gpus, self.encode.gpus or 0
        return encoding if own is None and kind in FROZEN and encoding > 1 else own

    @model_validator(mode="after")
    def _only_frozen_models_are_spread(self) -> Self:
        for kind, own in self:
            if (own.gpus or 0) > 1 and (kind not in FROZEN or own.gpus % 1):
                raise ValueError(
                    f"`{kind}` cannot have {own.gpus:g} GPUs. Only `encode`, `score` and `use` can "
                    "have more than one, and then a whole number"
                )
        return self


class Probing(Settings):
    """The keys that say how probes are trained. `sweeper.probe` takes these alone."""

    methods: Several[Method] = [Method(name="mlp"), Method(name="prompt"), Method(name="msp")]
    metric: Literal["auto"] | Metric = "auto"  # macro-F1 for an imbalanced task, else accuracy
    search: Search = Search()
    seeds: Seeds = 5
    probe: ProbeSettings = ProbeSettings()

    def metric_for(self, target: Kind, *, imbalanced: bool) -> Metric:
        """A target that cannot have the space's metric keeps its usual one."""
        if self.metric != "auto" and self.metric in METRICS[target]:
            return self.metric
        return "macro_f1" if imbalanced else METRICS[target][0]

    def search_of(self, method: Method) -> Search:
        search = self.search.under(method.search)
        has_dropout = "dropout" in method_named(method.name).searches
        return search if has_dropout else search.under(Search(dropout=[0]))

    @property
    def searches(self) -> list[Search]:
        return list(map(self.search_of, self.methods))

    @model_validator(mode="after")
    def _ranges_have_a_sampler(self) -> Self:
        for search in self.searches:
            if search.has_range and search.sampler == "grid":
                raise ValueError("a grid cannot search a range: list values, or set `sampler: tpe`")
            if isinstance(search.learning_rate, Range) and search.learning_rate.low == 0:
                raise ValueError("a range of learning rates must start above 0")
        return self


def _representation(name: str) -> str:
    """The name as the cells have it."""
    readout = Readout.of(name)
    if ":" in name and readout.pooling not in POOLINGS:
        raise ValueError(
            f"`{name}` has an unknown pooling; write `{readout.vectors}` for the mean of all "
            f"tokens, or {', '.join(f'`{readout.vectors}:{each}`' for each in POOLINGS)}"
        )
    if readout.layer is not None:
        return readout.with_vectors(f"layer-{readout.layer}")
    if readout.vectors not in (known := ("embeddings", "states", "combined", "layers")):
        choices = [readout.with_vectors(vectors) for vectors in (*known, "layer-0")]
        raise ValueError(f"`{name}` is unknown; {suggestion(name, choices)}")
    return name


class Transfer(NamedTuple):
    """A task of its own, in which one task's probes are tested on another's examples."""

    trained: Task
    tested: Task


class Space(Probing):
    description: str = ""
    models: Several[ModelSpec]
    tasks: Several[Task]
    representations: Several[Annotated[str, AfterValidator(_representation)]] = [
        "embeddings",
        "states",
    ]
    perturbations: Several[
        Literal[
            "none",
            "random-embeddings",
            "shuffled-words",
            "random-weights",
            "permuted-labels",
            "no-history",
        ]
    ] = ["none"]
    format: Format = "auto"  # `catalogue.fill_in` gives it to the models
    hold_out: HoldOut = "grouped"  # `space_file.validate` gives it to the tasks
    words: Words = Words()
    mdl: bool = False
    use: bool = False  # whether to measure if the models use each label when they reply
    exclude: Annotated[list[Exclusion], BeforeValidator(listed)] = []
    corpus: Corpus | None = Corpus(name=catalogue.STAGES["finetune"])
    # `catalogue.fill_in` merges these three into each model's entry, where they are validated.
    scratch: dict[str, Any] | None = None
    pretrain: dict[str, Any] | None = None
    finetune: dict[str, Any] | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    threads: Count = 1
    resources: Resources = Resources()

    @property
    def searches(self) -> list[Search]:
        stages = (stage for model in self.models for stage in model.stages.values())
        return [*super().searches, *(stage.search for stage in stages)]

    @cached_property
    def transfers(self) -> dict[str, Transfer]:
        tasks = {task.name: task for task in self.tasks}
        pairs = (Transfer(task, tasks[name]) for task in self.tasks for name in task.test_on)
        return {f"{pair.trained.name} -> {pair.tested.name}": pair for pair in pairs}

    @cached_property
    def trained_on(self) -> dict[str, Task]:
        """For each name that a cell's task can have, the task that its probe is trained on."""
        own = {task.name: task for task in self.tasks if not task.test_only}
        return own | {name: pair.trained for name, pair in self.transfers.items()}

    @model_validator(mode="after")
    def _tasks_fit_together(self) -> Self:
        names = [task.name for task in self.tasks]
        for task in self.tasks:
            for name in task.test_on:
                if name == task.name or name not in names:
                    others = [other for other in names if other != task.name]
                    hint = suggestion(name, others) if others else "add it to `tasks`"
                    raise ValueError(f"`test_on` names `{name}`, which is no other task; {hint}")
            if task.test_only and not any(task.name in other.test_on for other in self.tasks):
                raise ValueError(f"`{task.name}` is `test_only`, and no task names it in `test_on`")
            _check_metric(task.metric or "auto", {task.target})
        for name, (trained, tested) in self.transfers.items():
            if name in names:
                raise ValueError(f"`{name}` is the name of a transfer. Give the task another")
            if trained.target != tested.target:
                raise ValueError(f"the two tasks of `{name}` need the same `target`")
        _check_metric(self.metric, {task.target for task in self.tasks})
        return self


def _check_metric(metric: str, targets: Collection[Kind]) -> None:
    fitting = dict.fromkeys(own for target in sorted(targets) for own in METRICS[target])
    if metric != "auto" and metric not in fitting:
        raise ValueError(
            f"the metric `{metric}` does not suit `target: {min(targets)}`; the choices are "
            + ", ".join(fitting)
        )
