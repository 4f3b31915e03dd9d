"""What a job is. Its key is a hash of everything that can change its result, and of nothing else.

A field at its default stays out of the key, so a new setting leaves old keys valid. A default here
must therefore never change; the defaults that users see are in `sweeper.space`.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from trainables.models.shapes import Lora, Shape, Words
from trainables.probes.methods import Metric, method_kind, needs_decoder

Precision = Literal["fp32", "bf16"]
WEIGHTS = "probe.safetensors"  # in a replicate's entry
MOMENTS = "moments.npy"  # in the entries of standardized features, and of their replicates


def digest(value: Any) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:24]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    stage: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when the same settings give another result

    @cached_property
    def key(self) -> str:
        settings = {
            name: _keyed(getattr(self, name))
            for name, field in type(self).model_fields.items()
            if not field.exclude and getattr(self, name) != field.default
        }
        return f"{self.stage}/{digest([self.version, settings])}"

    def but(self, **changes: Any) -> Any:
        """A copy with other settings. `model_copy` would carry the old key along."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**fields | changes)


def _keyed(value: Any) -> Any:
    if isinstance(value, Record):
        return value.key
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_defaults=True)
    return value


class Data(Record):
    """The store's keys of a dataset's splits, which are hashes of their content."""

    stage = "data"
    train: str
    validation: str
    test: str


class Untrained(Record):
    """A model before any training here."""

    definition: tuple[str, ...] = ()  # of its family; see `trainables.definitions`


class Companion(Record):
    """An adapter or a tokenizer that goes with a checkpoint, on the Hub or in a folder."""

    stage = "companion"
    identity: str
    path: str = Field(exclude=True)
    hub_files: tuple[str, ...] = Field((), exclude=True)


class Pretrained(Untrained):
    """A checkpoint on the Hub or in a folder."""

    stage = "pretrained"
    identity: str  # the Hub revision, or a hash of the folder's files
    separator: str | None = None
    trust_remote_code: bool = False
    corrections: tuple[str, ...] = ()  # the bug fixes that changed this model's results
    adapter: Companion | None = None
    tokenizer: Companion | None = None  # in place of the checkpoint's own
    dtype: Precision = "fp32"  # of the weights, wherever they are frozen
    plain: bool = False  # `format: plain`
    path: str = Field(exclude=True)
    hub_files: tuple[str, ...] = Field((), exclude=True)  # at least one; none for a folder


class Vocabulary(Record):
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
    path: str = Field(exclude=True)


class Training(Record):
    """What the jobs that train have in common."""

    learning_rate: float
    dropout: float
    seed: int
    batch_size: int
    max_epochs: int
    patience: int
    precision: Precision
    definition: tuple[str, ...] = ()  # of the probe and the dropouts; see `trainables.definitions`
    pause: int | None = None  # stop after this epoch and keep the state, for successive halving
    # The checkpoint of a paused job to carry on from. That saves time and gives the same result.
    resume: str | None = Field(None, exclude=True)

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


class Snapshot(Record):
    """A model as it was after `epochs` of its training, which may be a fraction."""

    stage = "snapshot"
    of: Finetune
    epochs: float


Model = Pretrained | Scratch | Glove | Finetune | Snapshot
Finetune.model_rebuild()
Snapshot.model_rebuild()


class Score(Record):
    """Measure a model's perplexity, in fp32: logits rounded to bf16 would inflate it."""

    stage = "score"
    model: Model
    test: str
    first_turns: bool = False


class Encode(Record):
    """Run the frozen encoder over a task and keep one representation."""

    stage = "encode"
    model: Model
    task: Data
    representation: str
    perturbation: str
    pooled: bool  # a vector per example; otherwise one per token
    precision: Precision
    standardized: bool = False  # give each feature mean 0 and variance 1 on the training split

    @cached_property
    def without_test(self) -> "Encode":
        return self.but(task=self.task.but(test=""))


class Code(Record):
    """A probe of the user's own. A job carries the file's text, so every worker has it."""

    stage = "code"
    source: str
    name: str  # of the class
    file: str = Field("<probe>", exclude=True)  # for tracebacks and debuggers


class Probe(Training):
    """Train one classifier. Only a replicate is `tested`; a search never opens the test split."""

    stage = "probe"
    features: Encode
    method: str
    tested: bool = False
    permuted: bool = False  # permute the labels of train and validation, as a control
    online_code: bool = False  # measure the description length of the training labels instead
    code: Code | None = None  # in place of one of our methods
    decoder_layers: int | None = None  # set only if the decoder has more blocks than this
    metric: Metric = "accuracy"  # chooses the best epoch
    by_loss: bool = False  # the validation loss chooses the epoch, in place of the metric
    balanced: bool = False  # every class weighs the same in the loss
    sample: int | None = None  # train on only this many examples, to rank the points of a search
    # Whether to store the trained weights. The probe is the same either way, and so is the key.
    keep_weights: bool = Field(False, exclude=True)

    @property
    def alias(self) -> str | None:
        """A second key that leaves out the test split, or None for a job that reads that split.

        The entry under this key points to the job's own entry.
        """
        if self.tested:
            return None
        return f"searched/{digest(self.but(features=self.features.without_test).key)}"


class Majority(Record):
    """Answer every example with the commonest training label."""

    stage = "majority"
    task: Data


class BagOfWords(Record):
    """Answer by a logistic regression on the TF-IDF of a task's commonest words."""

    stage = "bag_of_words"
    task: Data
    vocabulary: int
    metric: Metric  # chooses the penalty
    balanced: bool
    history: bool


Baseline = Majority | BagOfWords
Job = Finetune | Snapshot | Score | Encode | Probe | Baseline


def is_done(job: Job, result: Mapping[str, Any] | None) -> bool:
    """Whether the store's result for a job is all that the job asks for."""
    if result and isinstance(job, Probe) and job.keep_weights and not result["diverged"]:
        return WEIGHTS in result["files"]
    return result is not None


def is_light(job: Job) -> bool:
    """Whether the job is a pooled probe that needs no decoder, so that many fit in memory."""
    return isinstance(job, Probe) and not needs_decoder(method_kind(job.method))


def data_parallel(job: Job) -> int:
    training = job.of if isinstance(job, Snapshot) else job
    return training.data_parallel if isinstance(training, Finetune) else 1
