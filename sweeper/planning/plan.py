"""From a space to its jobs: which can run now, given the results so far."""

from collections.abc import Iterator

from sweeper.config import cells
from sweeper.config.coordinates import Coordinates
from sweeper.config.space import ProbeSettings
from sweeper.planning.job_results import DeadEnd, JobResults, Process, Steps
from sweeper.planning.model_plan import ModelPlan, SnapshotPlan
from sweeper.planning.search import NO_POINT, SearchPlan, waves
from sweeper.preflight.inputs import SweepInputs
from trainables.jobs import Encode, Job, Majority, Probe
from trainables.models.families import family_of
from trainables.probes.methods import METHODS, Pooled

FIRST_SEARCH_SEED = 1000  # replicates count from 0, so none repeats a run that chose the winner
POOLED = ProbeSettings(batch_size=128, max_epochs=300, patience=15)
DECODER = ProbeSettings(max_epochs=20, patience=3)


class CellPlan:
    """One number of a table: a search on the first model seed, then the winner's replicates."""

    def __init__(
        self, at: Coordinates, subject: ModelPlan | None, inputs: SweepInputs, results: JobResults
    ) -> None:
        self.at, self.subject = at, subject  # the majority baseline has none
        self.inputs, self.results = inputs, results
        space = inputs.space
        self.task = inputs.data(inputs.limited(next(t for t in space.tasks if t.name == at.task)))
        self.encoded_under = "none" if at.perturbation == "permuted-labels" else at.perturbation
        self.study: SearchPlan | None = None
        self.replicates: list[tuple[int, Probe | Majority]] = []  # with their model seeds
        self.codes: dict[str, Probe] = {}  # description lengths, by their replicate's key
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
            return self.subject.failure
        return self.process.failure

    def _baseline(self) -> Steps:
        self.replicates = [(0, Majority(task=self.task.data))]
        yield [self.replicates[0][1]]

    def _steps(self, subject: ModelPlan) -> Steps:
        precision = self.inputs.precision
        config = self.inputs.config(subject.spec)
        recurrent = config is not None and family_of(config).kind == "lstm"
        features = [
            Encode(
                model=model,
                task=self.task.data,
                representation=self.at.representation,
                perturbation=self.encoded_under,
                pooled=self.pooled,
                precision=precision,
                # An LSTM's cells are unbounded, and as they are they kill a probe's ReLUs.
                standardized=recurrent and self.at.representation != "embeddings",
            )
            for model in subject.models
        ]
        template = Probe(
            features=features[0],
            method=self.at.method,
            permuted=self.at.perturbation == "permuted-labels",
            seed=FIRST_SEARCH_SEED,
            precision=precision,
            **self.settings.model_dump(),
            **NO_POINT,
        )
        self.study = SearchPlan(self.search, template, self.results)
        winner = yield from self.study.steps()
        self.replicates = [
            (model_seed, template.but(features=own, seed=seed, tested=True, **winner._asdict()))
            for model_seed, own in enumerate(features)
            for seed in range(self.inputs.space.seeds)
        ]
        if self.inputs.space.mdl and self.pooled:
            self.codes = {
                job.key: job.but(tested=False, online_code=True) for _, job in self.replicates
            }
        yield [*(job for _, job in self.replicates), *self.codes.values()]
        if any(self.results[job]["diverged"] for _, job in self.replicates):
            raise DeadEnd("a replicate of the winning point diverged")


class Plan:
    def __init__(self, inputs: SweepInputs, results: JobResults) -> None:
        self.inputs, self.results = inputs, results
        self.selection = cells.select(inputs.space, inputs.configs)
        subjects: dict[tuple[str, str], ModelPlan] = {}
        variants = {v.name: v for model in inputs.space.models for v in cells.variants(model)}
        for name, training in dict.fromkeys(at[:2] for at in self.selection.cells):
            spec, epochs = variants[name].model, variants[name].epochs
            if spec.is_majority:
                continue
            if (spec.name, training) not in subjects:
                subjects[spec.name, training] = ModelPlan(spec, training, inputs, results)
            if epochs is not None:
                subjects[name, training] = SnapshotPlan(subjects[spec.name, training], epochs, name)
        self.subjects = list(subjects.values())
        self.cells = [
            CellPlan(at, subjects.get(at[:2]), inputs, results) for at in self.selection.cells
        ]
        self.owners: list[ModelPlan | CellPlan] = [*self.subjects, *self.cells]

    def wanted(self) -> Iterator[tuple[Job, ModelPlan | CellPlan]]:
        """Go as far as the results allow, and give each job that can run with its owner."""
        for owner in self.owners:  # each after those that it waits for
            if owner.can_start:
                yield from ((job, owner) for job in owner.process.wanted())

    def most_jobs(self) -> int:
        """Of searches and replicates, counted without making any."""
        stages = [
            s for each in self.subjects for s in (each.spec.pretrain, each.spec.finetune) if s
        ]
        probed = [(cell.search, cell.subject.seeds) for cell in self.cells if cell.subject]
        searches = [stage.full_search for stage in stages] + [search for search, _ in probed]
        replicates = self.inputs.space.seeds * sum(seeds for _, seeds in probed)
        return replicates + sum(sum(waves(search)) * search.seeds for search in searches)

    def advance(self) -> bool:
        """Whether any job is left to run."""
        return bool(list(self.wanted()))

    def finished_jobs(self) -> dict[str, Job]:
        asked = [job for owner in self.owners for job in owner.process.asked.values()]
        asked += [job.features for job in asked if isinstance(job, Probe)]
        return {job.key: job for job in asked if self.results.get(job) is not None}
