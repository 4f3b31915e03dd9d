"""The plan of one cell: encode, search on the first model seed, and replicate the winner."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from sweeper.inputs.pinned import SweepInputs
from sweeper.plan import costs
from sweeper.plan.costs import Cost
from sweeper.plan.job_results import DeadEnd, JobResults, Process, Steps
from sweeper.plan.model_plan import ModelPlan
from sweeper.plan.pruning import sample_of
from sweeper.plan.search import NO_POINT, SearchPlan
from sweeper.plan.steps import Step, in_order, rounds_of
from sweeper.space.cells import decoder_cut, decoder_depth
from sweeper.space.coordinates import Coordinates
from sweeper.space.schema import ProbeSettings
from trainables.jobs import BagOfWords, Baseline, Encode, Majority, Probe
from trainables.models.families import family_of
from trainables.probes.methods import Pooled, method_kind
from trainables.training.pulse import typical_epochs

FIRST_SEARCH_SEED = 1000  # replicates count from 0, so none repeats a run that chose the winner
POOLED = ProbeSettings(batch_size=128, max_epochs=300, patience=15)
DECODER = ProbeSettings(max_epochs=20, patience=3)
OWN_METHOD = "code"  # a user's probe has this name in a job, so its own stays out of the key


class CellPlan:
    def __init__(
        self, at: Coordinates, subject: ModelPlan | None, inputs: SweepInputs, results: JobResults
    ) -> None:
        self.at, self.subject = at, subject  # a baseline has none
        self.inputs, self.results = inputs, results
        space = inputs.space
        self.task = inputs.data(inputs.limited(next(t for t in space.tasks if t.name == at.task)))
        self.metric = space.metric_of(at.task)
        # Single turns have no history to lose.
        same = ["permuted-labels", *["no-history"] * (self.task.turns == self.task.counts)]
        self.encoded_under = "none" if at.perturbation in same else at.perturbation
        self.study: SearchPlan | None = None
        self.replicates: list[tuple[int, Probe | Baseline]] = []  # with their model seeds
        self.codes: dict[str, Probe] = {}  # description lengths, by their replicate's key
        self.decoder_layers: int | None = None  # only where the decoder is cut
        self.steps = [Step("replicate", 1, Cost(), self._baseline)]
        if subject:
            method = next(method for method in space.methods if method.name == at.method)
            self.pooled = isinstance(method_kind(at.method), Pooled)
            own = ProbeSettings(batch_size=subject.spec.batch_size)
            defaults = POOLED if self.pooled else DECODER.under(own)
            self.settings = defaults.under(space.probe, method.probe, subject.spec.probe)
            self.decoder_layers = decoder_cut(space, subject.spec, method, subject.config)
            self.search = space.search_of(method)
            self.sample = sample_of(self.search, self.task.counts["train"])
            self.steps = list(self._steps(subject))
        self.process = Process(in_order(self.steps), results)

    @property
    def can_start(self) -> bool:
        return self.subject is None or bool(self.subject.models)

    @property
    def failure(self) -> str:
        if self.subject and not self.can_start:
            return self.subject.failure
        return self.process.failure

    @property
    def standardizes(self) -> bool:
        """Whether its pooled vectors are standardized."""
        assert self.subject is not None
        if self.settings.standardize is not None:
            return self.settings.standardize
        # An LSTM's cells are unbounded, and unless standardized they kill a probe's ReLUs.
        recurrent = family_of(self.subject.config).kind == "lstm"
        return recurrent and not self.at.representation.startswith("embeddings")

    @property
    def texts(self) -> Hashable:
        """A key that is equal for cells whose models read the same texts, and rarely for others."""
        return *self.task.counts.values(), *self.task.words.values(), self.encoded_under

    def features(self, model_seed: int) -> Encode:
        """The job that encodes the task for this cell, once its model is trained."""
        assert self.subject is not None
        return Encode(
            model=self.subject.models[model_seed],
            task=self.task.data,
            representation=self.at.representation,
            perturbation=self.encoded_under,
            pooled=self.pooled,
            precision=self.inputs.precision,
            standardized=self.pooled and self.standardizes,
        )

    def _steps(self, subject: ModelPlan) -> Iterator[Step]:
        at, space, size = self.at, self.inputs.space, subject.size
        # Cells share their features, and all features of the same texts come from one pass.
        standardized = self.pooled and self.standardizes
        features = (at.task, self.encoded_under, at.representation, self.pooled, standardized)
        count = subject.seeds * (features not in subject.encoded)
        cost = costs.encoding(
            size,
            self.task,
            pooled=self.pooled,
            precision=self.inputs.precision,
            prefixes=self.encoded_under not in ("no-history", "shuffled-words"),
        )
        if self.encoded_under == "no-history":
            share = sum(self.task.counts.values()) / sum(self.task.turns.values())
            cost = cost.times(share)
        cost = cost.times(self.texts not in subject.encoded)
        # This step only counts. `Process` asks for features whenever a probe is waiting for them.
        yield Step("encode", count, cost, lambda: iter(()))
        subject.encoded |= {self.texts, features}

        if self.decoder_layers and (depth := decoder_depth(subject.config)):
            size = size.cut(self.decoder_layers / depth)
        settings = self.settings.model_dump()
        stop = settings["max_epochs"], settings["patience"]
        epoch = costs.probe_epoch(size, self.task, at.method, settings["batch_size"])
        paused = costs.paused_probe(size, at.method)
        share = self.sample / self.task.counts["train"] if self.sample else 1
        rounds = list(rounds_of(self.search, *stop, share))
        count = self.search.seeds * sum(points for points, _ in rounds)
        cost = costs.probes(size, at.method, epoch, rounds)
        cost = replace(cost, disk=paused * (self.search.prune == "halving"))
        yield Step("search", count, cost, lambda: self._search(subject))

        count = subject.seeds * space.seeds * (1 + (space.mdl and self.pooled))
        cost = costs.probes(size, at.method, epoch, [(space.seeds, typical_epochs(*stop))])
        weights = paused / 3 if self.pooled or self.settings.keep_weights else 0
        yield Step("replicate", count, replace(cost, disk=weights), self._replicate)

    def _baseline(self) -> Steps:
        is_majority = self.at.method == "majority"
        job = Majority(task=self.task.data) if is_majority else self._bag_of_words()
        self.replicates = [(0, job)]
        yield [job]

    def _bag_of_words(self) -> BagOfWords:
        space = self.inputs.space
        spec = next(model for model in space.models if model.name == self.at.model)
        return BagOfWords(
            task=self.task.data,
            vocabulary=spec.vocabulary,
            metric=self.metric,
            balanced=space.probe.under(spec.probe).class_weight == "balanced",
            history=self.encoded_under != "no-history",
        )

    def _search(self, subject: ModelPlan) -> Steps:
        inputs, method = self.inputs, self.at.method
        code = inputs.probes.get(method)
        definition = inputs.definitions.methods.get(method, ())
        if not self.pooled:
            definition += inputs.definitions.dropouts.get(subject.spec.name, ())
        template = Probe(
            features=self.features(0),
            method=OWN_METHOD if code else method,
            code=code.record() if code else None,
            definition=definition,
            permuted=self.at.perturbation == "permuted-labels",
            seed=FIRST_SEARCH_SEED,
            precision=inputs.precision,
            decoder_layers=self.decoder_layers,
            metric=self.metric,
            **self.settings.of_training,
            **NO_POINT,
        )
        self.study = SearchPlan(self.search, template, self.results, self.sample)
        yield from self.study.steps()

    def _replicate(self) -> Steps:
        assert self.subject and self.study
        winner = self.study.winning().but(
            tested=True, keep_weights=bool(self.settings.keep_weights)
        )
        self.replicates = [
            (model_seed, winner.but(features=features, seed=seed))
            for model_seed, features in enumerate(map(self.features, range(self.subject.seeds)))
            for seed in range(self.inputs.space.seeds)
        ]
        if self.inputs.space.mdl and self.pooled:
            # A code's length is a plain cross-entropy, whatever the metric and the class weights.
            plain = {
                "tested": False,
                "keep_weights": False,
                "metric": "accuracy",
                "balanced": False,
                "by_loss": False,
            }
            self.codes = {job.key: job.but(online_code=True, **plain) for _, job in self.replicates}
        yield [*(job for _, job in self.replicates), *self.codes.values()]
        if any(self.results[job]["diverged"] for _, job in self.replicates):
            raise DeadEnd("a replicate of the winning point diverged")
