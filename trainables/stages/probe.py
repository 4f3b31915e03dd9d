"""The stage that fits probes of any method, and scores the replicates on the test split."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean

import numpy as np
from safetensors.torch import save_file

from trainables.jobs import MOMENTS, WEIGHTS, Probe
from trainables.probes.calibration import Calibration, HeldOut, calibrated
from trainables.probes.inputs import Labelled
from trainables.probes.online_code import codelength
from trainables.probes.problem import CrossValidated, Fitted
from trainables.probes.scoring import Columns
from trainables.stages.cross_validation import cross_validate
from trainables.stages.fitting import Fitting
from trainables.store import examples, predictions
from trainables.store.entries import Draft, Result, Store
from trainables.training import progress

FINISHED: Result = {"diverged": False, "finished": True}


def run(jobs: Sequence[Probe], store: Store) -> None:
    """The jobs are points of one search, or replicates of one winner."""
    fitting, left = Fitting(jobs, store), list(jobs)
    if jobs[0].online_code:
        for number, job in enumerate(jobs):
            with progress.part(number, 1, len(jobs)):
                store.put(job.key, _description_length(job, store))
    elif jobs[0].folds:
        for job, (folds, found) in zip(jobs, cross_validate(fitting), strict=True):
            _store_folds(job, folds, found, fitting)
    else:
        for fitted in fitting.fit(fitting.train, fitting.validation):
            _store(left.pop(0), fitted, fitting)
            del fitted  # a decoder probe is freed before the next is built


def _store(job: Probe, fitted: Fitted, fitting: Fitting) -> None:
    with fitting.store.writing(job.key) as draft:
        draft.result = FINISHED | fitting.counts | fitting.validated(fitted, fitting.validation)
        if job.tested and not draft.result["diverged"]:
            target = fitting.problem.target
            held = fitting.held_out(fitted.probe, fitting.validation)
            calibration = calibrated(target, fitting.train.targets, fitted.figures, held)
            answers = calibration.answers(target, fitting.scores(fitted.probe, fitting.test.inputs))
            _keep(job, fitted, calibration, answers, fitting, draft)


def _store_folds(
    job: Probe, folds: np.ndarray, found: CrossValidated | None, fitting: Fitting
) -> None:
    with fitting.store.writing(job.key) as draft:
        draft.result = FINISHED | fitting.counts | {"diverged": found is None}
        if found:
            names = (name for name in found.by_fold[0] if name.startswith("val_"))
            means = {name: fmean(own[name] for own in found.by_fold) for name in names}
            draft.result |= {**found.whole.figures, **means, "by_fold": found.by_fold}
            answers, calibration = _by_fold(folds, found, fitting)
            _keep(job, found.whole, calibration, answers, fitting, draft)


def _by_fold(
    folds: np.ndarray, found: CrossValidated, fitting: Fitting
) -> tuple[Columns, Calibration]:
    """The answers, each fold's calibrated without its labels, and the whole probe's calibration."""
    target, targets, parts = fitting.problem.target, fitting.train.targets, []
    logits, prior = found.logits.cpu().clone(), target.prior(targets).cpu()
    for fold, (figures, held) in enumerate(zip(found.by_fold, found.held_out, strict=True)):
        own = folds == fold
        train = targets if fitting.method.reads == "labels" else targets[~own]
        parts.append(calibrated(target, train, figures, held).answers(target, logits[own]))
        logits[own] += (found.whole.figures.get("lean", 0) - figures.get("lean", 0)) * prior
    places = folds.argsort(kind="stable").argsort()
    names = (name for name in parts[0] if all(name in part for part in parts))
    answers = {name: np.concatenate([part[name] for part in parts])[places] for name in names}
    whole = calibrated(target, targets, found.whole.figures, HeldOut(logits, targets))
    return answers | {"fold": folds}, whole


def _keep(
    job: Probe,
    fitted: Fitted,
    calibration: Calibration,
    answers: Columns,
    fitting: Fitting,
    draft: Draft,
) -> None:
    """Store a replicate's predictions and its scores, and what it needs to label new dialogs."""
    true = examples.labels(fitting.store, str(job.test))
    predictions.write(draft, true, answers, job.target, fitting.problem.target.positive)
    draft.result["calibration"] = asdict(calibration)
    if fitted.weights and (job.keep_weights or not fitting.method.is_decoder_probe):
        copies = {n: t.to("cpu", copy=True).contiguous() for n, t in fitted.weights.items()}
        save_file(copies, draft.folder / WEIGHTS)
        if job.standardize:
            np.save(draft.folder / MOMENTS, fitting.moments.numpy())


def _description_length(job: Probe, store: Store) -> Result:
    whole = Fitting([job], store)
    target = whole.problem.target

    def loss_after(sent: Labelled, block: Labelled) -> float:
        step = job.but(sample=len(sent.targets))  # so that it has a checkpoint of its own
        [fitted] = Fitting([step], store).fit(sent, whole.validation)
        store.remove(step.checkpoint)
        if fitted.figures.get("diverged"):
            return math.nan
        return float(target.loss(whole.scores(fitted.probe, block.inputs)[None], block.targets))

    bits = codelength(
        whole.train,
        loss_after,
        classes=len(target.names),
        seed=job.seed,
        known=(store.result(job.checkpoint) or {}).get("sums", ()),
        after_a_block=lambda sums: store.put(job.checkpoint, {"sums": sums}),
    )
    uniform = len(whole.train.targets) * math.log2(len(target.names))
    figures = {"codelength": bits, "compression": uniform / bits}
    return figures if math.isfinite(bits) else {"diverged": True}
