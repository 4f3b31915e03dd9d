"""What a job is. Its key is a hash of everything that can change its result, and of nothing else.

That is its resolved settings, and the version of its stage. A field at its default stays out of
the key, so that a new setting leaves old keys valid. A default here must therefore never change;
the defaults that users see are in `sweeper.space`.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from trainables.data.labels import Kind
from trainables.models.shapes import Lora, Shape, Words
from trainables.probes.methods import Metric, method_named

Precision = Literal["fp32", "bf16"]  # of computing
Dtype = Literal["fp32", "bf16", "fp16"]  # of frozen weights
OF_WEIGHTS = ("random-embeddings", "random-weights")  # the perturbations that change the model
WEIGHTS = "probe.safetensors"  # in a replicate's entry
MOMENTS = "moments.npy"  # beside them, if the probe standardizes
NOT_IN_KEY = "not in the key"  # marks a field that cannot change the result


def digest(value: Any) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:24]


class Keyed(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    stage: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when the same settings give another result

    # In a sweep's record: the key that it had then, which holds whatever the versions are today.
    entry: Annotated[str, NOT_IN_KEY] = ""

    @property
    def keyed(self) -> dict[str, Any]:
        """The fields that make its key."""
        return {
            name: getattr(self, name)
            for name, field in type(self).model_fields.items()
            if NOT_IN_KEY not in field.metadata and getattr(self, name) != field.default
        }

    @cached_property
    def key(self) -> str:
        settings = {name: _plain(value) for name, value in self.keyed.items()}
        return self.entry or f"{self.stage}/{digest([self.version, settings])}"

    def but(self, **changes: Any) -> Any:
        """A copy with other settings. `model_copy` would carry the old key along."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**fields | {"entry": ""} | changes)


def _plain(value: Any) -> Any:
    if isinstance(value, Keyed):
        return value.key
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_defaults=True)
    return value


class Data(Keyed):
    """The store's keys of a dataset's splits, which are hashes of their content."""

    stage = "data"
    train: str
    validation: str
    test: str


class Untrained(Keyed):
    """A model before any training here."""

    version = 2
    layout: dict[str, str | None] = {}  # how its family is loaded, and what stands around a turn


class Companion(Keyed):
    """An adapter or a tokenizer that goes with a checkpoint, on the Hub or in a folder."""

    stage = "companion"
    identity: str
    path: Annotated[str, NOT_IN_KEY]
    on_hub: Annotated[bool, NOT_IN_KEY] = False


class Pretrained(Untrained):
    """A checkpoint on the Hub or in a folder."""

    stage = "pretrained"
    identity: str  # the Hub revision, or a hash of the folder's files
    separator: str | None = None
    trust_remote_code: bool = False
    adapter: Companion | None = None
    tokenizer: Companion | None = None  # in place of the checkpoint's own
    dtype: Dtype = "fp32"  # of the weights, wherever they are frozen
    plain: bool = False  # it reads plain text
    positions: int | None = None  # its limit, unless config.json has that under a usual name
    path: Annotated[str, NOT_IN_KEY]
    on_hub: Annotated[bool, NOT_IN_KEY] = False


class Vocabulary(Keyed):
    stage = "vocabulary"
    corpora: tuple[str, ...]  # keys of training splits
    size: int
    words: Words = Words()


class Scratch(Untrained):
    """A model with random weights and a word vocabulary."""

    stage = "scratch"
    shape: Shape
    vocabulary: Vocabulary


class Glove(Untrained):
    stage = "glove"
    name: str
    identity: str  # a hash of the archive
    vocabulary: Vocabulary
    path: Annotated[str, NOT_IN_KEY]


class Training(Keyed):
    """What the jobs that train have in common. A method leaves at 0 what it has no use for."""

    learning_rate: float = 0.0
    dropout: float = 0.0
    seed: int = 0
    batch_size: int = 0
    max_epochs: int = 0
    patience: int = 0
    precision: Precision = "fp32"
    dropouts: tuple[str, ...] = ()  # the keys of the model's configuration that `dropout` sets
    pause: int | None = None  # stop after this epoch and keep the state, for successive halving
    # The checkpoint of a paused job to carry on from. That saves time and gives the same result.
    resume: Annotated[str | None, NOT_IN_KEY] = None

    @property
    def checkpoint(self) -> str:
        return f"checkpoints/{self.key}"


class Finetune(Training):
    """Train a model to predict each turn from those before it. It never sees the test split."""

    stage = "finetune"
    base: "Model"
    train: str
    validation: str
    shuffled: bool = False
    warmup: int | None = None
    data_parallel: int = 1  # processes that share each batch; each draws its own dropout masks
    lora: Lora | None = None  # train and store only an adapter; `dropout` then applies to it
    clip: float = 1.0  # the largest norm of a gradient
    first_turns: bool = False  # predict each dialog's first turn too, from an empty history


class Snapshot(Keyed):
    """A model as it was after `epochs` of its training, which may be a fraction."""

    stage = "snapshot"
    of: Finetune
    epochs: float


Model = Pretrained | Scratch | Glove | Finetune | Snapshot
Finetune.model_rebuild()
Snapshot.model_rebuild()


class Score(Keyed):
    """Measure a model's perplexity, in fp32: logits rounded to bf16 would inflate it."""

    stage = "score"
    model: Model
    test: str
    first_turns: bool = False


class Question(Keyed):
    """What a model is asked about a dialog, and the answers whose likelihoods are its features."""

    stage = "question"
    text: str
    answers: tuple[str, ...]


class Features(Keyed):
    """What a frozen model makes of any dialog."""

    stage = "features"
    version = 2  # that of encoding. It is here, so that it is in the keys of the probes too
    model: Model
    representation: str
    perturbation: str = "none"
    per_token: bool = False  # otherwise one pooled vector
    history: bool = False  # whether a pooled vector has the history's mean too
    precision: Precision = "fp32"
    format_1: bool = False  # as a probe of that store format was trained on them
    question: Question | None = None


class Given(Keyed):
    """The user's own vectors in place of a model's features. Each split has an entry."""

    stage = "given"
    task: Data


class Texts(Keyed):
    """The distinct dialogs of a task. Its entry says where each example lies among them."""

    stage = "texts"
    version = 2
    task: Data
    chunks: Annotated[tuple[str, ...], NOT_IN_KEY] = ()  # the hash of each chunk's dialogs


class Encode(Keyed):
    """Compute the features of one chunk of dialogs, whichever tasks and splits they are in."""

    stage = "encode"
    features: Features
    chunk: str
    texts: Annotated[Texts, NOT_IN_KEY]  # where to find the dialogs


class Code(Keyed):
    """A probe of the user's own. A job carries the file's text, so every worker has it."""

    stage = "code"
    source: str
    name: str  # of the class
    file: Annotated[str, NOT_IN_KEY] = "<probe>"  # for tracebacks and debuggers


class Folds(Keyed):
    """How a task without a test split is cross-validated. Its three splits are all its examples.

    Each fold needs a search of its own, so a replicate runs those itself.
    """

    stage = "folds"
    count: int
    groups: str  # the entry that says which examples stay in one fold
    points: tuple[tuple[float, float], ...] = ((0.0, 0.0),)  # learning rates and dropouts
    growing: tuple[str, ...] = ()  # the axes on which that search goes on past its edge


class Probe(Training):
    """Fit one probe of any method. Only a replicate is `tested`: a search never sees `test`."""

    stage = "probe"
    version = 2
    method: str
    settings: dict[str, Any] = {}  # the method's own
    code: Code | None = None
    train: str
    validation: str
    test: str | None = None
    texts: Annotated[Texts, NOT_IN_KEY]
    features: Features | Given | None = None  # a baseline has none
    standardize: bool = False  # give each feature mean 0 and variance 1 on the training split
    control: Literal["none", "permuted-labels", "no-history"] = "none"  # that needs no features
    online_code: bool = False  # measure the description length of the training labels instead
    target: Kind = "classes"
    positive: str | None = None  # the class to detect, if the user has named one
    metric: Metric = "accuracy"  # chooses the best epoch
    by_loss: bool = False  # the validation loss chooses the epoch, in place of the metric
    balanced: bool = False  # every class weighs the same in the loss
    sample: int | None = None  # train on only this many examples, to rank the points of a search
    folds: Folds | None = None  # the seed draws them
    fold: int | None = None  # the one that is held out, for a training inside such a job
    # Whether to store even a large probe's weights. The probe is the same either way.
    keep_weights: Annotated[bool, NOT_IN_KEY] = False

    @classmethod
    def of(cls, texts: Texts, method: str, **fields: Any) -> "Probe":
        """A probe of the task of `texts`, which is not yet tested."""
        splits = {"train": texts.task.train, "validation": texts.task.validation}
        return cls(
            method=method, settings=method_named(method).settings, texts=texts, **splits, **fields
        )

    @property
    def tested(self) -> bool:
        return self.test is not None

    def replicate(self, seed: int) -> "Probe":
        return self.but(test=self.texts.task.test, seed=seed)

    @property
    def encodings(self) -> list[Encode]:
        """The jobs whose results it reads."""
        return encodings(self.features, self.texts) if isinstance(self.features, Features) else []


class Transfer(Keyed):
    """Score a replicate on another task's examples. Nothing is fitted or chosen on them."""

    stage = "transfer"
    probe: Probe
    texts: Texts

    @property
    def features(self) -> Features | Given | None:
        return self.probe.features

    @property
    def encodings(self) -> list[Encode]:
        return encodings(self.features, self.texts) if isinstance(self.features, Features) else []


class Use(Keyed):
    """Measure whether a model uses a task's label when it replies."""

    stage = "use"
    model: Model
    # For each part of a `Material`: the entry of its examples, and that of their dialogs' numbers.
    material: tuple[tuple[str, str], ...]
    precision: Precision = "fp32"


Job = Finetune | Snapshot | Score | Encode | Probe | Transfer | Use


def encodings(features: Features, texts: Texts) -> list[Encode]:
    return [Encode(features=features, chunk=chunk, texts=texts) for chunk in texts.chunks]


def origin_of(model: Model) -> Untrained:
    """The model before any of its trainings."""
    if isinstance(model, Snapshot):
        return origin_of(model.of)
    return origin_of(model.base) if isinstance(model, Finetune) else model


def is_done(job: Job, result: Mapping[str, Any] | None) -> bool:
    """Whether the store's result for a job is all that the job asks for."""
    if result and isinstance(job, Probe) and job.keep_weights and not result["diverged"]:
        return WEIGHTS in result["files"]
    return result is not None


def is_light(job: Job) -> bool:
    """Whether the job is a probe that loads no model, so that many fit in memory."""
    probe = job.probe if isinstance(job, Transfer) else job
    return isinstance(probe, Probe) and not method_named(probe.method).needs_decoder


def data_parallel(job: Job) -> int:
    training = job.of if isinstance(job, Snapshot) else job
    return training.data_parallel if isinstance(training, Finetune) else 1
