"""Frozen models and trained probes on new dialogs, by the same steps as on a test split."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import load_file

from trainables import encode, features, probe
from trainables.jobs import WEIGHTS, Encode, Probe
from trainables.probes.inputs import Vectors
from trainables.store import Store
from trainables.training.device import accelerator, prepare

Dialogs = Sequence[Sequence[str]]


def vectors(job: Encode, dialogs: Dialogs, store: Store, *, has_history: bool) -> np.ndarray:
    """[dialogs, features], pooled as `job` would pool them, and not standardized."""
    with _encoded(job, dialogs, store, accelerator(job.precision), has_history) as folder:
        return features.vectors(folder, "test").numpy().copy()


def labels(job: Probe, dialogs: Dialogs, store: Store) -> list[str]:
    """`job` is a replicate whose weights are stored. Where its features are standardized, those
    that are not must be in the store too, for the training split's mean and spread.
    """
    on, classes = accelerator(job.precision), probe.classes_of(job, store)
    history = encode.has_history(job.features, store)
    with _encoded(job.features, dialogs, store, on, history) as folder:
        inputs = features.read(folder, "test", on.device)
        if job.features.standardized:
            assert isinstance(inputs, Vectors)
            raw = store.folder(job.features.but(standardized=False).key)
            mean, spread = features.moments(features.vectors(raw, "train"))
            inputs.features.sub_(mean).div_(spread)
        module = probe.build(job, inputs, classes, store)
        weights = load_file(store.folder(job.key) / WEIGHTS)
        trained = {name for name, weight in module.named_parameters() if weight.requires_grad}
        if not trained <= weights.keys() <= module.state_dict().keys():
            raise ValueError("the stored weights are not those of this probe's architecture")
        module.load_state_dict(weights, strict=False)
        prepare(module, on)
        return probe.labels_from(module, inputs, classes, job.batch_size, on)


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
