"""From a space to its jobs: which can run now, given the results so far."""

from collections.abc import Generator, Iterator
from typing import Any

from sweeper import cells
from sweeper.inputs import Inputs
from sweeper.outcome import Coordinates
from sweeper.results import DeadEnd, Process, Results, Steps
from sweeper.search import Study
from sweeper.space import Model, Pretrain, ProbeSettings
from trainables import jobs
from trainables.jobs import Encode, Finetune, Job, Majority, Probe, Score
from trainables.probes.methods import METHODS, Pooled

FIRST_SEARCH_SEED = 1000  # replicates count from 0, so none repeats a run that chose the winner
POOLED = ProbeSettings(batch_size=128, max_epochs=300, patience=15)
DECODER = ProbeSettings(max_epochs=20, patience=3)
NO_POINT = {"learning_rate": 0.0, "dropout": 0.0}  # in a template, which a study fills in


class Subject:
    """A model under one kind of dialog training: trained as often as it has seeds, then scored."""

    def __init__(self, spec: Model, training: str, inputs: Inputs, results: Results) -> None:
        self.spec, self.training = spec, training
        self.inputs, self.results = inputs, results
        self.studies: list[Study] = []
        self.models: list[jobs.Model] = []  # by model seed, once all are trained
        self.scores: list[Score] = []
        self.process = Process(self._steps(), results)

    def _steps(self) -> Steps:
        spec, inputs = self.spec, self.inputs
        models = [self._untrained()]
        if spec.finetune:
            if spec.pretrain:
                models = [(yield from self._best(models[0], spec.pretrain, shuffled=False))]
            best = yield from self._best(models[0], spec.finetune, self.training == "shuffled")
            again = [
                best.but(seed=s, pause=None, resume=None) for s in range(1, spec.finetune.seeds)
            ]
            yield again
            if any(self.results[job]["diverged"] for job in again):
                raise DeadEnd("dialog training diverged under one of its seeds")
            models = [best, *again]
        self.models = models
        if corpus := inputs.scoring_corpus(spec):
            test = inputs.data(corpus).data.test
            self.scores = [Score(model=m, test=test, precision=inputs.precision) for m in models]
            yield [*self.scores]

    def _untrained(self) -> jobs.Model:
        spec, inputs = self.spec, self.inputs
        if spec.path:
            checkpoint = inputs.checkpoints[spec.name]
            return jobs.Pretrained(
                identity=checkpoint.identity,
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
            seed=0,
            batch_size=stage.batch_size or self.spec.batch_size,
            max_epochs=stage.epochs,
            patience=stage.patience,
            precision=self.inputs.precision,
            **NO_POINT,
        )
        study = Study(stage.full_search, template, self.results)
        self.studies.append(study)
        winner = yield from study.steps()
        return study.jobs[winner][0]


class Cell:
    """One number of a table: a search on the first model seed, then the winner's replicates."""

    def __init__(
        self, at: Coordinates, subject: Subject | None, inputs: Inputs, results: Results
    ) -> None:
        self.at, self.subject = at, subject  # the majority baseline has none
        self.inputs, self.results = inputs, results
        space = inputs.space
        self.task = inputs.data(inputs.limited(next(t for t in space.tasks if t.name == at.task)))
        self.study: Study | None = None
        self.replicates: list[tuple[int, Probe | Majority]] = []  # with their model seeds
        self.process = Process(self._steps(subject) if subject else self._baseline(), results)
        if subject:
            method = next(method for method in space.methods if method.name == at.method)
            self.pooled = isinstance(METHODS[at.method], Pooled)
            own = ProbeSettings(batch_size=subject.spec.batch_size)
            defaults = POOLED if self.pooled else DECODER.under(own)
            self.settings = defaults.under(space.probe, method.probe, subject.spec.probe)
            self.search = space.search_of(method)

    @property
    def can_start(self) -> bool:
        return self.subject is None or bool(self.subject.models)

    @property
    def failure(self) -> str:
        if self.subject and not self.can_start:
            return self.subject.process.failure
        return self.process.failure

    def _baseline(self) -> Steps:
        self.replicates = [(0, Majority(task=self.task.data))]
        yield [self.replicates[0][1]]

    def _steps(self, subject: Subject) -> Steps:
        precision = self.inputs.precision
        features = [
            Encode(
                model=model,
                task=self.task.data,
                representation=self.at.representation,
                perturbation=self.at.perturbation,
                pooled=self.pooled,
                precision=precision,
            )
            for model in subject.models
        ]
        template = Probe(
            features=features[0],
            method=self.at.method,
            seed=FIRST_SEARCH_SEED,
            precision=precision,
            **self.settings.model_dump(),
            **NO_POINT,
        )
        self.study = Study(self.search, template, self.results)
        winner = yield from self.study.steps()
        self.replicates = [
            (model_seed, template.but(features=own, seed=seed, tested=True, **winner._asdict()))
            for model_seed, own in enumerate(features)
            for seed in range(self.inputs.space.seeds)
        ]
        yield [job for _, job in self.replicates]
        if any(self.results[job]["diverged"] for _, job in self.replicates):
            raise DeadEnd("a replicate of the winning point diverged")


class Plan:
    def __init__(self, inputs: Inputs, results: Results) -> None:
        self.inputs, self.results = inputs, results
        configs = {name: checkpoint.config for name, checkpoint in inputs.checkpoints.items()}
        self.selection = cells.select(inputs.space, configs)
        specs = {model.name: model for model in inputs.space.models if not model.is_majority}
        trained = dict.fromkeys(at[:2] for at in self.selection.cells if at.model in specs)
        subjects = {key: Subject(specs[key[0]], key[1], inputs, results) for key in trained}
        self.subjects = list(subjects.values())
        self.cells = [
            Cell(at, subjects.get(at[:2]), inputs, results) for at in self.selection.cells
        ]

    def wanted(self) -> Iterator[tuple[Job, Subject | Cell]]:
        """Go as far as the results allow, and give each job that can run with its owner."""
        for subject in self.subjects:
            yield from ((job, subject) for job in subject.process.wanted())
        for cell in self.cells:
            if cell.can_start:
                yield from ((job, cell) for job in cell.process.wanted())

    def advance(self) -> bool:
        """Whether any job is left to run."""
        return bool(list(self.wanted()))

    def finished_jobs(self) -> dict[str, Job]:
        owners: list[Subject | Cell] = [*self.subjects, *self.cells]
        asked = [job for owner in owners for job in owner.process.asked.values()]
        asked += [job.features for job in asked if isinstance(job, Probe)]
        return {job.key: job for job in asked if self.results.get(job) is not None}
