"""Which jobs go to a worker together, and in which order."""

import math
from collections.abc import Hashable, Iterable

from sweeper.plan.forecast import stage_of
from trainables.jobs import Encode, Finetune, Job, Probe, Snapshot, is_light
from trainables.models.budgets import DECODERS_AT_ONCE
from trainables.probes.methods import Decoder, method_kind


def _company(job: Job, stacks_decoders: bool) -> tuple[Hashable, float]:
    """What the jobs of a bundle have in common, and how many it may have."""
    if isinstance(job, Encode):  # one pass of the encoder
        return (job.model.key, job.task.key, job.perturbation), math.inf
    if isinstance(job, Snapshot):  # one training
        return ("snapshots", job.of.key), math.inf
    # A user's probe trains alone, or its dropout would depend on the others.
    if isinstance(job, Probe) and not job.code:
        apart = {"seed": 0} if job.tested else {"learning_rate": 0.0, "dropout": 0.0}
        if is_light(job):  # a search's points, or a winner's replicates
            return job.but(**apart).key, math.inf
        if stacks_decoders and isinstance(kind := method_kind(job.method), Decoder):
            most = DECODERS_AT_ONCE["trained" if kind.trains_decoder else "frozen"]
            return job.but(**apart).key, most
    return job.key, 1


def bundled(jobs: Iterable[tuple[Job, float]], *, stacks_decoders: bool = False) -> list[list[Job]]:
    """Group jobs, each given with its estimated seconds, into bundles in the order to run them.

    The bundles that others wait for come first, and among those the longest, so that no worker is
    left with a long job at the end.
    """
    companies: dict[Hashable, list[list[Job]]] = {}
    seconds: dict[str, float] = {}
    for job, own in jobs:
        if job.key not in seconds:
            company, most = _company(job, stacks_decoders)
            groups = companies.setdefault(company, [[]])
            if len(groups[-1]) == most:
                groups.append([])
            groups[-1].append(job)
        seconds[job.key] = own

    def urgency(group: list[Job]) -> tuple[bool, bool, bool, float]:
        first, total = group[0], sum(seconds[job.key] for job in group)
        searching = stage_of(first) == "search"
        return isinstance(first, Finetune | Snapshot), isinstance(first, Encode), searching, total

    every = (group for groups in companies.values() for group in groups)
    return sorted(every, key=urgency, reverse=True)
