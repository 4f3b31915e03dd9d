"""A sweep's inputs, pinned by hash: all that is needed to name its jobs."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from sweeper.errors import BadInput
from sweeper.inputs.datasets import Prepared, request_id
from sweeper.inputs.model_files import Checkpoint, Files, Findings
from sweeper.inputs.own_probes import ProbeFile
from sweeper.inputs.use import Replied
from sweeper.space.catalogue import is_dialog_model
from sweeper.space.cells import Config, own_config
from sweeper.space.data_spec import Corpus, DataSpec, Limit, Task
from sweeper.space.schema import ModelSpec, Pretrain, Space
from trainables.data.labels import label_words
from trainables.jobs import Companion, Glove, Precision, Pretrained, Question, Scratch, Vocabulary
from trainables.models.families import family_of
from trainables.models.text.questions import usual_question
from trainables.probes.methods import Metric

Spec = TypeVar("Spec", bound=DataSpec)


class VectorsFile(BaseModel):
    path: str
    identity: str


class Reading(BaseModel):
    """How a model reads the example that a sweep shows."""

    text: str  # its tokens, decoded
    marks: tuple[str, ...]  # what stands around the turns; plain text has none of its own
    unusual: str = ""  # describes the marks that a model without dialog training has not seen


class SweepInputs(BaseModel):
    """A sweep's request. A caller fills in what is asked, and `check.resolve` adds the rest."""

    name: str
    space: Space
    limit: int | None = None
    overrides: list[str] = []
    storage: str | None = None  # None: under --out, wherever that has been moved
    precision: Precision = "fp32"
    checkpoints: dict[str, Checkpoint] = {}  # by model
    vectors: dict[str, VectorsFile] = {}
    prepared: dict[str, Prepared] = {}  # by request id
    transfers: dict[str, Prepared] = {}  # by their names
    replied: dict[str, Replied] = {}  # by task, if the space has `use`
    environment: dict[str, str] = {}
    probes: dict[str, ProbeFile] = {}  # the user's own, by method
    readings: dict[str, Reading] = {}  # by model
    losses: list[str] = []  # what the models do not read of the tasks
    source: str | None = None  # the space's file
    store_id: str | None = None
    folder_note: str = ""  # what became of another sweep of this name
    dry_run: bool = False

    @property
    def files(self) -> list[Path]:
        """The user's own files of text."""
        space = self.space
        stages = (stage for model in space.models for stage in model.stages.values())
        specs = filter(None, (*space.tasks, space.corpus, *(stage.corpus for stage in stages)))
        return [path for spec in specs for path in spec.paths]

    @property
    def configs(self) -> dict[str, Config]:
        """The configurations of the checkpoints that have been found so far, by model."""
        return {name: checkpoint.config for name, checkpoint in self.checkpoints.items()}

    def config(self, model: ModelSpec) -> Config | None:
        checkpoint = self.checkpoints.get(model.name)
        return checkpoint.config if checkpoint else own_config(model)

    def untrained(self, model: ModelSpec) -> Pretrained | Scratch | Glove:
        """The model as a job refers to it, before any training here."""
        if model.path:
            return pretrained_of(model, self.checkpoints[model.name])
        corpora = tuple(self.data(corpus).data.train for corpus in self.text_of(model))
        vocabulary = Vocabulary(corpora=corpora, size=model.vocabulary, words=self.space.words)
        layout = layout_of(model, None)
        if model.scratch:
            return Scratch(shape=model.scratch, vocabulary=vocabulary, layout=layout)
        name = str(model.vectors)
        file = self.vectors[name].model_dump()
        return Glove(name=name, vocabulary=vocabulary, layout=layout, **file)

    def dtype_of(self, model: ModelSpec) -> str:
        return self.checkpoints[model.name].dtype_for(model)

    def data(self, spec: DataSpec) -> Prepared:
        return self.prepared[request_id(spec)]

    def task(self, name: str) -> Prepared:
        """The data of a cell's task, which may be a transfer."""
        return self.transfers.get(name) or self.data(self.limited(self.space.trained_on[name]))

    def metric_of(self, task: Task) -> Metric:
        imbalanced = self.task(task.name).imbalanced
        return task.metric or self.space.metric_for(task.target, imbalanced=imbalanced)

    def question_of(self, task: Task) -> Question:
        answers = tuple(map(label_words, self.task(task.name).names))
        return Question(text=task.question or usual_question(answers), answers=answers)

    def limited(self, spec: Spec, *limits: Limit) -> Spec:
        """The spec with the smallest of its own limit, the given ones and --limit."""
        limit = spec.limit
        for other in (*limits, Limit.model_validate(self.limit)):
            limit &= other
        return spec.model_copy(update={"limit": limit})

    def training_corpus(self, stage: Pretrain) -> Corpus:
        return self.limited(stage.corpus, stage.limit)

    def scoring_corpus(self, model: ModelSpec) -> Corpus | None:
        """The corpus on which the model's perplexity is measured, if any.

        `finetune.limit` does not apply, so that all models are scored on the same dialogs.
        """
        corpus = model.finetune.corpus if model.finetune else self.space.corpus
        return self.limited(corpus) if corpus and self.generates(model) else None

    def generates(self, model: ModelSpec) -> bool:
        config = self.config(model)
        return family_of(config).generates if config else model.path is not None

    def foreign_separator(self, model: ModelSpec) -> str | None:
        """The turn separator in words, if the model may not have been pretrained with it."""
        config, reading = self.config(model) or {}, self.readings.get(model.name)
        for_dialog = is_dialog_model(model.path, model.name) or "blenderbot" in config.get(
            "model_type", ""
        )
        if not model.path or model.format == "plain" or (for_dialog and model.separator is None):
            return None
        if reading is None:  # its tokenizer is not at hand
            return "a separator after each turn, unless it has a chat template"
        return reading.unusual or None

    def text_of(self, model: ModelSpec) -> list[Corpus]:
        """What a model is trained on; for word vectors, what their vocabulary comes from."""
        corpora = [self.training_corpus(stage) for stage in model.stages.values()]
        if model.vectors:
            if self.space.corpus is None:
                raise BadInput(f"`{model.name}` takes its vocabulary from `corpus`, which is null.")
            shared = Limit.model_validate((self.space.finetune or {}).get("limit"))
            corpora.append(self.limited(self.space.corpus, shared))
        return corpora

    def requests(self, models: list[ModelSpec], tasks: set[str]) -> Iterator[DataSpec]:
        tested = {pair.tested.name for name, pair in self.space.transfers.items() if name in tasks}
        yield from (self.limited(task) for task in self.space.tasks if task.name in tasks | tested)
        for model in models:
            yield from self.text_of(model)
            if corpus := self.scoring_corpus(model):
                yield corpus


def pretrained_of(model: ModelSpec, checkpoint: Checkpoint) -> Pretrained:
    """The checkpoint as a job refers to it."""
    return Pretrained(
        identity=checkpoint.identity,
        layout=layout_of(model, checkpoint),
        separator=_own_separator(model, checkpoint),
        positions=checkpoint.positions,
        trust_remote_code=model.trust_remote_code,
        adapter=_companion(checkpoint.adapter),
        tokenizer=_companion(checkpoint.tokenizer),
        dtype=checkpoint.dtype_for(model),
        plain=checkpoint.reads_plain(model),
        path=checkpoint.path,
        on_hub=checkpoint.on_hub,
    )


def layout_of(model: ModelSpec, checkpoint: Checkpoint | None) -> dict[str, str | None]:
    """What the model's family decides of how it is loaded and what it reads."""
    found = checkpoint or Findings(config=dict(own_config(model) or {}))
    family = family_of(found.config)
    layout = {"kind": family.kind, "opening": family.opening, "closing": family.closing}
    if found.reads_template(model):
        return layout | {"template": "whole"}
    has_its_own = _own_separator(model, found) is not None or found.reads_plain(model)
    return layout if has_its_own else layout | {"separator": family.separator}


def _own_separator(model: ModelSpec, found: Findings) -> str | None:
    """A base model that is told to read its family's separator has the jobs that it would have if
    that were its default.
    """
    is_usual = model.separator == family_of(found.config).separator and not found.has_template
    return None if found.is_base and is_usual else model.separator


def _companion(source: Files | None) -> Companion | None:
    """An adapter or a tokenizer as a job refers to it."""
    if source is None:
        return None
    return Companion(identity=source.identity, path=source.path, on_hub=source.on_hub)
