"""Applies a cell's stored model and probes again, in this process."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

import numpy as np

from sweeper.api.choosing import model_of, named
from sweeper.api.trained import TrainedProbe
from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.inputs import pretrained
from sweeper.inputs.pinned import layout_of
from sweeper.inputs.pins import Pins
from sweeper.plan.job_results import JobResults
from sweeper.results.folder import Recorded
from sweeper.results.outcome import CellOutcome, DataOutcome, Outcome
from sweeper.run import inline
from sweeper.space.schema import ModelSpec
from trainables.data.files.new_rows import TaskReading
from trainables.jobs import (
    MOMENTS,
    WEIGHTS,
    Code,
    Features,
    Pretrained,
    Probe,
    Texts,
    encodings,
    origin_of,
)
from trainables.probes.methods import method_named
from trainables.store import examples, texts

CONSENT = (
    "A folder can hold any code. If you trust whoever made it, give --trust-code, or in Python "
    "trust_code=True."
)


def task_of(cell: CellOutcome, outcome: Outcome) -> DataOutcome:
    return next(task for task in outcome.tasks if task.name == cell.coordinates.task)


class StoredCell:
    def __init__(self, cell: CellOutcome, sweep: Recorded, trust_code: bool = False) -> None:
        self.cell, self.sweep, self.trust_code = cell, sweep, trust_code
        self.store, self.out = sweep.results.store, sweep.folder.parent
        self.task, self.model = task_of(cell, sweep.record), model_of(cell, sweep.outcome)
        self.again = f"Run the sweep `{sweep.folder.name}` again"

    @cached_property
    def reading(self) -> TaskReading:
        assert self.task.entries
        train = list(examples.dialogs(self.store, self.task.entries.train))
        reading = TaskReading.of(self.task.read_as, train)
        is_cut = self.cell.coordinates.perturbation == "no-history"
        return replace(reading, has_history=False) if is_cut else reading

    def vectors(self, model_seed: int, split: str) -> np.ndarray:
        from trainables.probes import scale
        from trainables.store.features import Encoded

        if not (seeds := len(self.cell.features)):
            raise BadInput(
                f"`{self.cell.coordinates.model}` has not been trained yet. {self.again}."
            )
        if model_seed not in range(seeds):
            raise BadInput(f"`model_seed` is from 0 to {seeds - 1}, not {model_seed!r}.")
        if (old := self.cell.old_vectors) and self.store.result(old[model_seed]):
            return np.load(self.store.folder(old[model_seed]) / f"{split}.npy")
        wanted = self.cell.features[model_seed].but(per_token=False)
        with quiet():
            task = self._encoded(wanted)
        vectors = Encoded.of(self.store, wanted, task, split).vectors()
        if self.cell.standardizes:
            train = Encoded.of(self.store, wanted, task, "train").vectors()
            scale.standardize(vectors, scale.moments(train))
        return vectors.numpy()

    def trained(self, model_seed: int, seed: int) -> TrainedProbe:
        job = self.replicate(model_seed, seed)
        if job.code and not self.trust_code:
            _check_own_file(job.code, [self.out, Path(self.store.uri)])
        with quiet(), inline.borrowed_torch():
            from trainables.stages.inference import Predictor

            if isinstance(job.features, Features):
                self._check_usable(job.features)
                files = (self.store.result(job.key) or {})["files"]
                if WEIGHTS not in files or (job.standardize and MOMENTS not in files):
                    job = job.but(entry=job.key, texts=self._encoded(job.features))
            return TrainedProbe(Predictor.of(job, self.store), self.reading, self.again)

    def replicate(self, model_seed: int, seed: int) -> Probe:
        """The job of a replicate that is finished."""
        cell = self.cell
        [recorded] = (
            each for each in self.sweep.record.cells if each.coordinates == cell.coordinates
        )
        keys = {(run.model_seed, run.seed): run.key for run in recorded.replicates}
        if keys and (model_seed, seed) not in keys:
            models, seeds = max(keys)
            raise BadInput(
                f"The cell has no replicate with model_seed={model_seed!r} and seed={seed!r}. "
                f"These run from 0 to {models} and from 0 to {seeds}."
            )
        if cell.probe is None or (result := self.store.result(keys[model_seed, seed])) is None:
            reason = f" ({cell.reason})" if cell.reason else ""
            raise BadInput(
                f"The cell {named(cell)} has no trained probe yet{reason}. {self.again}."
            )
        if result.get("diverged"):
            raise BadInput(f"The replicate with seed={seed} diverged. Choose another `seed`.")
        method = method_named(cell.probe.method)
        if WEIGHTS not in result["files"] and hasattr(method.code, "build"):
            reason = "are large" if method.is_decoder_probe else "come from an earlier release"
            raise BadInput(
                f"The weights of the probe {named(cell)} were not kept, since they {reason}.\n"
                f"{self.again} with `probe: {{keep_weights: true}}` "
                "(--set probe.keep_weights=true). That trains only the replicates that lack "
                "weights, and repeats no search."
            )
        features = cell.features[model_seed] if cell.features else None
        return cell.probe.but(entry=keys[model_seed, seed], seed=seed, features=features)

    def _encoded(self, wanted: Features) -> Texts:
        """The task's texts, after encoding any chunk that the store lacks."""
        assert self.task.entries
        task, results = texts.index(self.store, self.task.entries), JobResults(self.store)
        if jobs := results.lacking(encodings(wanted, task)):
            self._check_usable(wanted)
            if failure := inline.finish(iter([jobs]), results):
                raise BadInput(f"The task could not be encoded: {failure}")
        return task

    def _check_usable(self, wanted: Features) -> None:
        """Raise if the model would run code without consent, or if it has changed."""
        model = self.model
        assert model is not None
        spec, untrained = ModelSpec.model_validate(model.spec), origin_of(wanted.model)
        runs_code = spec.trust_remote_code or getattr(untrained, "trust_remote_code", False)
        if runs_code and not self.trust_code:
            raise BadInput(
                f"The sweep sets `trust_remote_code` for `{spec.name}`, so loading that model may "
                f"run its own code.\n{CONSENT}"
            )
        probed = model.checkpoint
        if untrained.layout != layout_of(spec, probed):
            raise BadInput(f"The definition of the model's family has changed. {self.again}.")
        if probed and isinstance(wanted.model, Pretrained):
            pins, is_on_hub = Pins(self.out), all(files.on_hub for files in probed.parts.values())
            found = probed if is_on_hub else pretrained.resolve(spec, pins)
            if pretrained.fetch(spec, found, pins).identities != probed.identities:
                raise BadInput(f"{probed.path} is no longer what was probed. {self.again}.")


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
