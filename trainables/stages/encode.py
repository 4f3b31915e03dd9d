"""The stage that runs a frozen encoder over a task, once for all representations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from itertools import islice, product
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

from trainables import alike, shares
from trainables.data.records import SPLITS, Dialog, Split, turns_of
from trainables.jobs import Encode
from trainables.models.budgets import TOKENS_AT_ONCE
from trainables.models.dialog_model import DialogModel
from trainables.models.representations import represent
from trainables.models.stacks import weights_in
from trainables.models.text.perturbations import (
    randomize_embeddings,
    shuffled_source,
    untrained,
    without_history,
)
from trainables.models.text.prefixes import hosts_of
from trainables.models.text.tokens import Source
from trainables.stages import loading
from trainables.store import examples, features
from trainables.store.entries import Result, Store
from trainables.training import pulse
from trainables.training.batches import within_budget
from trainables.training.device import accelerator


class _Encoder:
    """Encodes for jobs that share their model, task, perturbation and precision."""

    def __init__(self, job: Encode, store: Store) -> None:
        self.job, self.store, self.on = job, store, accelerator(job.precision)
        self.history, self.texts = has_history(job, store), alike.texts_of(job.task, store)

    @cached_property
    def model(self) -> DialogModel:
        return frozen_model(self.job, self.store, self.on)

    @cached_property
    def sizes(self) -> list[int]:
        keys = (getattr(self.job.task, split) for split in SPLITS)
        return [len(examples.seen(self.store, key)) for key in keys]

    def _as_a_part(self, split: Split) -> AbstractContextManager[None]:
        """Report the split's progress as a part of the whole task, weighted by its examples."""
        n = SPLITS.index(split)
        return pulse.part(sum(self.sizes[:n]), self.sizes[n], sum(self.sizes))

    def index_key(self, job: Encode, split: Split) -> str:
        return alike.index_key(job, split, self.texts, self.history)

    def compute(
        self,
        split: Split,
        jobs: Sequence[Encode],
        folders: Sequence[Path],
        share: shares.Share | None = None,
    ) -> Result:
        """Encode a split, or one share of it. Returns the counts of the whole split."""
        dialogs = examples.dialogs(self.store, getattr(self.job.task, split))
        sources = sources_of(self.model, dialogs, self.job.perturbation, split)
        cut = sum(source.truncated for source in sources)
        if share:
            batches = islice(_batches(self.model, sources), share.number, None, share.of)
            own = np.sort(np.concatenate([np.empty(0, int), *batches]))
            sources = [sources[n] for n in own]
            for folder in folders:
                shares.save_examples(folder, split, own)
        if sources:
            with torch.no_grad(), self.on.autocast(), self._as_a_part(split):
                write(self.model, sources, self.history, split, jobs, folders)
        return {"truncated": cut, "parameters": weights_in(self.model.network)}


def run(jobs: Sequence[Encode], store: Store, shared_among: int = 0) -> None:
    """Each split is copied from another entry, or joined from its shares, or else computed."""
    encoder = _Encoder(jobs[0], store)
    index: dict[str, Result] = {}
    with ExitStack() as stack:
        drafts = {job.key: stack.enter_context(store.writing(job.key)) for job in jobs}
        fresh: dict[str, list[Split]] = defaultdict(list)
        truncated = 0
        for split in SPLITS:
            counts: Result = {}
            left = []
            for job in jobs:
                folder = drafts[job.key].folder
                found = alike.copy(encoder.index_key(job, split), split, folder, store)
                if not found:
                    fresh[job.key].append(split)
                    found = shares.join(job, shared_among, split, folder, store)
                if not found:
                    left.append(job)
                counts = found or counts
            if left:
                counts = encoder.compute(split, left, [drafts[job.key].folder for job in left])
            counts = {name: counts[name] for name in ("truncated", "parameters")}
            for job in (job for job in jobs if split in fresh[job.key]):
                index[encoder.index_key(job, split)] = counts | {"entry": job.key}
            truncated += counts["truncated"]
        for job in jobs:
            draft = drafts[job.key]
            draft.result = counts | {"truncated": truncated}
            if job.standardized:
                features.standardize(draft.folder, fresh[job.key])
            elif job.pooled:
                draft.result["dominance"] = features.dominance(draft.folder)
    for key, found in index.items():
        store.put(key, found)
    for job, number in product(jobs, range(shared_among)):
        store.remove(shares.Share(number, shared_among).key(job))


def run_share(jobs: Sequence[Encode], store: Store, number: int, among: int) -> None:
    share, encoder = shares.Share(number, among), _Encoder(jobs[0], store)
    jobs = [job for job in jobs if store.result(share.key(job)) is None]
    with ExitStack() as stack:
        drafts = {job.key: stack.enter_context(store.writing(share.key(job))) for job in jobs}
        for split in SPLITS:
            if left := [j for j in jobs if not alike.find(encoder.index_key(j, split), store)]:
                counts = encoder.compute(split, left, [drafts[j.key].folder for j in left], share)
                for job in left:
                    drafts[job.key].result[split] = counts


def frozen_model(job: Encode, store: Store, on: Accelerator) -> DialogModel:
    model = loading.load(job.model, store)
    if job.perturbation == "random-embeddings":
        randomize_embeddings(model)
    if job.perturbation == "random-weights":
        model.network.to("meta")  # so that only one network's weights are held
        model = untrained(model)
    model.network.to(on.device).eval()
    return model


def has_history(job: Encode, store: Store) -> bool:
    if job.perturbation == "no-history":
        return False
    return any(len(turns_of(dialog)) > 1 for dialog in examples.dialogs(store, job.task.train))


def sources_of(
    model: DialogModel, dialogs: Iterable[Dialog], perturbation: str, split: Split
) -> list[Source]:
    read = model.read(map(without_history, dialogs) if perturbation == "no-history" else dialogs)
    if perturbation == "shuffled-words":
        random = np.random.default_rng(SPLITS.index(split))
        return [shuffled_source(layout, turns, random) for layout, turns in read]
    return [layout.source(turns) for layout, turns in read]


def _batches(model: DialogModel, sources: Sequence[Source]) -> Iterator[np.ndarray]:
    """The example numbers in each batch. An example that is a prefix of another shares its row."""
    hosts = hosts_of(model, sources)
    lengths = np.array([len(model.opening_of(source)) + len(source.ids) for source in sources])
    tokens = TOKENS_AT_ONCE[model.word_table.weight.device.type]
    order = np.argsort(hosts, kind="stable")
    rows, starts = np.unique(hosts[order], return_index=True)
    guests = np.split(order, starts[1:])
    for batch in within_budget(lengths[rows], tokens):
        yield np.concatenate([guests[n] for n in batch])


def write(
    model: DialogModel,
    sources: Sequence[Source],
    has_history: bool,
    split: str,
    jobs: Sequence[Encode],
    folders: Sequence[Path],
) -> None:
    """Compute one split's features, and write each job's into its folder."""
    lengths = np.array([len(source.ids) for source in sources])
    firsts = lengths.cumsum() - lengths
    spans = np.column_stack([firsts, [source.border for source in sources], lengths])
    names = {job.representation for job in jobs}
    files: dict[Path, torch.Tensor] = {}
    per_token = {job.representation for job in jobs if not job.pooled}
    batches = list(_batches(model, sources))
    for done, batch in enumerate(batches, 1):
        own = [sources[n] for n in batch]
        found = represent(model, own, names, has_history=has_history, per_token=per_token)
        for job, folder in zip(jobs, folders, strict=True):
            tokens, values = found[job.representation]
            rows, total, dtype = batch, len(sources), torch.float32
            if tokens is not None and not job.pooled:
                real = np.arange(tokens.shape[1]) < lengths[batch, None]
                values = tokens[torch.from_numpy(real)]
                rows = (firsts[batch, None] + np.arange(tokens.shape[1]))[real]
                total = lengths.sum()
                dtype = torch.bfloat16 if job.precision == "bf16" else torch.float32
            if folder not in files:
                files[folder] = features.create(folder, split, int(total), values.shape[1], dtype)
                if not job.pooled:
                    features.save_spans(folder, split, spans)
            files[folder][rows] = values.to("cpu", dtype)
        pulse.beat(done, len(batches), f"{split} split, batch {done:,} of {len(batches):,}")
