"""Training that can be resumed after an interruption, or a pause of successive halving."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn

from trainables.jobs import Job, Probe, Training
from trainables.store.entries import Store
from trainables.training.learner import Learner
from trainables.training.loop import train
from trainables.training.stacking import AnyObjective, StackObjective, train_stack

SECONDS_AT_RISK = 30  # epochs shorter than this share a checkpoint
SECONDS_INSIDE_AN_EPOCH = 120
STEPS_BETWEEN_VOTES = 20  # how often processes agree on whether to save; it syncs the device


def learner_for(job: Training, module: nn.Module, *, keeps_best: bool) -> Learner:
    learner = Learner(module, job.learning_rate, job.max_epochs, job.patience, keeps_best)
    learner.seed, learner.dropout = job.seed, job.dropout
    if isinstance(job, Probe):
        learner.figure = "" if job.by_loss else f"val_{job.metric}"
    return learner


def train_resumably(
    jobs: Sequence[Training],
    learners: Sequence[Learner],
    objective: AnyObjective,
    store: Store,
    on: Accelerator,
) -> None:
    """Train the learners, from their checkpoints if there are any. The jobs share one `pause`."""
    for job, learner in zip(jobs, learners, strict=True):
        if state := latest(store, job.checkpoint, job.resume):
            learner.load(state)
    saver = Checkpoints([job.checkpoint for job in jobs], learners, store, on)
    if isinstance(objective, StackObjective):
        train_stack(learners, objective, on, jobs[0].pause, saver)
    else:
        for learner in learners:
            train(learner, objective, on, jobs[0].pause, saver)
    saver.save([learner for learner in learners if not learner.finished])


class Checkpoints:
    """Saves the learners under their keys from now on, whenever enough work is at risk."""

    def __init__(
        self, keys: Sequence[str], learners: Sequence[Learner], store: Store, on: Accelerator
    ) -> None:
        self.keys: dict[Learner, str | None] = dict(zip(learners, keys, strict=True))
        self.store, self.on = store, on
        self.saved, self.took = time.monotonic(), 0.0

    def move(self, learner: Learner, key: str | None) -> None:
        """Save the learner under `key` at the next chance. With None, stop saving it."""
        self.keys[learner], self.saved = key, -math.inf

    def after_an_epoch(self) -> None:
        goes_on = not all(learner.finished for learner in self.keys)
        if goes_on and time.monotonic() - self.saved >= SECONDS_AT_RISK:
            self.save([each for each in self.keys if each.curve and not each.diverged])

    def is_due(self, steps: int) -> bool:
        """Whether to save now, inside an epoch.

        Saving takes a twentieth of the time at most. Processes that train together all get the same
        answer.
        """
        is_late = time.monotonic() - self.saved >= max(SECONDS_INSIDE_AN_EPOCH, 20 * self.took)
        if self.on.num_processes == 1:
            return is_late
        if steps % STEPS_BETWEEN_VOTES:
            return False
        return bool(self.on.reduce(torch.tensor(float(is_late), device=self.on.device), "sum"))

    def save(self, learners: Sequence[Learner]) -> None:
        started = time.monotonic()
        for learner in learners if self.on.is_main_process else ():
            if key := self.keys[learner]:
                _save(key, learner, self.store)
        self.saved = time.monotonic()
        self.took = self.saved - started


def release(job: Job, store: Store) -> None:
    """Delete the checkpoints of a job that has its result.

    A paused job keeps its own until the search resumes or prunes it.
    """
    if isinstance(job, Training):
        if (store.result(job.key) or {}).get("finished", True):
            store.remove(job.checkpoint)
        if job.resume:
            store.remove(job.resume)


def _save(key: str, learner: Learner, store: Store) -> None:
    """Write a checkpoint under a new file name, so the marker never lists a half-written file."""
    earlier = store.result(key) or {"files": {}}
    name = "epoch-{}-step-{}.safetensors".format(*learner.position)
    if name not in earlier["files"]:
        with store.writing(key) as draft:
            learner.save(draft.folder / name)
        for stale in earlier["files"]:
            store.remove_file(key, stale)


def latest(store: Store, *keys: str | None) -> Path | None:
    """The file of the first of these checkpoints that exists."""
    for key in keys:
        if key and (result := store.result(key)):
            return store.folder(key) / next(iter(result["files"]))
    return None
