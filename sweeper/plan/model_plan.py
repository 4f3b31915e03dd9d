"""The models of a plan: how each is trained and scored before it is probed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sweeper.inputs.pinned import SweepInputs
from sweeper.plan import costs
from sweeper.plan.costs import Cost, Size
from sweeper.plan.job_results import DeadEnd, JobResults, Process, Steps
from sweeper.plan.search import SearchPlan
from sweeper.plan.steps import Step, in_order, search_size
from sweeper.space.schema import ModelSpec, Pretrain
from trainables import jobs
from trainables.jobs import Finetune, Score, Snapshot
from trainables.models.families import family_of
from trainables.training.progress import typical_epochs


class ModelPlan:
    """A model under one kind of dialog training: trained as often as it has seeds, then scored."""

    def __init__(
        self, spec: ModelSpec, training: str, inputs: SweepInputs, results: JobResults
    ) -> None:
        self.spec, self.name, self.training = spec, spec.name, training
        self.inputs, self.results = inputs, results
        self.studies: list[SearchPlan] = []
        self.models: list[jobs.Model] = []  # by model seed, once all are trained
        self.scores: list[Score] = []
        self.encoded: set[object] = set()  # what its cells have counted already
        words = sum(inputs.data(corpus).words["train"] for corpus in inputs.text_of(spec))
        self.config = inputs.config(spec) or {}
        self.dropouts = tuple(sorted(family_of(self.config).dropouts))
        self.size = Size.of(self.config, words) if spec.scratch else Size.of(self.config)
        checkpoint = inputs.checkpoints.get(spec.name)
        self.counts = checkpoint.counts if checkpoint else None
        self.steps = [*self._training_steps(), *self._scoring_steps()]
        self.process = Process(in_order(self.steps), results)

    @property
    def can_start(self) -> bool:
        return True

    @property
    def failure(self) -> str:
        return self.process.failure

    @property
    def seeds(self) -> int:
        return self.spec.finetune.seeds if self.spec.finetune else 1

    @property
    def foreign_separator(self) -> str | None:
        """The separator of a model that is scored without having been trained on it here."""
        is_scored = self.inputs.scoring_corpus(self.spec) is not None
        return self.inputs.foreign_separator(self.spec) if is_scored and self._as_it_came else None

    @property
    def _as_it_came(self) -> bool:
        return self.spec.finetune is None

    def _training_steps(self) -> Iterator[Step]:
        spec = self.spec
        self._latest: jobs.Model = self.inputs.untrained(spec)  # what the next step starts from
        if not spec.finetune:
            self.models = [self._latest]
            return
        for stage in spec.stages.values():
            count, epochs = search_size(stage.full_search, stage.epochs, stage.patience)
            cost = self._epoch(stage).times(epochs)
            yield Step("fine-tune", count, cost, partial(self._search, stage))
        cost = self._epoch(stage).times(typical_epochs(stage.epochs, stage.patience))
        yield Step("fine-tune", self.seeds - 1, cost, self._other_seeds)

    def _scoring_steps(self) -> Iterator[Step]:
        if corpus := self.inputs.scoring_corpus(self.spec):
            data = self.inputs.data(corpus)
            cost = costs.reading_dialogs(self.size, data, "test")
            yield Step("score", self.seeds, cost, partial(self._score, data.data.test))

    def _epoch(self, stage: Pretrain) -> Cost:
        corpus = self.inputs.data(self.inputs.training_corpus(stage))
        cost = costs.dialog_epoch(self.size, corpus, stage.batch_size or self.spec.batch_size)
        if stage.lora and self.counts:
            return replace(cost, disk=4 * stage.lora.rank * self.counts.linear_sides)
        return cost

    def _other_seeds(self) -> Steps:
        best = self._latest
        again = [best.but(seed=seed, pause=None, resume=None) for seed in range(1, self.seeds)]
        yield again
        if any(self.results[job]["diverged"] for job in again):
            raise DeadEnd("dialog training diverged under one of its seeds")
        self.models = [best, *again]

    def _score(self, test: str) -> Steps:
        first_turns = bool(self.spec.finetune and self.spec.finetune.first_turns)
        self.scores = [
            Score(model=model, test=test, first_turns=first_turns) for model in self.models
        ]
        yield [*self.scores]

    def _search(self, stage: Pretrain) -> Steps:
        """Search the stage's settings. The winner's own run is the model, and is not repeated."""
        data = self.inputs.data(self.inputs.training_corpus(stage)).data
        template = Finetune(
            base=self._latest,
            train=data.train,
            validation=data.validation,
            shuffled=stage is self.spec.finetune and self.training == "shuffled",
            warmup=stage.warmup,
            data_parallel=stage.data_parallel,
            lora=stage.lora,
            clip=stage.clip,
            first_turns=stage.first_turns,
            batch_size=stage.batch_size or self.spec.batch_size,
            max_epochs=stage.epochs,
            patience=stage.patience,
            precision=self.inputs.precision,
            dropouts=self.dropouts,
        )
        study = SearchPlan(stage.full_search, template, self.results)
        self.studies.append(study)
        winner = yield from study.steps()
        best = study.jobs[winner][0]
        assert isinstance(best, Finetune)
        self._latest = best


class SnapshotPlan(ModelPlan):
    """Another plan's first model, as it was after `epochs` of its training."""

    def __init__(self, whole: ModelPlan, epochs: float, name: str) -> None:
        super().__init__(whole.spec, whole.training, whole.inputs, whole.results)
        self.whole, self.epochs, self.name = whole, epochs, name

    @property
    def can_start(self) -> bool:
        return bool(self.whole.models)

    @property
    def failure(self) -> str:
        return self.process.failure if self.can_start else self.whole.failure

    @property
    def seeds(self) -> int:
        return 1

    @property
    def _as_it_came(self) -> bool:
        return self.epochs == 0

    def _training_steps(self) -> Iterator[Step]:
        """The snapshots of a model share one more run of its training."""
        stage = self.spec.finetune
        assert stage and stage.snapshots
        cost = self._epoch(stage).times(max(stage.snapshots) / len(stage.snapshots))
        yield Step("fine-tune", 1, cost, self._snapshot)

    def _snapshot(self) -> Steps:
        training = self.whole.models[0]
        assert isinstance(training, Finetune)
        snapshot = Snapshot(of=training, epochs=self.epochs)
        yield [snapshot]
        self.models = [snapshot]
