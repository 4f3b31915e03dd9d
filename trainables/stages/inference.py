"""Frozen models and trained probes on new dialogs, by the same steps as on a test split."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from trainables.data.records import Dialog
from trainables.jobs import MOMENTS, WEIGHTS, Features, Precision, Probe
from trainables.models.dialog_model import DialogModel
from trainables.probes.calibration import Calibration, calibrated
from trainables.probes.methods import Method
from trainables.probes.problem import Problem, Trial
from trainables.probes.scoring import Columns
from trainables.stages import encode
from trainables.stages.fitting import Fitting, features_in, text_of, trial_of
from trainables.store import examples
from trainables.store.entries import Store
from trainables.store.features import Encoded
from trainables.training.device import accelerator, prepare


class OtherArchitecture(Exception):
    """The stored weights do not fit the probe that the method builds today."""


def vectors(wanted: Features, dialogs: Sequence[Dialog], store: Store) -> np.ndarray:
    """[dialogs, features], not standardized."""
    on = accelerator(wanted.precision)
    with _encoded(encode.frozen_model(wanted, store, on), wanted, dialogs) as encoded:
        return encoded.vectors().numpy()


@dataclass
class Predictor:
    """A trained probe. It loads its model when it first reads dialogs, and then keeps it."""

    method: Method
    problem: Problem
    features: Features | None  # a baseline has none
    store: Store
    precision: Precision
    moments: Tensor | None
    calibration: Calibration
    trial: Trial  # its seed draws the weights that stay frozen
    weights: Mapping[str, Tensor]
    refit: Callable[[], Any] | None = None  # gives the probe of a method that stores no weights
    control: str = "none"
    _probe: Any = None

    @classmethod
    def of(cls, job: Probe, store: Store) -> "Predictor":
        """The probe of a finished replicate."""
        result, folder = store.result(job.key) or {}, store.folder(job.key)
        chosen = {name: result[name] for name in ("penalty", "lean") if name in result}
        fitting = Fitting([job.but(entry=job.key, settings=job.settings | chosen)], store)
        target, has_weights = fitting.problem.target, (folder / WEIGHTS).exists()
        if (folder / MOMENTS).exists():
            fitting.moments = torch.from_numpy(np.load(folder / MOMENTS))
        if "calibration" in result:
            calibration = Calibration(**result["calibration"]).to_ship()
        else:  # as in store format 1
            train = target.encode(examples.labels(store, job.train))
            calibration = calibrated(target, train, {}, None)
        return cls(
            fitting.method,
            fitting.problem,
            job.features if isinstance(job.features, Features) else None,
            store,
            job.precision,
            moments=fitting.moments if job.standardize else None,
            calibration=calibration,
            trial=trial_of(job),
            weights=load_file(folder / WEIGHTS) if has_weights else {},
            refit=None if has_weights else partial(_fitted_again, fitting),
            control=job.control,
        )

    def answers(self, dialogs: Sequence[Dialog]) -> Columns:
        # accelerate's settings are the process's, and others may have changed them meanwhile.
        self.problem = replace(self.problem, on=accelerator(self.precision))
        if self.features is None:
            return self._answers(text_of(dialogs, self.control))
        with _encoded(self.model, self.features, dialogs) as encoded:
            return self.answers_to(encoded)

    def answers_to(self, encoded: Encoded) -> Columns:
        device = self.problem.on.device
        return self._answers(features_in(encoded, self.method, self.moments, device))

    @cached_property
    def model(self) -> DialogModel:
        assert self.features
        return encode.frozen_model(self.features, self.store, self.problem.on)

    def _answers(self, inputs: Any) -> Columns:
        if self._probe is None:
            self._probe = self.refit() if self.refit else self._restored(inputs)
        with torch.no_grad():
            logits = torch.as_tensor(self.method.code.scores(self.problem, self._probe, inputs))
        return self.calibration.answers(self.problem.target, logits)

    def _restored(self, inputs: Any) -> torch.nn.Module:
        module = self.method.code.build(self.problem, self.trial, inputs)
        weights, state = self.weights, module.state_dict()
        trained = {name for name, weight in module.named_parameters() if weight.requires_grad}
        if not trained <= weights.keys() <= state.keys() or any(
            weight.shape != state[name].shape for name, weight in weights.items()
        ):
            raise OtherArchitecture
        module.load_state_dict(weights, strict=False)  # frozen weights may be the model's
        prepare(module, self.problem.on)
        return module


def _fitted_again(fitting: Fitting) -> Any:
    return next(fitting.fit(fitting.train, fitting.validation)).probe


@contextmanager
def _encoded(model: DialogModel, wanted: Features, dialogs: Sequence[Dialog]) -> Iterator[Encoded]:
    with tempfile.TemporaryDirectory() as folder:
        encode.write(model, encode.sources_of(model, dialogs, wanted), {Path(folder): wanted})
        yield Encoded.whole(Path(folder))
