"""Merges the outcomes of one or more sweeps, so that every name means one thing."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple, TypeVar

from sweeper.results.answers import answers, compared, is_counted, tally
from sweeper.results.outcome import (
    CellOutcome,
    DataOutcome,
    ModelOutcome,
    Outcome,
    Replicate,
    Trial,
    UseOutcome,
)
from sweeper.space.cells import QUESTION, TF_IDF
from sweeper.space.coordinates import Coordinates
from trainables.models.readout import Readout
from trainables.probes.methods import METRICS, Metric
from trainables.probes.metrics import COUNTED
from trainables.probes.scoring import score

AVERAGE = "average"  # stands where a task's name would, for the mean over tasks
DATA_CAVEATS = ("synthetic", "partial", "limited")
CAVEATS = (*DATA_CAVEATS, "overridden")
FEW_REPEATS = 0.05  # of the test examples
FIT = ("perplexity", "perplexity_unseen", "bits_per_byte", "unknown_share")

Thing = TypeVar("Thing")
Key = TypeVar("Key")


def caveats_of(data: DataOutcome) -> list[str]:
    return [caveat for caveat in DATA_CAVEATS if getattr(data, caveat)]


def unseen(task: DataOutcome) -> int:
    """The number of test examples that were not seen in training."""
    return task.counts["test"] - task.test_in_train


def overlaps(task: DataOutcome) -> bool:
    """Whether the score on unseen examples belongs beside the task's score wherever that is shown.

    The published splits of many built-in tasks have a handful of repeats, which change little.
    """
    return task.test_in_train > (FEW_REPEATS * task.counts["test"] if task.built_in else 0)


def task_caveats(tasks: Iterable[DataOutcome], sweeps: Iterable[Outcome]) -> set[str]:
    """The caveats of the tasks, plus `limited` if any of the sweeps was run with --limit."""
    found = {caveat for task in tasks for caveat in caveats_of(task)}
    return found | {"limited" for sweep in sweeps if sweep.limit is not None}


def grouped(things: Iterable[Thing], key: Callable[[Thing], Key]) -> dict[Key, list[Thing]]:
    """The things by their keys, both in the order in which they first occur."""
    groups: dict[Key, list[Thing]] = {}
    for thing in things:
        groups.setdefault(key(thing), []).append(thing)
    return groups


def mean_and_sd(scores: Sequence[float]) -> tuple[float | None, float | None]:
    # `statistics` is exact, so equal replicates have a deviation of 0 and not of 1e-14.
    mean = statistics.mean(scores) if scores else None
    return mean, statistics.stdev(scores) if scores[1:] else None


class Subject(NamedTuple):
    """A model under one dialog training, with all of its model seeds."""

    model: str
    dialog_training: str


@dataclass(frozen=True)
class TrainedModel:
    name: str  # unique in the report; `outcome.name` is the name in its own space
    outcome: ModelOutcome
    corpus: DataOutcome | None  # the one that its fit was measured on

    @property
    def subject(self) -> Subject:
        return Subject(self.name, self.outcome.dialog_training)

    @property
    def slot(self) -> tuple[Subject, int]:
        return self.subject, self.outcome.model_seed

    @property
    def weights(self) -> object:
        """An identity of the trained weights, the same whatever two spaces call the model."""
        own = self.outcome
        return own.chosen or (own.source, own.parameters, own.dialog_training, own.model_seed)

    @property
    def chosen_run(self) -> Trial | None:
        return next((run for run in self.outcome.training if run.key == self.outcome.chosen), None)


@dataclass(frozen=True)
class Cell:
    at: Coordinates  # unique in the report; `outcome.coordinates` holds its own space's names
    outcome: CellOutcome
    sweep: Outcome
    task: DataOutcome
    models: Mapping[int, TrainedModel]  # by model seed; a baseline has none

    @cached_property
    def subject(self) -> Subject:
        return Subject(self.at.model, self.at.dialog_training)

    @cached_property
    def row(self) -> Coordinates:
        """What the cell shares with those of the same probe on other tasks."""
        return self.at._replace(task="")

    @property
    def readout(self) -> Readout:
        return Readout.of(self.at.representation)

    def with_vectors(self, vectors: str) -> Coordinates:
        """The cell that reads other vectors under the same pooling."""
        return self.at._replace(representation=self.readout.with_vectors(vectors))

    @property
    def model(self) -> ModelOutcome | None:
        """One of the model's trainings, for what all of them have in common."""
        return next((model.outcome for model in self.models.values()), None)

    @property
    def snapshot(self) -> tuple[str, float] | None:
        return self.model.snapshot if self.model else None

    @property
    def is_baseline(self) -> bool:
        """Whether it reads no model's vectors: it counts the words, or asks the model."""
        return self.at.representation in (TF_IDF, QUESTION)

    @property
    def is_asked(self) -> bool:
        return self.at.representation == QUESTION

    @property
    def complete(self) -> bool:
        return self.outcome.state == "complete" and bool(self.scored)

    @cached_property
    def replicates(self) -> list[Replicate]:
        return sorted(self.outcome.replicates, key=lambda run: (run.model_seed, run.seed))

    @cached_property
    def scored(self) -> list[Replicate]:
        return [r for r in self.replicates if r.is_scored]

    def score(self, run: Replicate, metric: Metric) -> float | None:
        """A replicate's test score, if it has that one. Store format 1 kept only accuracy."""
        if not run.is_scored or metric not in METRICS[self.task.target]:
            return None
        if metric == "accuracy":
            return run.test_accuracy
        if metric in run.tested or metric not in COUNTED:
            return run.tested.get(metric)
        return float(COUNTED[metric](tally(self.task.test_labels, run.predictions)[1]))

    def judged_by(self, metric: Metric) -> "Cell | None":
        """The same cell under another metric, if all its replicates have that."""
        if any(self.score(run, metric) is None for run in self.scored):
            return None
        return replace(self, task=replace(self.task, metric=metric))

    def scores(self, model_seed: int | None = None) -> list[float]:
        """The task's metric, for each scored replicate."""
        pairs = zip(self.scored, self._scores, strict=True)
        return [own for run, own in pairs if model_seed in (None, run.model_seed)]

    @cached_property
    def _scores(self) -> list[float]:
        return [self.score(run, self.task.metric) or 0.0 for run in self.scored]

    def unseen_score(self, run: Replicate) -> float | None:
        """The task's metric without the test examples seen in training, if it has both kinds."""
        task = self.task
        if not (run.is_scored and task.test_in_train and unseen(task)):
            return None
        if not is_counted(task):
            return score(task.metric, compared(task, run).only(~answers(task.test_seen).values))
        _, counts = tally(task.test_labels, run.predictions, without=task.test_seen)
        return float(COUNTED[task.metric](counts))

    @cached_property
    def unseen_scores(self) -> list[float]:
        return [own for own in map(self.unseen_score, self.scored) if own is not None]

    @property
    def false_alarms(self) -> float | None:
        """The percentage of the test negatives that exceed the threshold."""
        rates = [run.tested["false_alarms"] for run in self.scored if "false_alarms" in run.tested]
        return mean_and_sd(rates)[0]

    @property
    def mean_unseen(self) -> float | None:
        return mean_and_sd(self.unseen_scores)[0]

    @property
    def figure(self) -> str:
        """The name, in a curve or a fold's figures, of the task's metric on validation data."""
        return f"val_{self.task.metric}"

    @cached_property
    def validation(self) -> float:
        """The mean validation score of the scored replicates, by which cells may be chosen."""
        return statistics.fmean(run.val_score or 0 for run in self.scored)

    @cached_property
    def mean(self) -> float | None:
        return mean_and_sd(self.scores())[0]

    @cached_property
    def sd(self) -> float | None:
        return mean_and_sd(self.scores())[1]

    def mean_of(self, figure: str) -> float | None:
        """The mean of a figure over the replicates, or None unless all of them have it."""
        values = [getattr(run, figure) for run in self.replicates]
        return statistics.mean(values) if values and None not in values else None

    def fit(self, model_seed: int | None = None) -> dict[str, float]:
        """Each measure's mean over the trainings of the cell's model, if all of them have it."""
        fits = [m.outcome.fit for seed, m in self.models.items() if model_seed in (None, seed)]
        values = {name: [getattr(fit, name) for fit in fits if fit] for name in FIT if all(fits)}
        return {k: statistics.fmean(own) for k, own in values.items() if own and None not in own}

    @cached_property
    def caveats(self) -> frozenset[str]:
        used = [self.task, *(model.corpus for model in self.models.values() if model.corpus)]
        of_sweep = {"limited": self.sweep.limit is not None, "overridden": self.sweep.overrides}
        return frozenset(
            [caveat for data in used for caveat in caveats_of(data)]
            + [caveat for caveat, applies in of_sweep.items() if applies]
        )


class Merged:
    """The cells, models and data of all the sweeps.

    What two sweeps share is kept once, and a name that is taken gets its space's name as a suffix:
    `bart (b)`.
    """

    def __init__(self, *outcomes: Outcome) -> None:
        self.outcomes = outcomes
        self.title = " + ".join(dict.fromkeys(sweep.name for sweep in outcomes))
        self.cells: dict[Coordinates, Cell] = {}
        self.models: dict[tuple[Subject, int], TrainedModel] = {}
        self.tasks: dict[str, DataOutcome] = {}
        self.corpora: dict[str, DataOutcome] = {}
        for sweep in outcomes:
            tasks = _add_data(self.tasks, sweep.tasks, sweep.name)
            corpora = _add_data(self.corpora, sweep.corpora, sweep.name)
            names = [c.coordinates.model for c in sweep.cells] + [m.name for m in sweep.models]
            for name in dict.fromkeys(names):
                _add_model(self, sweep, name, tasks, corpora)

        self.probes = [cell for cell in self.cells.values() if cell.at.method != "majority"]
        self.data = [*self.tasks.values(), *self.corpora.values()]
        self.metrics = list(dict.fromkeys(task.metric for task in self.tasks.values()))
        self.trainings = grouped(self.models.values(), lambda model: model.subject)
        self.fits = [(m, m.outcome.fit) for m in self.models.values() if m.outcome.fit]

    @cached_property
    def uses(self) -> list[UseOutcome]:
        """Those that are measured. Two sweeps' count once if they are one job."""
        found: dict[tuple[str, str, str], UseOutcome] = {}
        for sweep in self.outcomes:
            for use in (use for use in sweep.uses if use.figures):
                rest = use.dialog_training, use.task
                is_taken = found.get((use.model, *rest), use).key != use.key
                name = f"{use.model} ({sweep.name})" if is_taken else use.model
                found[name, *rest] = replace(use, model=name)
        return list(found.values())

    @property
    def scored_on(self) -> dict[str, list[TrainedModel]]:
        """The models that have a perplexity, by their corpus."""
        models = grouped(self.models.values(), lambda model: model.corpus and model.corpus.name)
        return {corpus: own for corpus, own in models.items() if corpus}

    def selectivity(self, cell: Cell) -> float | None:
        """The cell's mean score, less that of the same probe trained on permuted labels."""
        control = self.cells.get(cell.at._replace(perturbation="permuted-labels"))
        if cell.at.perturbation != "none" or not (control and control.complete and cell.complete):
            return None
        return statistics.mean(cell.scores()) - statistics.mean(control.scores())

    def is_trained_once(self, subject: Subject) -> bool:
        return subject.dialog_training != "none" and len(self.trainings.get(subject, ())) == 1


def _free_name(name: str, space: str, taken: Callable[[str], bool]) -> str:
    if not taken(name):
        return name
    candidates = (f"{name} ({space}{f' {n}' if n > 1 else ''})" for n in count(1))
    return next(candidate for candidate in candidates if not taken(candidate))


def _add_data(
    known: dict[str, DataOutcome], arriving: Iterable[DataOutcome], space: str
) -> dict[str, DataOutcome]:
    def add(data: DataOutcome) -> DataOutcome:
        def taken(name: str) -> bool:
            holder = known.get(name, data)
            theirs, ours = ((each.digest, each.counts, each.metric) for each in (holder, data))
            return name == AVERAGE or theirs != ours

        name = _free_name(data.name, space, taken)
        return known.setdefault(name, replace(data, name=name))

    return {data.name: add(data) for data in arriving}


def _add_model(
    merged: Merged,
    sweep: Outcome,
    own_name: str,
    tasks: Mapping[str, DataOutcome],
    corpora: Mapping[str, DataOutcome],
) -> None:
    def models(name: str) -> list[TrainedModel]:
        own = (model for model in sweep.models if model.name == own_name)
        return [TrainedModel(name, m, corpora[m.fit.corpus] if m.fit else None) for m in own]

    def cells(name: str) -> Iterable[Cell]:
        trained = models(name)
        for cell in sweep.cells:
            if cell.coordinates.model == own_name:
                task = tasks[cell.coordinates.task]
                at = cell.coordinates._replace(model=name, task=task.name)
                own = (m for m in trained if m.outcome.dialog_training == at.dialog_training)
                yield Cell(at, cell, sweep, task, {m.outcome.model_seed: m for m in own})

    def taken(name: str) -> bool:
        return any(_other_model(m, merged.models.get(m.slot, m)) for m in models(name)) or any(
            _other_cell(cell, merged.cells.get(cell.at, cell)) for cell in cells(name)
        )

    name = _free_name(own_name, sweep.name, taken)
    # Of two copies, keep the one that got further.
    for model in models(name):
        copies = merged.models.get(model.slot, model), model
        merged.models[model.slot] = max(copies, key=lambda m: m.outcome.fit is not None)
    for cell in cells(name):
        twins = merged.cells.get(cell.at, cell), cell
        merged.cells[cell.at] = max(twins, key=lambda c: (c.complete, len(c.scored)))


def _other_model(one: TrainedModel, other: TrainedModel) -> bool:
    def marks(model: TrainedModel) -> tuple[str | None, ...]:
        corpus = model.corpus.name if model.corpus else None
        return model.outcome.source, model.outcome.chosen, corpus

    # What a half-done sweep does not know yet is no difference.
    return any(a and b and a != b for a, b in zip(marks(one), marks(other), strict=True))


def _other_cell(one: Cell, other: Cell) -> bool:
    """Whether two scored cells differ.

    The key leaves the search out, so winners are compared too.
    """
    marks = {(cell.outcome.key, cell.outcome.winner) for cell in (one, other)}
    return bool(one.scored and other.scored) and len(marks) > 1
