"""The stage that runs a frozen encoder over chunks of dialogs, once for all representations."""

import json
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

from trainables import footprint
from trainables.data.records import Dialog
from trainables.jobs import OF_WEIGHTS, Encode, Features, Question
from trainables.models import placing, replies
from trainables.models.dialog_model import DialogModel, freeze
from trainables.models.format_1 import EarlierModel
from trainables.models.representations import Represented, represent
from trainables.models.stacks import weights_in
from trainables.models.text import perturbations
from trainables.models.text.prefixes import Batch, longest_continuations
from trainables.models.text.questions import asked
from trainables.models.text.tokens import Source
from trainables.probes.inputs import as_array
from trainables.stages import loading
from trainables.store import features, texts
from trainables.store.entries import Store
from trainables.training import progress
from trainables.training.batches import ahead, in_halves, within_budget
from trainables.training.device import accelerator

Folders = Mapping[Path, Features]  # they differ only in what is read of the same pass


def run(jobs: Sequence[Encode], store: Store) -> None:
    """The jobs differ in their chunk and their representation. Each chunk is stored as it ends."""
    wanted, chunks = jobs[0].features, dict[str, list[Encode]]()
    for job in jobs:
        chunks.setdefault(job.chunk, []).append(job)
    model = frozen_model(wanted, store, accelerator(wanted.precision))
    dialogs = texts.dialogs_of(store, jobs[0].texts, list(chunks))
    sources: Iterator[list[Source]] = (sources_of(model, own, wanted) for own in dialogs)
    if not wanted.question:  # scoring answers needs the tokenizer, which serves one thread only
        sources = ahead(sources)
    for number, (own, read) in enumerate(zip(chunks.values(), sources, strict=True)):
        started = time.monotonic()
        with ExitStack() as stack, progress.part(number, 1, len(chunks)):
            drafts = [stack.enter_context(store.writing(job.key)) for job in own]
            write(model, read, {d.folder: job.features for d, job in zip(drafts, own, strict=True)})
            result = {"parameters": weights_in(model.network)}
            for draft in drafts:
                draft.result = result | {"seconds": (time.monotonic() - started) / len(own)}


def frozen_model(wanted: Features, store: Store, on: Accelerator) -> DialogModel:
    model = loading.frozen(wanted.model, store, on.device)
    if wanted.format_1:
        model = EarlierModel.of(model)
    if wanted.perturbation in OF_WEIGHTS and placing.is_spread(model.network):
        raise ValueError(f"`{wanted.perturbation}` needs a model that fits on one device")
    if wanted.perturbation == "random-embeddings":
        perturbations.randomize_embeddings(model)
    if wanted.perturbation == "random-weights":
        model.network.to("meta")  # so that only one network's weights are held
        model = perturbations.untrained(model)
        freeze(model.network.to(on.device))
    return model


def sources_of(model: DialogModel, dialogs: Sequence[Dialog], wanted: Features) -> list[Source]:
    """What the model reads of each dialog. This needs only its tokenizer."""
    if question := wanted.question:
        room = max(map(len, replies.ids_of(model, question.answers)))
        return replies.prompts_of(model, [asked(d, question.text) for d in dialogs], room)
    if wanted.perturbation == "no-history":
        return model.sources(list(map(perturbations.without_history, dialogs)))
    if wanted.perturbation != "shuffled-words":
        return model.sources(dialogs)
    # Each dialog seeds its own shuffle, so its features do not depend on the other dialogs.
    randoms = (np.random.default_rng(zlib.crc32(json.dumps(d).encode())) for d in dialogs)
    return list(map(perturbations.shuffled, model.sources(dialogs), randoms))


@torch.no_grad()
def write(model: DialogModel, sources: Sequence[Source], folders: Folders) -> None:
    shared = next(iter(folders.values()))
    if shared.question:
        _write_answers(model, sources, shared.question, shared.precision, *folders)
        return
    longest = longest_continuations(model, sources)
    files, lengths = _Files(sources, longest, folders), np.array([s.length for s in sources])
    order = np.argsort(longest, kind="stable")
    rows, starts = np.unique(longest[order], return_index=True)
    sharers = np.split(order, starts[1:])
    names = {wanted.representation for wanted in folders.values()}
    per_token = {wanted.representation for wanted in folders.values() if wanted.per_token}
    tokens = footprint.tokens_at_once(model, shared.precision, lengths[rows])
    batches = list(within_budget(lengths[rows], tokens))

    def prepared(some: np.ndarray) -> tuple[np.ndarray, Batch]:
        own = np.sort(np.concatenate([sharers[n] for n in some]))
        return own, Batch.of([sources[n] for n in own], own.searchsorted(longest[own]))

    def encoded(whole: tuple[np.ndarray, Batch], some: np.ndarray) -> partial[None]:
        own, batch = whole if len(some) == len(whole[1].rows) else prepared(some)
        found = represent(model, batch, names, has_history=shared.history, per_token=per_token)
        return partial(files.put, own, own[batch.rows], found)

    # One thread prepares the next batch and another writes the last, while the device works.
    with ThreadPoolExecutor(1) as writer, model.autocast(shared.precision):
        written = writer.submit(lambda: None)
        for done, ready in enumerate(ahead(map(prepared, batches)), 1):
            for put in in_halves(partial(encoded, ready), batches[done - 1]):
                written.result()
                written = writer.submit(put)
            progress.report(done, len(batches), f"batch {done:,} of {len(batches):,}")
        written.result()


class _Files:
    """A chunk's files. Examples that share a row of the model share its tokens' states too."""

    def __init__(self, sources: Sequence[Source], longest: np.ndarray, folders: Folders) -> None:
        self.folders, self.values = folders, dict[Path, np.ndarray]()
        self.sizes = np.array([len(s.ids) for s in sources]) * (longest == np.arange(len(sources)))
        self.firsts = (self.sizes.cumsum() - self.sizes)[longest]
        _write_spans(sources, self.firsts, folders)

    def put(self, own: np.ndarray, rows: np.ndarray, found: Mapping[str, Represented]) -> None:
        for folder, wanted in self.folders.items():
            tokens, pooled = found[wanted.representation]
            places, values, total = own, as_array(pooled), len(self.sizes)
            if tokens is not None and wanted.per_token:
                real = np.arange(tokens.shape[1]) < self.sizes[rows, None]
                dtype = torch.bfloat16 if wanted.precision == "bf16" else torch.float32
                places = (self.firsts[rows, None] + np.arange(tokens.shape[1]))[real]
                values, total = as_array(tokens.to(dtype))[real], int(self.sizes.sum())
            if folder not in self.values:
                self.values[folder] = features.create(folder, total, values.shape[1], values.dtype)
            self.values[folder][places] = values


def _write_answers(
    model: DialogModel, prompts: Sequence[Source], question: Question, precision: str, folder: Path
) -> None:
    """Each answer's log-likelihood, after the question about each dialog."""
    _write_spans(prompts, np.arange(len(prompts)), [folder])
    file = features.create(folder, len(prompts), len(question.answers), np.dtype(np.float32))
    scorer = replies.Scorer(model, replies.ids_of(model, question.answers))
    with model.autocast(precision):
        for done, batch in enumerate(batches := scorer.batches(prompts), 1):
            file[batch] = scorer(prompts, batch).numpy()
            progress.report(done, len(batches), f"batch {done:,} of {len(batches):,}")


def _write_spans(sources: Sequence[Source], firsts: np.ndarray, folders: Iterable[Path]) -> None:
    spans = np.column_stack([firsts, [(s.border, len(s.ids), s.truncated) for s in sources]])
    for folder in folders:
        np.save(folder / features.SPANS, spans)
