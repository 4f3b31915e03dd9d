"""The stage that repeats a dialog training and saves the model at moments along the way."""

import math
from collections.abc import Sequence
from dataclasses import replace

from trainables.jobs import Snapshot
from trainables.stages import finetune
from trainables.store import checkpoints
from trainables.store.entries import Store
from trainables.training.device import accelerator
from trainables.training.learner import Learner
from trainables.training.loop import train


def run(jobs: Sequence[Snapshot], store: Store) -> None:
    """The jobs are snapshots of one training. It is seeded, so it repeats its earlier steps."""
    training = jobs[0].of
    on = accelerator(training.precision)
    model, objective = finetune.set_up(training, store, on)
    due = sorted(jobs, key=lambda job: job.epochs)
    epochs = math.ceil(due[-1].epochs)
    learner = Learner(model.network, training.learning_rate, epochs, epochs, keeps_best=False)
    learner.seed = training.seed
    # A checkpoint is kept under the next snapshot's key, so that resuming never skips a snapshot.
    saver = checkpoints.Checkpoints([_checkpoint(due[0])], [learner], store, on)
    if state := checkpoints.latest(store, _checkpoint(due[0])):
        learner.load(state)

    def save_due(epochs_done: float) -> None:
        while due and due[0].epochs <= epochs_done:
            job = due.pop(0)
            if on.is_main_process:
                with store.writing(job.key) as draft:
                    model.save(draft.folder)
                store.remove(_checkpoint(job))
            saver.move(learner, _checkpoint(due[0]) if due else None)

    save_due(0)
    train(learner, replace(objective, after_step=save_due), on, saver=saver)
    if due:
        raise ArithmeticError(f"training diverged before epoch {due[0].epochs:g}")


def _checkpoint(job: Snapshot) -> str:
    return f"checkpoints/{job.key}"
