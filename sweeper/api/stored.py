"""Applies a cell's stored model and probes again, in this process."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sweeper.api.choosing import named
from sweeper.config.environment import quiet
from sweeper.errors import BadInput
from sweeper.execution.inline import borrowed_torch
from sweeper.planning.cell_plan import CellPlan
from sweeper.preflight import pretrained
from sweeper.preflight.pins import Pins
from trainables import worker
from trainables.jobs import WEIGHTS, BagOfWords, Encode, Majority, Pretrained
from trainables.predictions import read_predictions


def vectors(cell: CellPlan, model_seed: int, split: str, out: Path) -> np.ndarray:
    from trainables import features

    assert cell.subject
    if not cell.can_start:
        raise BadInput(f"`{cell.at.model}` has not been trained yet. {_again(cell)}.")
    if model_seed not in range(cell.subject.seeds):
        raise BadInput(f"`model_seed` is from 0 to {cell.subject.seeds - 1}, not {model_seed!r}.")
    with quiet(), borrowed_torch():
        job = cell.features(model_seed).but(pooled=True, standardized=cell.standardizes)
        folder = _encoded(cell, job, out)
        return features.vectors(folder, split).numpy().copy()


def labels(
    cell: CellPlan, model_seed: int, seed: int, dialogs: Sequence[Sequence[str]], out: Path
) -> list[str]:
    store = cell.results.store
    jobs = {(own, getattr(job, "seed", 0)): job for own, job in cell.replicates}
    if jobs and (model_seed, seed) not in jobs:
        raise BadInput(
            f"The cell has no replicate with model_seed={model_seed!r} and seed={seed!r}. These "
            "run from 0 to {} and from 0 to {}.".format(*max(jobs))
        )
    job = jobs.get((model_seed, seed))
    if job is None or (result := store.result(job.key)) is None:
        reason = f" ({cell.failure})" if cell.failure else ""
        raise BadInput(f"The cell {named(cell)} has no trained probe yet{reason}. {_again(cell)}.")
    if isinstance(job, Majority):
        return read_predictions(store, job.key)[:1] * len(dialogs)
    if isinstance(job, BagOfWords):
        from trainables import bag_of_words

        penalty = result["inverse_penalty"]
        return bag_of_words.labels(job, penalty, dialogs, store) if dialogs else []
    if result["diverged"]:
        raise BadInput(f"The replicate with seed={seed} diverged. Choose another `seed`.")
    if WEIGHTS not in result["files"]:
        reason = "they come from an earlier release" if cell.pooled else "they are large"
        raise BadInput(
            f"The weights of the probe {named(cell)} were not kept, since {reason}.\n"
            f"{_again(cell)} with `probe: {{keep_weights: true}}` (--set probe.keep_weights=true). "
            "That trains only the replicates that lack weights, and repeats no search."
        )
    if not dialogs:
        return []
    with quiet(), borrowed_torch():
        from trainables import inference

        _check_usable(cell, job.features, out, method=cell.at.method)
        if job.features.standardized and not inference.has_moments(job, store):
            _encoded(cell, job.features.but(standardized=False), out)
        return inference.labels(job, dialogs, store)


def _encoded(cell: CellPlan, job: Encode, out: Path) -> Path:
    store = cell.results.store
    if store.result(job.key) is None:
        _check_usable(cell, job, out)
        worker.run(worker.Bundle((job,), store.uri, cell.inputs.space.threads))
    return store.folder(job.key)


def _check_usable(cell: CellPlan, job: Encode, out: Path, method: str = "") -> None:
    """Raise if the model or the probe has changed since the sweep ran."""
    assert cell.subject
    inputs, spec = cell.inputs, cell.subject.spec
    then, now = (
        (each.layouts.get(spec.name), each.methods.get(method))
        for each in (inputs.definitions, inputs.todays_definitions())
    )
    if then != now:
        raise BadInput(
            f"The definition of this probe or of its model's family has changed. {_again(cell)}."
        )
    if isinstance(job.model, Pretrained):
        probed, pins = inputs.checkpoints[spec.name], Pins(out)
        if all(files.on_hub for files in probed.parts.values()):
            found = pretrained.fetch(spec, probed, pins)
        else:
            found = pretrained.fetch(spec, pretrained.resolve(spec, pins), pins)
        if (found.identities, found.corrections) != (probed.identities, probed.corrections):
            raise BadInput(f"{probed.path} is no longer what was probed. {_again(cell)}.")


def _again(cell: CellPlan) -> str:
    return f"Run the sweep `{cell.inputs.name}` again"
