"""Frozen models and trained probes on new dialogs, by the same steps as on a test split."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import load_file

from trainables.data.records import Dialog
from trainables.jobs import MOMENTS, WEIGHTS, Features, Probe
from trainables.stages import encode
from trainables.stages.fitting import Fitting, trial_of
from trainables.store.entries import Store
from trainables.store.features import Encoded
from trainables.training.device import accelerator, prepare


class OtherArchitecture(Exception):
    """The stored weights do not fit the probe that the method builds today."""


def vectors(wanted: Features, dialogs: Sequence[Dialog], store: Store) -> np.ndarray:
    """[dialogs, features], not standardized."""
    with _encoded(wanted, dialogs, store, accelerator(wanted.precision)) as encoded:
        return encoded.vectors().numpy()


def labels(job: Probe, dialogs: Sequence[Dialog], store: Store) -> list[str]:
    """The labels that a replicate gives new dialogs. One without weights is fitted again."""
    fitting, folder = Fitting([job], store), store.folder(job.key)
    if (folder / MOMENTS).exists():
        fitting.moments = torch.from_numpy(np.load(folder / MOMENTS))
    with ExitStack() as stack:
        if isinstance(job.features, Features):
            encoded = _encoded(job.features, dialogs, store, fitting.problem.on)
            inputs = fitting.features_in(stack.enter_context(encoded))
        else:
            inputs = fitting.text_of(dialogs)
        if (folder / WEIGHTS).exists():
            probe = _restored(fitting, folder / WEIGHTS, inputs)
        else:
            probe = next(fitting.fit(fitting.train, fitting.validation)).probe
        return fitting.problem.target.predicted(fitting.scores(probe, inputs))


def _restored(fitting: Fitting, file: Path, inputs: Any) -> torch.nn.Module:
    module = fitting.method.code.build(fitting.problem, trial_of(fitting.job), inputs)
    weights, state = load_file(file), module.state_dict()
    trained = {name for name, weight in module.named_parameters() if weight.requires_grad}
    if not trained <= weights.keys() <= state.keys() or any(
        weight.shape != state[name].shape for name, weight in weights.items()
    ):
        raise OtherArchitecture
    module.load_state_dict(weights, strict=False)  # frozen weights may be the model's
    prepare(module, fitting.problem.on)
    return module


@contextmanager
def _encoded(
    wanted: Features, dialogs: Sequence[Dialog], store: Store, on: Accelerator
) -> Iterator[Encoded]:
    with tempfile.TemporaryDirectory() as folder:
        with on.autocast():
            encode.write(encode.frozen_model(wanted, store, on), dialogs, {Path(folder): wanted})
        yield Encoded.whole(Path(folder))
