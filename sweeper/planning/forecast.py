"""How much of a plan is done and how much is left, also of the jobs that cannot be named yet."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sweeper.config.space import Search
from sweeper.planning import costs
from sweeper.planning.costs import Cost, Size
from sweeper.planning.model_plan import ModelPlan, SnapshotPlan
from sweeper.planning.plan import CellPlan, Plan
from sweeper.planning.search import rungs, waves
from trainables.jobs import Encode, Finetune, Job, Probe, Score, Snapshot

STAGES = ("fine-tune", "score", "encode", "search", "replicate")
FLOPS_PER_SECOND = {"fp32": 4e10, "bf16": 1.2e11, "gpu": 2e13}  # of a core, or of a GPU


@dataclass
class Tally:
    done: int = 0
    left: int = 0
    seconds_done: float = 0  # as estimated, not as measured
    seconds_left: float = 0
    disk_left: float = 0


def stage_of(job: Job) -> str:
    if isinstance(job, Probe) and not (job.tested or job.online_code):
        return "search"
    stages = {Finetune: "fine-tune", Snapshot: "fine-tune", Score: "score", Encode: "encode"}
    return stages.get(type(job), "replicate")


class Forecast:
    def __init__(self, plan: Plan, *, gpu: bool) -> None:
        self.plan = plan
        inputs = plan.inputs
        cores = FLOPS_PER_SECOND[inputs.precision] * inputs.space.threads
        self.speed = FLOPS_PER_SECOND["gpu"] if gpu else cores
        # For each owner and stage: how many jobs to expect, and the mean cost of one.
        self.expected: dict[ModelPlan | CellPlan, dict[str, tuple[int, Cost]]] = {}
        for subject in plan.subjects:
            self.expected[subject] = dict(self._of_subject(subject))
        encoded: set[tuple[object, ...]] = set()
        for cell in plan.cells:
            self.expected[cell] = dict(self._of_cell(cell, encoded))

    def seconds(self, job: Job, owner: ModelPlan | CellPlan) -> float:
        return self.expected[owner][stage_of(job)][1].seconds(self.speed)

    def tallies(self) -> dict[str, Tally]:
        """Call it after the plan has advanced."""
        tallies = {stage: Tally() for stage in STAGES}
        finished = self.plan.finished_jobs()
        for job in finished.values():
            tallies[stage_of(job)].done += 1
        for owner, stages in self.expected.items():
            asked = dict(owner.process.asked)
            asked |= {j.features.key: j.features for j in asked.values() if isinstance(j, Probe)}
            done = Counter(stage_of(job) for key, job in asked.items() if key in finished)
            for stage, (count, cost) in stages.items():
                left = 0 if owner.process.done or owner.failure else max(0, count - done[stage])
                tally, seconds = tallies[stage], cost.seconds(self.speed)
                tally.left += left
                tally.seconds_left += left * seconds
                tally.seconds_done += min(count, done[stage]) * seconds
                tally.disk_left += left * cost.disk
        return tallies

    def _size(self, subject: ModelPlan) -> Size:
        inputs, spec = self.plan.inputs, subject.spec
        words = sum(inputs.data(corpus).words["train"] for corpus in inputs.text_of(spec))
        config = inputs.config(spec) or {}
        return Size.of(config, words) if spec.scratch else Size.of(config)

    def _of_subject(self, subject: ModelPlan) -> Iterator[tuple[str, tuple[int, Cost]]]:
        inputs, spec, size = self.plan.inputs, subject.spec, self._size(subject)
        if spec.finetune:
            runs: list[Cost] = []
            for stage in filter(None, (spec.pretrain, spec.finetune)):
                corpus = inputs.data(inputs.training_corpus(stage))
                epoch = costs.dialog_epoch(size, corpus, stage.batch_size or spec.batch_size)
                epochs = _epochs(stage.epochs, stage.patience)
                runs += [
                    epoch.times(n) for n in _search_epochs(stage.full_search, stage.epochs, epochs)
                ]
            runs += [epoch.times(epochs)] * (spec.finetune.seeds - 1)
            if isinstance(subject, SnapshotPlan):  # its share of one more training
                moments = spec.finetune.snapshots or [0]
                runs = [epoch.times(max(moments) / len(moments))]
            yield "fine-tune", (len(runs), _mean(runs))
        if scored_on := inputs.scoring_corpus(spec):
            yield (
                "score",
                (subject.seeds, costs.reading_dialogs(size, inputs.data(scored_on), "test")),
            )

    def _of_cell(
        self, cell: CellPlan, encoded: set[tuple[object, ...]]
    ) -> Iterator[tuple[str, tuple[int, Cost]]]:
        if cell.subject is None:
            yield "replicate", (1, Cost())
            return
        inputs, at, size = self.plan.inputs, cell.at, self._size(cell.subject)
        # Cells share their features, and all features of a task come from one pass of the encoder.
        one_pass = (cell.subject, at.task, cell.encoded_under)
        features = (*one_pass, at.representation, cell.pooled)
        cost = costs.encoding(size, cell.task, pooled=cell.pooled, precision=inputs.precision)
        count = cell.subject.seeds * (features not in encoded)
        yield "encode", (count, cost.times(one_pass not in encoded))
        encoded |= {one_pass, features}

        settings = cell.settings.model_dump()
        epoch = costs.probe_epoch(size, cell.task, at.method, settings["batch_size"])
        epochs = _epochs(settings["max_epochs"], settings["patience"])
        runs = [epoch.times(n) for n in _search_epochs(cell.search, settings["max_epochs"], epochs)]
        paused = costs.paused_probe(size, at.method) * (cell.search.prune == "halving")
        yield "search", (len(runs), replace(_mean(runs), disk=paused))
        yield (
            "replicate",
            (
                cell.subject.seeds * inputs.space.seeds * (1 + (inputs.space.mdl and cell.pooled)),
                epoch.times(epochs),
            ),
        )


def _epochs(cap: int, patience: int) -> float:
    """A guess at where a run stops."""
    return min(cap, cap / 3 + patience)


def _search_epochs(search: Search, cap: int, typical: float) -> Iterator[float]:
    """The epochs of each job of a search."""
    for wave in waves(search):
        trained = 0.0
        for pause, points in rungs(search, wave, cap):
            until = min(pause or typical, typical)
            yield from [until - trained] * (points * search.seeds)
            trained = until


def _mean(runs: list[Cost]) -> Cost:
    return Cost(*(sum(getattr(r, part) for r in runs) / len(runs) for part in vars(runs[0])))
