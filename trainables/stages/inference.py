"""Frozen models and trained probes on new dialogs, by the same steps as on a test split."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import load_file
from torch import Tensor

from trainables.data.records import Dialog
from trainables.jobs import MOMENTS, WEIGHTS, Encode, Probe
from trainables.probes.inputs import Vectors
from trainables.stages import encode, probe
from trainables.store import features
from trainables.store.entries import Store
from trainables.training.device import accelerator, prepare

Dialogs = Sequence[Dialog]


def vectors(job: Encode, dialogs: Dialogs, store: Store, *, has_history: bool) -> np.ndarray:
    """[dialogs, features], pooled as `job` would pool them, and not standardized."""
    with _encoded(job, dialogs, store, accelerator(job.precision), has_history) as folder:
        return features.vectors(folder, "test").numpy().copy()


def labels(job: Probe, dialogs: Dialogs, store: Store) -> list[str]:
    """Predict the labels of new dialogs.

    `job` is a replicate whose weights are stored.
    """
    on, classes = accelerator(job.precision), probe.classes_of(job, store)
    history = encode.has_history(job.features, store)
    with _encoded(job.features, dialogs, store, on, history) as folder:
        inputs = features.read(folder, "test", on.device)
        if job.features.standardized:
            assert isinstance(inputs, Vectors)
            mean, spread = _moments(job, store)
            inputs = Vectors((inputs.features - mean) / spread, on.device)
        module = probe.build(job, inputs, classes, store)
        weights = load_file(store.folder(job.key) / WEIGHTS)
        trained = {name for name, weight in module.named_parameters() if weight.requires_grad}
        if not trained <= weights.keys() <= module.state_dict().keys():
            raise ValueError("the stored weights are not those of this probe's architecture")
        module.load_state_dict(weights, strict=False)
        prepare(module, on)
        return probe.labels_from(module, inputs, classes, job.batch_size, on)


def _moments(job: Probe, store: Store) -> tuple[Tensor, ...]:
    if has_moments(job, store):
        return tuple(torch.from_numpy(np.load(store.folder(job.key) / MOMENTS)))
    raw = store.folder(job.features.but(standardized=False).key)
    return features.moments(features.vectors(raw, "train"))


def has_moments(job: Probe, store: Store) -> bool:
    """Whether a replicate's entry records how its features were standardized.

    The first release did not record that, so its probes need the raw features in the store.
    """
    return MOMENTS in (store.result(job.key) or {}).get("files", ())


@contextmanager
def _encoded(
    job: Encode, dialogs: Dialogs, store: Store, on: Accelerator, has_history: bool
) -> Iterator[Path]:
    """A folder that holds the dialogs as its test split."""
    model = encode.frozen_model(job, store, on)
    sources = encode.sources_of(model, dialogs, job.perturbation, "test")
    with tempfile.TemporaryDirectory() as folder:
        with torch.no_grad(), on.autocast():
            encode.write(model, sources, has_history, "test", [job], [Path(folder)])
        del model  # a decoder probe loads its own
        yield Path(folder)
