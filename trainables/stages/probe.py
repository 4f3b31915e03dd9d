"""The stage that trains probes on stored features."""

import gc
import math
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import save_file
from torch import nn

from trainables.jobs import MOMENTS, WEIGHTS, Probe
from trainables.probe_modules import Team, build, teams
from trainables.probes import classification
from trainables.probes.classification import Inputs, Labelled
from trainables.probes.online_code import codelength
from trainables.store import checkpoints, examples, features
from trainables.store.entries import Store
from trainables.store.predictions import record_predictions
from trainables.training import pulse
from trainables.training.batches import of_every_class
from trainables.training.device import accelerator
from trainables.training.learner import Learner


def run(jobs: Sequence[Probe], store: Store) -> None:
    """The jobs are points of one search, or replicates of one winner."""
    job = jobs[0]
    on = accelerator(job.precision)
    classes = classes_of(job, store)
    train, validation = (_split(job, name, classes, store, on) for name in ("train", "validation"))
    if job.sample:
        train = train.only(of_every_class(train.targets.cpu().numpy(), job.sample))
    if job.online_code:
        _run_mdl(jobs, train, validation, classes, store, on)
        return
    for team in teams(jobs, train.inputs, classes, store, on):
        with pulse.part(jobs.index(team.jobs[0]), len(team.jobs), len(jobs)):
            _train(team, train, validation, classes, store, on)
        if team.jobs[-1] is not jobs[-1]:  # free it now; accelerate makes reference cycles
            del team
            gc.collect()


def _train(
    team: Team,
    train: Labelled,
    validation: Labelled,
    classes: Sequence[str],
    store: Store,
    on: Accelerator,
) -> None:
    job = team.jobs[0]
    learners = [
        checkpoints.learner_for(each, module, keeps_best=job.tested)
        for each, module in zip(team.jobs, team.modules, strict=True)
    ]
    goal = classification.objective(
        train,
        validation,
        job.batch_size,
        job.metric,
        balanced=job.balanced,
        stacked_on=on if team.stacked else None,
    )
    checkpoints.train_resumably(team.jobs, learners, goal, store, on)

    for each, learner in zip(team.jobs, learners, strict=True):
        with store.writing(each.key) as draft:
            # Include the encoder's counts, so that the report still works after `clean`.
            draft.result = (store.result(job.features.key) or {}) | learner.result()
            if each.tested and not learner.diverged:
                learner.restore_best()
                test = features.read(store.folder(job.features.key), "test", on.device)
                predicted = labels_from(learner.module, test, classes, job.batch_size, on)
                record_predictions(draft, predicted, store, job.features.task.test)
                if each.features.pooled or each.keep_weights:
                    _save_weights(each, learner, draft.folder / WEIGHTS)
                if (moments := store.folder(job.features.key) / MOMENTS).exists():
                    shutil.copyfile(moments, draft.folder / MOMENTS)  # they outlast `clean`


def classes_of(job: Probe, store: Store) -> list[str]:
    """The task's classes, in the order of the logits."""
    return sorted(set(examples.labels(store, job.features.task.train)))


def labels_from(
    probe: nn.Module, inputs: Inputs, classes: Sequence[str], batch_size: int, on: Accelerator
) -> list[str]:
    with torch.no_grad(), on.autocast():
        [logits] = classification.all_logits([probe.eval()], inputs, batch_size)
    return [classes[index] for index in logits.argmax(1).tolist()]


def _save_weights(job: Probe, learner: Learner, file: Path) -> None:
    """Save a probe's weights. For a decoder probe, the frozen ones are left to the model."""
    state = learner.module.state_dict() if job.features.pooled else learner.best
    save_file({name: t.to("cpu", copy=True).contiguous() for name, t in state.items()}, file)


def _run_mdl(
    jobs: Sequence[Probe],
    train: Labelled,
    validation: Labelled,
    classes: Sequence[str],
    store: Store,
    on: Accelerator,
) -> None:
    def new_learner(job: Probe) -> Learner:
        return checkpoints.learner_for(
            job, build(job, train.inputs, classes, store), keeps_best=True
        )

    def keep(job: Probe, sums: list[float]) -> None:
        store.put(job.checkpoint, {"sums": sums})

    uniform = len(train.targets) * math.log2(len(classes))
    for number, job in enumerate(jobs):
        options = {"classes": len(classes), "batch_size": job.batch_size, "seed": job.seed}
        with pulse.part(number, 1, len(jobs)):
            bits = codelength(
                partial(new_learner, job),
                train,
                validation,
                on=on,
                known=(store.result(job.checkpoint) or {}).get("sums", ()),
                after_a_block=partial(keep, job),
                **options,
            )
        figures = {"codelength": bits, "compression": uniform / bits}
        store.put(job.key, figures if math.isfinite(bits) else {"diverged": True})


def _split(
    job: Probe, name: str, classes: Sequence[str], store: Store, on: Accelerator
) -> Labelled:
    labels = examples.labels(store, getattr(job.features.task, name))
    if job.permuted:
        labels = [labels[n] for n in np.random.default_rng(0).permutation(len(labels))]
    return Labelled(
        features.read(store.folder(job.features.key), name, on.device),
        classification.class_indices(labels, classes).to(on.device),
        classification.class_indices(labels, [*classes, *sorted({*labels} - {*classes})]).numpy(),
    )
