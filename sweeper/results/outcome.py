"""What a sweep has found so far: the one input of the summary and of the tracker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sweeper.inputs.pinned import Reading
from sweeper.space.coordinates import Coordinates, Point
from trainables.probes.methods import Metric


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One training run. Accuracies are percentages; a diverged run has no figures."""

    key: str
    point: Point | None  # the majority baseline has none
    seed: int
    seconds: float
    max_epochs: int
    diverged: bool = False
    best_epoch: int | None = None  # counted from 1
    val_loss: float | None = None
    val_accuracy: float | None = None  # dialog training has none
    val_macro_f1: float | None = None  # these two only where they are the task's metric
    val_mcc: float | None = None
    curve: Sequence[Mapping[str, float]] = ()  # per epoch: train_loss and the above
    paused: bool = False  # stopped at a rung of the search, before its training was over
    sample: int | None = None  # set if it counts as paused for training on only so many examples
    pruned: bool = False  # paused, and the search has gone on without it


@dataclass(frozen=True, kw_only=True)
class Replicate(Trial):
    """The winning point trained afresh, and scored on the test split unless it diverged."""

    model_seed: int
    test_accuracy: float | None
    predictions: Callable[[], Sequence[str]]  # reads one label per test example from the store
    codelength: float | None = None  # bits of the online code, where the space asks for it
    compression: float | None = None  # the uniform code's length divided by `codelength`


@dataclass(frozen=True, kw_only=True)
class CellOutcome:
    key: str  # stays the same when the search is widened or seeds are added
    coordinates: Coordinates
    state: Literal["complete", "pending", "failed"]
    reason: str = ""  # why it failed
    search: Sequence[Trial] = ()
    winner: Point | None = None
    replicates: Sequence[Replicate] = ()
    truncated: int = 0  # examples that lost their oldest tokens to the position limit
    decoder_layers: int | None = None  # the blocks that were kept, where the decoder was cut
    dominance: float = 0  # the share of its vectors' variance that a few features have
    settings: Mapping[str, object] = field(default_factory=dict)  # by their keys under `probe`
    seconds: float = 0  # of all its finished jobs, but not of the encoding that cells share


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
    parameters: int | None = None
    fit: Fit | None = None  # None until it is scored, and for a model that cannot generate
    training: Sequence[Trial] = ()  # every dialog training run of its search
    chosen: str | None = None  # the key of the run that is probed
    snapshot: tuple[str, float] | None = None  # of which model, after how many epochs
    reading: Reading | None = None  # of a pretrained model
    foreign_separator: str | None = None  # a separator used in scoring, but not in its training
    layers: int | None = None  # how many its encoder has
    weights: str = ""  # the folder in the store, if it was trained here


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
    majority: float | None  # the metric, when the commonest training label is the answer
    test_labels: Callable[[], Sequence[str]]
    licence: str = ""
    citation: str = ""
    # A number per test example, the same within a dialog. None: each example stands alone.
    test_dialogs: Callable[[], Sequence[int]] | None = None
    metric: Metric = "accuracy"
    test_turns: Callable[[], Sequence[Sequence[str]]] | None = None  # None: nothing is quoted
    # Whether each test example is one of `test_in_train`.
    test_seen: Callable[[], Sequence[bool]]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    name: str  # of the output folder and the MLflow experiment
    space: Mapping[str, Any]  # resolved
    limit: int | None
    overrides: Sequence[str]  # each --set, as typed
    cells: Sequence[CellOutcome]
    models: Sequence[ModelOutcome]
    tasks: Sequence[DataOutcome]
    corpora: Sequence[DataOutcome]
    environment: Mapping[str, str]  # library versions, hardware, precision
    seconds: float  # summed over all finished jobs
    left_out: Sequence[str] = ()  # what the space asks for and cannot have, a line for each reason
    command: str = ""  # runs the sweep again; empty for a space given in Python

    def without_text(self) -> "Outcome":
        """A copy without the text of any example. Labels are kept."""
        models = [
            replace(model, reading=model.reading and model.reading.model_copy(update={"text": ""}))
            for model in self.models
        ]
        tasks = [replace(task, test_turns=None) for task in self.tasks]
        return replace(self, models=models, tasks=tasks)
