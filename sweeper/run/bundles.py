"""Which jobs go to a worker together, and in which order."""

import math
from collections.abc import Hashable, Iterable

from sweeper.plan.forecast import stage_of
from trainables.jobs import Encode, Finetune, Job, Probe, Snapshot, Transfer
from trainables.probes.methods import method_named


def bundled(jobs: Iterable[tuple[Job, float]], *, on_gpu: bool = False) -> list[list[Job]]:
    """Group jobs, each given with its estimated seconds, into bundles in the order to run them.

    The bundles that others wait for come first, and among those the longest, so that no worker is
    left with a long job at the end. `on_gpu` says where decoder probes run.
    """
    alike: dict[Hashable, list[list[Job]]] = {}
    seconds: dict[str, float] = {}
    for job, own in jobs:
        if job.key not in seconds:
            common, most = _in_common(job, on_gpu)
            bundles = alike.setdefault(common, [[]])
            if len(bundles[-1]) == most:
                bundles.append([])
            bundles[-1].append(job)
        seconds[job.key] = max(own, seconds.get(job.key, 0))

    def urgency(bundle: list[Job]) -> tuple[bool, bool, bool, float]:
        first, total = bundle[0], sum(seconds[job.key] for job in bundle)
        searching = stage_of(first) == "search"
        return isinstance(first, Finetune | Snapshot), isinstance(first, Encode), searching, total

    return sorted((b for bundles in alike.values() for b in bundles), key=urgency, reverse=True)


def divided(encodings: list[Job], count: int) -> list[list[Job]]:
    """A bundle of encodings as up to `count` bundles of whole chunks."""
    chunks: dict[str, list[Job]] = {}
    for job in encodings:
        assert isinstance(job, Encode)
        chunks.setdefault(job.chunk, []).append(job)
    parts = (list(chunks.values())[start::count] for start in range(min(count, len(chunks))))
    return [[job for chunk in part for job in chunk] for part in parts]


def _in_common(job: Job, on_gpu: bool) -> tuple[Hashable, float]:
    """What the jobs of a bundle have in common, and how many it may have."""
    if isinstance(job, Encode):  # one pass of the encoder
        read = job.features
        question = read.question and read.question.key
        shared = read.model.key, read.perturbation, read.history, question
        return (*shared, job.texts.chunks), math.inf
    if isinstance(job, Snapshot):  # one training
        return ("snapshots", job.of.key), math.inf
    if isinstance(job, Probe):  # a search's points, or a winner's replicates
        apart = {"seed": 0} if job.tested else {"learning_rate": 0.0, "dropout": 0.0}
        return job.but(**apart).key, method_named(job.method).at_once[on_gpu]
    if isinstance(job, Transfer):
        return (job.probe.but(seed=0).key, job.texts.key), math.inf
    return job.key, 1
