"""The plan of one cell: encode, search on the first model seed, and replicate the winner."""

from collections.abc import Iterator
from dataclasses import replace

from sweeper.inputs.pinned import SweepInputs
from sweeper.plan import costs
from sweeper.plan.costs import Cost
from sweeper.plan.job_results import DeadEnd, JobResults, Process, Steps
from sweeper.plan.model_plan import ModelPlan
from sweeper.plan.pruning import grid, sample_of, with_search
from sweeper.plan.search import SearchPlan
from sweeper.plan.steps import Step, in_order, rounds_of
from sweeper.space.cells import decoder_cut, decoder_depth
from sweeper.space.coordinates import Coordinates
from sweeper.space.schema import Method, ModelSpec, ProbeSettings
from trainables.jobs import Features, Probe, Transfer
from trainables.probes.methods import OWN, method_named
from trainables.training.progress import typical_epochs

FIRST_SEARCH_SEED = 1000  # replicates count from 0, so none repeats a run that chose the winner


class CellPlan:
    def __init__(
        self,
        at: Coordinates,
        spec: ModelSpec,
        subject: ModelPlan | None,
        inputs: SweepInputs,
        results: JobResults,
    ) -> None:
        self.at, self.spec, self.subject = at, spec, subject  # a baseline has no subject
        self.inputs, self.results = inputs, results
        space = inputs.space
        self.trained_on = space.trained_on[at.task]
        self.task, self.metric = inputs.task(at.task), inputs.metric_of(self.trained_on)
        self.method = method_named(self.method_name)
        entries = (each for each in space.methods if subject and each.name == at.method)
        entry = next(entries, Method(name="mlp"))  # a baseline has none
        usual = ProbeSettings(**{"batch_size": spec.batch_size, **self.method.schedule})
        self.settings = usual.under(space.probe, entry.probe, spec.probe)
        self.decoder_layers = decoder_cut(space, spec, entry, subject.config) if subject else None
        self.search = space.search_of(entry)
        self.sample = sample_of(self.search, self.task.counts["train"])

        self.study: SearchPlan | None = None
        self.replicates: list[tuple[int, Probe | Transfer]] = []  # with their model seeds
        self.codes: dict[str, Probe] = {}  # description lengths, by their replicate's key
        self.steps = list(self._steps(subject) if subject else self._steps_of_a_baseline())
        self.process = Process(in_order(self.steps), results)

    @property
    def method_name(self) -> str:
        return self.at.method if self.subject else self.spec.name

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
        is_pooled = self.subject is not None and self.method.reads != "answers"
        return is_pooled and self.settings.standardize is not False

    @property
    def encoded_under(self) -> str:
        """The perturbation that the model sees. Single turns have no history to lose."""
        if self.at.perturbation == "no-history" and self.task.turns == self.task.counts:
            return "none"
        return "none" if self.at.perturbation == "permuted-labels" else self.at.perturbation

    def features(self) -> list[Features]:
        """What its probes read, for each model seed, once the models are trained."""
        has_history = self.task.turns["train"] > self.task.counts["train"]
        is_asked = self.method.reads == "answers"
        return [
            Features(
                model=model,
                representation=self.at.representation,
                perturbation=self.encoded_under,
                per_token=self.method.reads == "tokens",
                history=has_history and self.encoded_under != "no-history",
                precision=self.inputs.precision,
                question=self.inputs.question_of(self.trained_on) if is_asked else None,
            )
            for model in (self.subject.models if self.subject else ())
        ]

    def template(self) -> Probe:
        """Its probe on the first model seed, without a point of the search."""
        inputs, method = self.inputs, self.method
        probe = Probe.of(
            self.task.texts,
            method=self.method_name,
            target=self.trained_on.target,
            positive=self.trained_on.positive,
            metric=self.metric,
            balanced=self.settings.balances(self.metric, imbalanced=self.task.imbalanced),
            folds=with_search(self.task.folds, self.search if method.searches else None),
        )
        if self.subject is None:
            words = {"vocabulary": self.spec.vocabulary} if method.reads == "text" else {}
            return probe.but(settings=probe.settings | words, control=self.encoded_under)
        if code := inputs.probes.get(self.method_name):  # its name stays out of the key
            probe = probe.but(method=OWN, code=code.record())
        cut = {"decoder_layers": self.decoder_layers} if self.decoder_layers else {}
        return probe.but(
            settings=probe.settings | cut,
            features=self.features()[0],
            standardize=method.reads == "vectors" and self.standardizes,
            control="permuted-labels" if self.at.perturbation == "permuted-labels" else "none",
            dropouts=self.subject.dropouts if method.is_decoder_probe else (),
            seed=FIRST_SEARCH_SEED,
            precision=inputs.precision,
            **(self.settings.of_training if method.schedule else {}),
        )

    def _steps_of_a_baseline(self) -> Iterator[Step]:
        yield Step("replicate", self._seeds, Cost(), self._replicate)

    def _steps(self, subject: ModelPlan) -> Iterator[Step]:
        yield self._encoding(subject)
        size, method = subject.size, self.method
        if self.decoder_layers and (depth := decoder_depth(subject.config)):
            size = size.cut(self.decoder_layers / depth)
        stop = self.settings.max_epochs or 1, self.settings.patience or 1
        epoch = costs.probe_epoch(size, self.task, method, self.settings.batch_size or 1)
        paused = costs.paused_probe(size, method)

        if self.task.folds or not method.searches:
            yield self._replicates_alone(subject, epoch.times(typical_epochs(*stop)))
            return
        share = self.sample / self.task.counts["train"] if self.sample else 1
        rounds = list(rounds_of(self.search, *stop, share))
        count = self.search.seeds * sum(points for points, _ in rounds)
        cost = costs.probes(size, method, epoch, rounds)
        cost = replace(cost, disk=paused if self.search.prune == "halving" else 0)
        yield Step("search", count, cost, self._search)

        count = subject.seeds * self._seeds * (2 if self._has_codes else 1)
        cost = costs.probes(size, method, epoch, [(self._seeds, typical_epochs(*stop))])
        weights = paused / 3 if self._keeps_weights or not method.is_decoder_probe else 0
        yield Step("replicate", count, replace(cost, disk=weights), self._replicate)

    def _replicates_alone(self, subject: ModelPlan, training: Cost) -> Step:
        """The replicates of a cell that has no search, or whose folds each have their own."""
        is_asked = self.method.reads == "answers"
        cost = Cost() if is_asked else costs.regression(subject.size, self.task)
        if self.task.folds and self.method.searches:
            cost = training.times(self.task.folds.count * (len(grid(self.search)) + 1))
        count = subject.seeds * self._seeds * (2 if self._has_codes else 1)
        return Step("replicate", count, cost, self._replicate)

    def _encoding(self, subject: ModelPlan) -> Step:
        """This step only counts. `Process` asks for features whenever a probe is waiting for them.

        Cells share their features, and all features of the same texts come from one pass.
        """
        chunks, under, reads = self.task.texts.chunks, self.encoded_under, self.method.reads
        features = chunks, under, self.at.representation, reads
        cost = costs.encoding(
            subject.size,
            self.task,
            pooled=reads != "tokens",
            precision=self.inputs.precision,
            prefixes=under not in ("no-history", "shuffled-words"),
        )
        if under == "no-history":
            cost = cost.times(sum(self.task.counts.values()) / sum(self.task.turns.values()))
        if reads == "answers":
            cost = costs.asking(subject.size, self.task)
        one_pass = chunks, under, reads == "answers"
        cost = cost.times(0 if one_pass in subject.encoded else 1)
        count = 0 if features in subject.encoded else subject.seeds * len(chunks)
        subject.encoded |= {one_pass, features}
        share = 1 / max(1, len(chunks))
        return Step(
            "encode", count, replace(cost.times(share), disk=cost.disk * share), lambda: iter(())
        )

    @property
    def _seeds(self) -> int:
        return self.inputs.space.seeds if self.method.seeded or self.task.folds else 1

    @property
    def _has_codes(self) -> bool:
        has_classes = self.trained_on.target == "classes"
        return self.inputs.space.mdl and self.method.reads == "vectors" and has_classes

    @property
    def _keeps_weights(self) -> bool:
        is_needed = self.trained_on.test_on and self.method.is_decoder_probe
        return bool(is_needed or (self.settings.keep_weights and self.method.searches))

    def _search(self) -> Steps:
        self.study = SearchPlan(self.search, self.template(), self.results, self.sample)
        yield from self.study.steps()

    def _replicate(self) -> Steps:
        winner = self.study.winning() if self.study else self.template()
        winner = winner.but(keep_weights=self._keeps_weights)
        replicates = [
            (model_seed, winner.replicate(seed).but(features=features))
            for model_seed, features in enumerate(self.features() or [None])
            for seed in range(self._seeds)
        ]
        self.replicates = [*replicates]
        if self._has_codes:
            # A code's length is a plain cross-entropy, whatever the metric and the class weights.
            plain = {"metric": "accuracy", "balanced": False, "by_loss": True}
            self.codes = {
                job.key: job.but(online_code=True, test=None, keep_weights=False, **plain)
                for _, job in replicates
            }
        yield [*(job for _, job in self.replicates), *self.codes.values()]
        if any(self.results[job].get("diverged") for _, job in self.replicates):
            raise DeadEnd("a replicate of the winning point diverged")


class TransferPlan(CellPlan):
    """Another cell's replicates, tested on the examples of a transfer."""

    def __init__(self, at: Coordinates, source: CellPlan) -> None:
        self.source = source
        super().__init__(at, source.spec, source.subject, source.inputs, source.results)

    @property
    def can_start(self) -> bool:
        return self.source.process.done

    @property
    def failure(self) -> str:
        return self.source.failure or self.process.failure

    @property
    def encoded_under(self) -> str:
        return self.source.encoded_under

    def features(self) -> list[Features]:
        return self.source.features()

    def _steps_of_a_baseline(self) -> Iterator[Step]:
        yield Step("replicate", self.source._seeds, Cost(), self._replicate)

    def _steps(self, subject: ModelPlan) -> Iterator[Step]:
        yield self._encoding(subject)
        yield Step("replicate", subject.seeds * self.source._seeds, Cost(), self._replicate)

    def _replicate(self) -> Steps:
        self.replicates = [
            (model_seed, Transfer(probe=job, texts=self.task.texts))
            for model_seed, job in self.source.replicates
            if isinstance(job, Probe)
        ]
        yield [job for _, job in self.replicates]
