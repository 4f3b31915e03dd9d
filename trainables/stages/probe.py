"""The stage that fits probes of any method, and scores the replicates on the test split."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from safetensors.torch import save_file
from torch import Tensor

from trainables.jobs import MOMENTS, WEIGHTS, Probe
from trainables.probes.inputs import Labelled
from trainables.probes.online_code import codelength
from trainables.probes.problem import CrossValidated, Fitted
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
            _test(job, fitted, fitting.scores(fitted.probe, fitting.test.inputs), fitting, draft)


def _store_folds(
    job: Probe, folds: np.ndarray, found: CrossValidated | None, fitting: Fitting
) -> None:
    with fitting.store.writing(job.key) as draft:
        draft.result = FINISHED | fitting.counts | {"diverged": found is None}
        if found:
            names = (name for name in found.by_fold[0] if name.startswith("val_"))
            means = {name: fmean(own[name] for own in found.by_fold) for name in names}
            draft.result |= {**found.whole.figures, **means, "by_fold": found.by_fold}
            _test(job, found.whole, found.logits, fitting, draft, folds)


def _test(
    job: Probe,
    fitted: Fitted,
    logits: Tensor,
    fitting: Fitting,
    draft: Draft,
    folds: np.ndarray | None = None,
) -> None:
    """Store a replicate's test scores and its predictions, and its weights if they are kept."""
    target, folder = fitting.problem.target, draft.folder
    truth = target.encode(examples.labels(fitting.store, str(job.test)))
    draft.result |= target.metrics(truth.numpy(), logits.argmax(1).cpu().numpy(), "test")
    probabilities = dict(zip(target.names, target.probabilities(logits).T, strict=True))
    predictions.write(folder, target.predicted(logits), probabilities, folds)
    if fitted.weights and (fitting.method.reads != "tokens" or job.keep_weights):
        copies = {n: t.to("cpu", copy=True).contiguous() for n, t in fitted.weights.items()}
        save_file(copies, folder / WEIGHTS)
        if job.standardize:
            np.save(folder / MOMENTS, fitting.moments.numpy())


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
