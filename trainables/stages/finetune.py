"""The stage that trains a dialog model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from trainables.data.records import Dialog, dialog_of, turns_of
from trainables.jobs import Finetune
from trainables.models.dialog_model import DialogModel
from trainables.models.likelihood import token_losses, totals
from trainables.models.text.responses import Responses
from trainables.stages import loading
from trainables.store import checkpoints, examples
from trainables.store.entries import Store
from trainables.training.batches import like_lengths, like_totals
from trainables.training.device import accelerator
from trainables.training.learner import Epoch
from trainables.training.loop import Objective


def run(jobs: Sequence[Finetune], store: Store) -> None:
    [job] = jobs
    on = accelerator(job.precision)
    model, goal = set_up(job, store, on)
    learner = checkpoints.learner_for(job, model.network, keeps_best=True)
    checkpoints.train_resumably([job], [learner], goal, store, on)
    if not on.is_main_process:
        return

    with store.writing(job.key) as draft:
        draft.result = learner.result()
        if learner.finished and not learner.diverged:
            learner.restore_best()
            model.save(draft.folder)


def set_up(job: Finetune, store: Store, on: Accelerator) -> tuple[DialogModel, Objective]:
    torch.manual_seed(job.seed)
    model = loading.for_training(job, store)
    dialogs = examples.dialogs(store, job.train)
    train, validation = (
        Responses(model, each, first_turns=job.first_turns)
        for each in (
            shuffle_turns(dialogs, job.seed) if job.shuffled else dialogs,
            examples.dialogs(store, job.validation),
        )
    )
    return model, objective(train, validation, job.batch_size, job.warmup, on, job.clip)


def shuffle_turns(dialogs: Iterable[Dialog], seed: int) -> Iterator[Dialog]:
    random = np.random.default_rng(seed)
    for turns in map(turns_of, dialogs):
        yield dialog_of(turns[n] for n in random.permutation(len(turns)))


def objective(
    train: Responses,
    validation: Responses,
    batch_size: int,
    warmup: int | None,
    on: Accelerator,
    clip: float = 1.0,
) -> Objective:
    """`batch_size` counts responses, also where a row holds a whole dialog."""
    rows = max(1, round(batch_size * len(train) / train.responses))
    sources, targets = train.lengths.T

    def batches(random: np.random.Generator) -> list[np.ndarray]:
        if train.causal:  # a fixed number of dialogs would make tiny batches of the short ones
            return like_totals(targets, math.ceil(train.responses / batch_size), random)
        # Sort by source length only. Batches of equally long responses cost 5% in perplexity.
        return like_lengths(sources, rows, random)

    def validate(network: Any) -> Epoch:
        nats, tokens = totals(network, validation, rows, on)
        return {"val_loss": float(nats.sum() / tokens.sum())}

    return Objective(
        batches=batches,
        loss=lambda network, batch: token_losses(network, train.batch(batch)).sum(),
        terms=train.tokens,
        validate=validate,
        warmup=warmup,
        clip=clip,
    )
