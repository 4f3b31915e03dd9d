"""Training that can be interrupted, or paused for a rung of halving, and carried on."""

import time
from collections.abc import Sequence
from pathlib import Path

from accelerate import Accelerator
from torch import nn

from trainables.jobs import Training
from trainables.store import Store
from trainables.training.learner import Learner
from trainables.training.loop import Objective, train

STATE = "state.safetensors"
SECONDS_AT_RISK = 30  # epochs shorter than this share a checkpoint


def learner_for(job: Training, module: nn.Module, *, keeps_best: bool) -> Learner:
    return Learner(module, job.learning_rate, job.max_epochs, job.patience, keeps_best)


def train_resumably(
    jobs: Sequence[Training],
    learners: Sequence[Learner],
    objective: Objective,
    store: Store,
    on: Accelerator,
) -> None:
    """The jobs share their seed and their pause."""
    pairs = list(zip(jobs, learners, strict=True))
    for job, learner in pairs:
        if state := _latest(job, store):
            learner.load(state)
    saved = time.monotonic()
    for epoch in train(learners, objective, jobs[0].seed, on):
        if epoch == jobs[0].pause:
            return
        if time.monotonic() - saved >= SECONDS_AT_RISK:
            for job, learner in pairs:
                if not learner.diverged and len(learner.curve) != job.pause:
                    _save(job, learner, store)
            saved = time.monotonic()


def keep_if_paused(job: Training, learner: Learner, folder: Path) -> None:
    if job.pause and not learner.finished:
        learner.save(folder / STATE)


def key_of(job_key: str) -> str:
    return f"checkpoints/{job_key}"


def _save(job: Training, learner: Learner, store: Store) -> None:
    """Each epoch's file has its own name, so the marker never points at a half-replaced one."""
    earlier = store.result(key_of(job.key)) or {"files": {}}
    name = f"epoch-{len(learner.curve)}.safetensors"
    if name not in earlier["files"]:
        with store.writing(key_of(job.key)) as draft:
            learner.save(draft.folder / name)
        for stale in earlier["files"]:
            store.remove(f"{key_of(job.key)}/{stale}")


def _latest(job: Training, store: Store) -> Path | None:
    for key in (key_of(job.key), job.resume):
        if key and (result := store.result(key)):
            for name in result["files"]:
                if name == STATE or name.startswith("epoch-"):
                    return store.folder(key) / name
    return None
