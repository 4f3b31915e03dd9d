"""The models of a plan: how each is trained and scored before it is probed."""

from collections.abc import Generator
from typing import Any

from sweeper.config.space import ModelSpec, Pretrain
from sweeper.planning.job_results import DeadEnd, JobResults, Process, Steps
from sweeper.planning.search import NO_POINT, SearchPlan
from sweeper.preflight.inputs import SweepInputs
from trainables import jobs
from trainables.jobs import Finetune, Job, Score, Snapshot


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
        self.process = Process(self._steps(), results)

    @property
    def can_start(self) -> bool:
        return True

    @property
    def failure(self) -> str:
        return self.process.failure

    @property
    def seeds(self) -> int:
        return self.spec.finetune.seeds if self.spec.finetune else 1

    def _steps(self) -> Steps:
        inputs = self.inputs
        self.models = yield from self._trained()
        if corpus := inputs.scoring_corpus(self.spec):
            test = inputs.data(corpus).data.test
            self.scores = [Score(model=m, test=test) for m in self.models]
            yield [*self.scores]

    def _trained(self) -> Generator[list[Job], None, list[jobs.Model]]:
        spec, base = self.spec, self._untrained()
        if not spec.finetune:
            return [base]
        if spec.pretrain:
            base = yield from self._best(base, spec.pretrain, shuffled=False)
        best = yield from self._best(base, spec.finetune, self.training == "shuffled")
        again = [best.but(seed=seed, pause=None, resume=None) for seed in range(1, self.seeds)]
        yield again
        if any(self.results[job]["diverged"] for job in again):
            raise DeadEnd("dialog training diverged under one of its seeds")
        return [best, *again]

    def _untrained(self) -> jobs.Model:
        spec, inputs = self.spec, self.inputs
        if spec.path:
            checkpoint = inputs.checkpoints[spec.name]
            return jobs.Pretrained(
                identity=checkpoint.identity,
                corrections=checkpoint.corrections,
                path=checkpoint.path,
                hub_files=checkpoint.files,
                separator=spec.separator,
                trust_remote_code=spec.trust_remote_code,
            )
        corpora = tuple(inputs.data(corpus).data.train for corpus in inputs.text_of(spec))
        vocabulary = jobs.Vocabulary(corpora=corpora, size=spec.vocabulary)
        if spec.scratch:
            return jobs.Scratch(shape=spec.scratch, vocabulary=vocabulary)
        name = str(spec.vectors)
        return jobs.Glove(name=name, vocabulary=vocabulary, **inputs.vectors[name].model_dump())

    def _best(
        self, base: jobs.Model, stage: Pretrain, shuffled: bool
    ) -> Generator[list[Job], None, Any]:
        """The winner's own run is the model: it need not be trained again."""
        data = self.inputs.data(self.inputs.training_corpus(stage)).data
        template = Finetune(
            base=base,
            train=data.train,
            validation=data.validation,
            shuffled=shuffled,
            warmup=stage.warmup,
            data_parallel=stage.data_parallel,
            seed=0,
            batch_size=stage.batch_size or self.spec.batch_size,
            max_epochs=stage.epochs,
            patience=stage.patience,
            precision=self.inputs.precision,
            **NO_POINT,
        )
        study = SearchPlan(stage.full_search, template, self.results)
        self.studies.append(study)
        winner = yield from study.steps()
        return study.jobs[winner][0]


class SnapshotPlan(ModelPlan):
    """Another subject's first model, as it was after so many epochs of its training."""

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

    def _trained(self) -> Generator[list[Job], None, list[jobs.Model]]:
        training = self.whole.models[0]
        assert isinstance(training, Finetune)
        snapshot = Snapshot(of=training, epochs=self.epochs)
        yield [snapshot]
        return [snapshot]
