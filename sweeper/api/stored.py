"""Applies a cell's stored model and probes again, in this process."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

import numpy as np

from sweeper.api.choosing import named
from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.inputs import pretrained
from sweeper.inputs.pins import Pins
from sweeper.plan.cell_plan import CellPlan
from sweeper.run.inline import borrowed_torch
from trainables import worker
from trainables.data.files.new_rows import TaskReading, has_roles
from trainables.data.records import Dialog
from trainables.jobs import WEIGHTS, BagOfWords, Code, Encode, Majority, Pretrained
from trainables.store import examples
from trainables.store.predictions import read_predictions

CONSENT = (
    "A folder can hold any code. If you trust whoever made it, give --trust-code, or in Python "
    "trust_code=True."
)


def reading_of(cell: CellPlan) -> TaskReading:
    spec = next(task for task in cell.inputs.space.tasks if task.name == cell.at.task)
    has_history = cell.task.turns["train"] > cell.task.counts["train"]
    return TaskReading(
        columns={str(ours): theirs for ours, theirs in spec.columns.items()},
        encoding=spec.encoding,
        context=spec.context,
        has_history=has_history and cell.at.perturbation != "no-history",
        has_roles=has_roles(examples.dialogs(cell.results.store, cell.task.data.train)),
    )


def vectors(cell: CellPlan, model_seed: int, split: str, out: Path, trust_code: bool) -> np.ndarray:
    from trainables.store import features

    assert cell.subject
    if not cell.can_start:
        raise BadInput(f"`{cell.at.model}` has not been trained yet. {_again(cell)}.")
    if model_seed not in range(cell.subject.seeds):
        raise BadInput(f"`model_seed` is from 0 to {cell.subject.seeds - 1}, not {model_seed!r}.")
    with quiet(), borrowed_torch():
        job = cell.features(model_seed).but(pooled=True, standardized=cell.standardizes)
        folder = _encoded(cell, job, out, trust_code)
        return features.vectors(folder, split).numpy().copy()


def labels(
    cell: CellPlan,
    model_seed: int,
    seed: int,
    dialogs: Sequence[Dialog],
    out: Path,
    trust_code: bool,
) -> list[str]:
    store, dialogs = cell.results.store, list(map(reading_of(cell).window, dialogs))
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
        from trainables.stages import bag_of_words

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
    if job.code and not trust_code:
        _check_own_file(job.code, [out, Path(store.uri)])
    with quiet(), borrowed_torch():
        from trainables.stages import inference

        _check_usable(cell, job.features, out, trust_code, method=cell.at.method)
        if job.features.standardized and not inference.has_moments(job, store):
            _encoded(cell, job.features.but(standardized=False), out, trust_code)
        return inference.labels(job, dialogs, store)


def _check_own_file(code: Code, received: Sequence[Path]) -> None:
    """Raise unless the saved source is that of a file which the user has apart from the sweep.

    A sweep saves resolved paths. Any other, such as a relative one, could lead to a file that came
    with the folders that may have been `received`.
    """
    file, problem = Path(code.file), "is gone or has changed"
    with suppress(OSError, RuntimeError, SyntaxError, ValueError):
        if file != file.resolve() or any(file.is_relative_to(f.resolve()) for f in received):
            problem = "may have come with the sweep's folder"
        elif file.is_file() and decode_source(file.read_bytes()) == code.source:
            return
    raise BadInput(
        f"The probe's file {code.file!r} {problem}, so the code that is saved with the sweep was "
        f"not run.\n{CONSENT}"
    )


def _encoded(cell: CellPlan, job: Encode, out: Path, trust_code: bool) -> Path:
    store = cell.results.store
    if store.result(job.key) is None:
        _check_usable(cell, job, out, trust_code)
        worker.run(worker.Bundle((job,), store.uri, cell.inputs.space.threads))
    return store.folder(job.key)


def _check_usable(
    cell: CellPlan, job: Encode, out: Path, trust_code: bool, method: str = ""
) -> None:
    """Raise if the model would run code without consent, or if it or the probe has changed."""
    assert cell.subject
    inputs, spec = cell.inputs, cell.subject.spec
    if spec.trust_remote_code and not trust_code:
        raise BadInput(
            f"The sweep sets `trust_remote_code` for `{spec.name}`, so loading that model may run "
            f"its own code.\n{CONSENT}"
        )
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
