"""How much of a plan is done and how much is left, including jobs whose keys are not yet known."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import groupby
from statistics import fmean

from sweeper.plan.costs import Cost
from sweeper.plan.plan import Plan
from sweeper.plan.steps import Step
from sweeper.plan.stopwatch import Stopwatch
from trainables.jobs import Encode, Finetune, Job, Probe, Score, Snapshot, Use
from trainables.store.entries import Store

STAGES = ("fine-tune", "score", "encode", "search", "replicate", "use")
FLOPS_PER_SECOND = {"fp32": 4e10, "bf16": 1.2e11, "gpu": 2e13}  # of a core, or of a GPU


@dataclass
class Tally:
    done: int = 0
    left: int = 0
    seconds_left: float = 0
    disk_left: float = 0


def stage_of(job: Job) -> str:
    if isinstance(job, Probe) and not (job.tested or job.online_code):
        return "search"
    if isinstance(job, Finetune | Snapshot):
        return "fine-tune"
    return job.stage if isinstance(job, Score | Encode | Use) else "replicate"


class Forecast:
    def __init__(self, plan: Plan, *, gpu: bool) -> None:
        self.plan, self.gpu = plan, gpu
        inputs = plan.inputs
        cores = FLOPS_PER_SECOND[inputs.precision] * inputs.space.threads
        self.speed = FLOPS_PER_SECOND["gpu"] if gpu else cores
        self.stopwatch = Stopwatch()
        self.expected = {owner: _by_stage(owner.steps) for owner in plan.owners}

    def wanted(self) -> Iterator[tuple[Job, float]]:
        """Each job that can run, with its estimated seconds."""
        for job, owner in self.plan.wanted():
            _, cost = self.expected[owner][stage_of(job)]
            yield job, cost.seconds(self.speed, gpu=self.gpu)

    def tallies(self) -> dict[str, Tally]:
        """The work done and left in each stage. Call it after the plan has advanced."""
        tallies = {stage: Tally() for stage in STAGES}
        finished = self.plan.finished_jobs()
        for job in finished.values():
            tallies[stage_of(job)].done += 1
        for owner, stages in self.expected.items():
            asked = owner.process.jobs()
            done = Counter(stage_of(job) for key, job in asked.items() if key in finished)
            for stage, (count, cost) in stages.items():
                left = 0 if owner.process.done or owner.failure else max(0, count - done[stage])
                tally, seconds = tallies[stage], cost.seconds(self.speed, gpu=self.gpu)
                tally.left += left
                tally.seconds_left += left * seconds
                tally.disk_left += left * cost.disk
        return tallies


def _by_stage(steps: Sequence[Step]) -> dict[str, tuple[int, Cost]]:
    """For each stage, how many jobs the steps have and the mean cost of one."""
    stages = {}
    for stage, group in groupby(steps, key=lambda step: step.stage):
        counts, each = zip(*((step.count, astuple(step.cost)) for step in group), strict=True)
        weights = counts if any(counts) else None
        parts = (fmean(part, weights) for part in zip(*each, strict=True))
        stages[stage] = sum(counts), Cost(*parts)
    return stages


def disk_problems(tallies: Mapping[str, Tally], store: Store) -> list[str]:
    if not store.is_local or disk_left(tallies) <= (free := shutil.disk_usage(store.uri).free):
        return []
    return [
        f"The sweep needs about {disk_left(tallies) / 1e9:.1f} GB, and {store.uri} has "
        f"{free / 1e9:.1f} GB free.\nChoose another disk with --out or --storage, or use --limit."
    ]


def disk_left(tallies: Mapping[str, Tally]) -> float:
    return sum(tally.disk_left for tally in tallies.values())
