"""What a sweep has found so far: the one input of the API, the report and the tracker.

Its saved form is the sweep's record. That names each job's entry in the store, and leaves out the
figures and the readers that come from those entries. A field at its default is not saved, so a
default here must never change.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sweeper.inputs.model_files import Checkpoint
from sweeper.inputs.pinned import Reading
from sweeper.space.coordinates import Coordinates, Point, Tried
from trainables.data.labels import Kind
from trainables.jobs import Data, Features, Probe
from trainables.probes.methods import Metric

State = Literal["complete", "pending", "failed"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One training run. Accuracies are percentages; a diverged run has no figures."""

    key: str  # of its entry
    point: Point | None  # a method that searches nothing has none
    seed: int
    max_epochs: int
    paused: bool = False  # stopped at a rung of the search, before its training was over
    sample: int | None = None  # set if it counts as paused for training on only so many examples
    pruned: bool = False  # paused, and the search has gone on without it

    # From its entry.
    seconds: float = 0
    diverged: bool = False
    best_epoch: int | None = None  # counted from 1
    val_loss: float | None = None
    val_accuracy: float | None = None  # dialog training has none
    val_metric: float | None = None  # the task's metric, unless that is accuracy
    curve: Sequence[Mapping[str, float]] = ()  # per epoch: train_loss, val_loss and val_METRIC

    @property
    def val_score(self) -> float | None:
        """The task's metric."""
        return self.val_accuracy if self.val_metric is None else self.val_metric


@dataclass(frozen=True, kw_only=True)
class Replicate(Trial):
    """The winning point trained afresh, and scored on the test split unless it diverged."""

    model_seed: int
    online_code: str | None = None  # the entry of its description length, if the space asks for it

    # From those entries.
    test_accuracy: float | None = None
    tested: Mapping[str, float] = field(default_factory=dict)  # each metric, and `false_alarms`
    predictions: Callable[[], Sequence[str]] = list  # reads one label per test example
    details: Callable[[], Mapping[str, Any]] = dict  # reads their probabilities and alarms
    threshold: float | None = None  # on the probability of the positive class
    negatives: int = 0  # on how many it was chosen
    penalty: float | None = None  # of a regression; under folds, the median of theirs
    path: Sequence[tuple[float, float]] = ()  # each penalty that it tried, with its held-out loss
    by_fold: Sequence[Mapping[str, float]] = ()  # the validation figures of each fold's probe
    folds: Callable[[], Sequence[int]] = list  # reads the fold that tested each example
    codelength: float | None = None  # bits of the online code
    compression: float | None = None  # the uniform code's length divided by `codelength`

    @property
    def is_scored(self) -> bool:
        return not self.diverged and (self.test_accuracy is not None or bool(self.tested))


@dataclass(frozen=True, kw_only=True)
class CellOutcome:
    key: str  # stays the same when the search is widened or seeds are added
    coordinates: Coordinates
    state: State
    reason: str = ""  # why it failed
    search: Sequence[Trial] = ()
    winner: Point | None = None
    replicates: Sequence[Replicate] = ()
    truncated: int = 0  # examples that lost their oldest tokens to the position limit
    decoder_layers: int | None = None  # the blocks that were kept, where the decoder was cut
    seeded: bool = True  # whether a seed would change its probe on the same examples
    settings: Mapping[str, object] = field(default_factory=dict)  # by their keys under `probe`
    seconds: float = 0  # of all its finished jobs, but not of the encoding that cells share

    # What is needed to use its probes and its search again.
    features: Sequence[Features] = ()  # by model seed, once the models are trained
    old_vectors: Sequence[str] = ()  # their entries of store format 1, with a file for each split
    standardizes: bool = False  # whether its pooled vectors are standardized
    probe: Probe | None = None  # the job of its first replicate
    tried: Sequence[Tried] = ()
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # once it has a search


@dataclass(frozen=True, kw_only=True)
class Fit:
    """How well a model predicts the test dialogs of a corpus."""

    corpus: str
    perplexity: float
    perplexity_unseen: float | None  # without the dialogs that also occur in training
    bits_per_byte: float
    unknown_share: float
    tokenizer: str  # a fingerprint: perplexities compare only where it is the same
    loses_case: bool
    vocabulary: int | None = None  # its size, which is the perplexity of guessing at random
    first_turns: bool = False  # whether they were scored too, and not only the responses


@dataclass(frozen=True, kw_only=True)
class ModelOutcome:
    """One training run of a model, or a model that was not trained here."""

    name: str
    dialog_training: str
    model_seed: int
    group: Literal["scratch", "pretrained"] | None  # None keeps it out of the correlations
    source: str  # a Hub id and revision, a folder and hash, or an architecture; and its text
    as_published: bool  # the catalogue's model, with its own weights, training and whole corpus
    state: State = "complete"  # of its training and its perplexity
    reason: str = ""  # why it has no perplexity, though it is trained
    parameters: int | None = None
    fit: Fit | None = None  # None until it is scored, and for a model that cannot generate
    training: Sequence[Trial] = ()  # every dialog training run of its search
    chosen: str | None = None  # the key of the run that is probed
    snapshot: tuple[str, float] | None = None  # of which model, after how many epochs
    reading: Reading | None = None  # of a pretrained model
    foreign_separator: str | None = None  # a separator used in scoring, but not in its training
    layers: int | None = None  # how many its encoder has
    is_trained: bool = False  # whether it was trained here, so that `chosen` holds its weights
    weights: str = ""  # where that entry is today
    spec: Mapping[str, Any] = field(default_factory=dict)  # its entry in the space, resolved
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True, kw_only=True)
class DataOutcome:
    """A task or a corpus, as it was used."""

    name: str
    digest: str
    counts: Mapping[str, int]  # examples per split
    built_in: bool
    synthetic: bool
    partial: bool  # the files do not have the publisher's counts
    limited: bool
    test_in_train: int  # test examples that also occur in training
    unseen_labels: int  # test examples whose label never occurs in training; they count as errors
    majority: float | None = None  # the metric of the best answer that reads no text
    licence: str = ""
    citation: str = ""
    metric: Metric = "accuracy"
    target: Kind = "classes"
    positive: str | None = None  # the class that is to be detected
    transfer: tuple[str, str] | None = None  # the tasks that it is trained on and tested on
    folds: int = 0  # if it is cross-validated; then every example is a test example
    entries: Data | None = None  # of its splits
    dialogs: str | None = None  # the entry that says which test examples share a dialog
    read_as: Mapping[str, Any] = field(default_factory=dict)  # as a `TaskReading` has it

    # From those entries, with a value for each test example.
    test_labels: Callable[[], Sequence[str]] = list
    test_seen: Callable[[], Sequence[bool]] = list  # whether it is one of `test_in_train`
    test_dialogs: Callable[[], Sequence[int]] | None = None  # None: each example stands alone
    test_turns: Callable[[], Sequence[Sequence[str]]] | None = None  # None: nothing is quoted


@dataclass(frozen=True, kw_only=True)
class UseOutcome:
    """Whether a model uses a task's label when it replies."""

    model: str
    dialog_training: str
    task: str
    state: State
    reason: str = ""  # why it failed
    key: str | None = None  # of its entry, once the model is trained

    # From that entry.
    figures: Mapping[str, Any] = field(default_factory=dict)  # by the columns of use.csv
    seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Outcome:
    name: str  # of the sweep's folder and its MLflow experiment
    space: Mapping[str, Any]  # the keys that are set
    limit: int | None = None
    overrides: Sequence[str] = ()  # each --set, as typed
    cells: Sequence[CellOutcome]
    models: Sequence[ModelOutcome] = ()
    tasks: Sequence[DataOutcome]
    corpora: Sequence[DataOutcome] = ()
    uses: Sequence[UseOutcome] = ()
    environment: Mapping[str, str] = field(default_factory=dict)  # versions, hardware, precision
    seconds: float = 0  # summed over all finished jobs
    left_out: Sequence[str] = ()  # what the space asks for and cannot have, a line for each reason
    command: str = ""  # runs the sweep again; empty for a space given in Python
    notes: Sequence[str] = ()  # the plan's remarks
    progress: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # jobs done, and in all
    source: str | None = None  # the space's file
    storage: str | None = None  # without its password; None: under --out, wherever that is now
    store_id: str | None = None

    @property
    def complete(self) -> bool:
        """Whether every cell, every perplexity and every use has its result."""
        parts = self.cells, self.models, self.uses
        return all(each.state == "complete" for part in parts for each in part)

    def without_text(self) -> "Outcome":
        """A copy without the text of any example. Labels are kept."""
        models = [
            replace(model, reading=model.reading and model.reading.model_copy(update={"text": ""}))
            for model in self.models
        ]
        tasks = [replace(task, test_turns=None) for task in self.tasks]
        return replace(self, models=models, tasks=tasks)
