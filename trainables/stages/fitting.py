"""A probe's job, with its examples in the form that its method reads."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainables.data.records import SPLITS, Dialog
from trainables.jobs import Features, Probe
from trainables.models.dialog_model import DialogModel
from trainables.models.text.perturbations import without_history
from trainables.probes import scale
from trainables.probes.calibration import HeldOut
from trainables.probes.inputs import Labelled, TokenStates, Vectors
from trainables.probes.methods import Method, method_named
from trainables.probes.problem import Fitted, Problem, Trial
from trainables.probes.target import target_of
from trainables.stages import loading
from trainables.store import checkpoints, examples
from trainables.store.entries import Result, Store
from trainables.store.features import Encoded
from trainables.training.batches import of_every_class
from trainables.training.device import accelerator
from trainables.training.learner import Learner
from trainables.training.stacking import AnyObjective


class Fitting:
    """Jobs that differ only in their trial, with their data as their method reads it."""

    def __init__(self, jobs: Sequence[Probe], store: Store) -> None:
        job = jobs[0]
        self.job, self.store = job, store
        self.jobs = {trial_of(each): each for each in jobs}
        self.method = method_named(job.method)
        labels = examples.labels(store, job.train)
        self.problem = Problem(
            target=target_of(job.target, labels, job.metric, job.balanced, job.positive),
            settings=job.settings | ({"code": job.code} if job.code else {}),
            batch_size=job.batch_size,
            on=accelerator(job.precision),
            load_model=self._load_model,
            learn=self._learn,
        )

    def fit(self, train: Labelled, validation: Labelled) -> Iterator[Fitted]:
        return self.method.code.fit(self.problem, list(self.jobs), train, validation)

    def scores(self, probe: Any, inputs: Any) -> Tensor:
        with torch.no_grad():
            return torch.as_tensor(self.method.code.scores(self.problem, probe, inputs))

    def held_out(self, probe: Any, data: Labelled) -> HeldOut:
        return HeldOut(self.scores(probe, data.inputs), data.targets)

    def validated(self, fitted: Fitted, data: Labelled) -> Result:
        """A probe's figures, with those on `data` if its method has given none."""
        figures = dict(fitted.figures)
        if not (figures.get("diverged") or "val_loss" in figures):
            logits = self.scores(fitted.probe, data.inputs).to(data.targets.device)
            figures |= self.problem.target.validated(logits[None], data.targets)[0]
        return figures

    @cached_property
    def train(self) -> Labelled:
        train = self._labelled("train")
        if self.job.sample:
            targets = train.targets.cpu().numpy()
            classes = targets if self.job.target == "classes" else np.zeros(len(targets))
            return train.only(of_every_class(classes, self.job.sample))
        return train

    @cached_property
    def validation(self) -> Labelled:
        return self._labelled("validation")

    @cached_property
    def test(self) -> Labelled:
        return self._labelled("test")

    @cached_property
    def moments(self) -> Tensor:
        return scale.moments(self._encoded("train").vectors())

    @cached_property
    def counts(self) -> Result:
        """What the report says of the features. A probe's result has it too, to outlast `clean`."""
        job = self.job
        if not job.encodings:
            return {}
        splits = SPLITS[: 1 if job.folds else 3 if job.tested else 2]
        return {
            "truncated": sum(self._encoded(split).truncated() for split in splits),
            "parameters": (self.store.result(job.encodings[0].key) or {}).get("parameters"),
        }

    def _inputs(self, split: str) -> Any:
        if self.job.features:
            moments = self.moments if self.job.standardize else None
            return features_in(self._encoded(split), self.method, moments, self.problem.on.device)
        return text_of(examples.dialogs(self.store, getattr(self.job, split)), self.job.control)

    def _encoded(self, split: str) -> Encoded:
        assert self.job.features
        return Encoded.of(self.store, self.job.features, self.job.texts, split)

    def _labelled(self, split: str) -> Labelled:
        labels = examples.labels(self.store, getattr(self.job, split))
        if self.job.control == "permuted-labels" and split != "test":
            labels = [labels[n] for n in np.random.default_rng(0).permutation(len(labels))]
        targets = self.problem.target.encode(labels).to(self.problem.on.device)
        return Labelled(self._inputs(split), targets)

    def _load_model(self, dropout: float, layers: int | None) -> DialogModel:
        assert isinstance(self.job.features, Features)
        return loading.load(self.job.features.model, self.store, dropout, layers)

    def _learn(
        self, trials: Sequence[Trial], modules: Sequence[nn.Module], objective: AnyObjective
    ) -> list[Learner]:
        jobs = [self.jobs[trial] for trial in trials]
        is_used = self.job.tested or self.job.online_code or self.job.fold is not None
        learners = [
            checkpoints.learner_for(job, module, keeps_best=is_used)
            for job, module in zip(jobs, modules, strict=True)
        ]
        checkpoints.train_resumably(jobs, learners, objective, self.store, self.problem.on)
        return learners


def trial_of(job: Probe) -> Trial:
    return Trial(job.learning_rate, job.dropout, job.seed)


def features_in(
    encoded: Encoded, method: Method, moments: Tensor | None, device: torch.device
) -> TokenStates | Vectors:
    if method.reads == "tokens":
        return encoded.tokens(device)
    vectors = encoded.vectors()
    if moments is not None:
        scale.standardize(vectors, moments)
    return Vectors(vectors, device)


def text_of(dialogs: Iterable[Dialog], control: str) -> list[Dialog]:
    return list(map(without_history, dialogs) if control == "no-history" else dialogs)
