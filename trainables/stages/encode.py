"""The stage that runs a frozen encoder over chunks of dialogs, once for all representations."""

import json
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

from trainables.data.records import Dialog
from trainables.jobs import Encode, Features, Question
from trainables.models import replies
from trainables.models.budgets import TOKENS_AT_ONCE
from trainables.models.dialog_model import DialogModel
from trainables.models.format_1 import EarlierModel
from trainables.models.representations import represent
from trainables.models.stacks import weights_in
from trainables.models.text.perturbations import (
    randomize_embeddings,
    shuffled_source,
    untrained,
    without_history,
)
from trainables.models.text.prefixes import longest_continuations
from trainables.models.text.questions import asked
from trainables.models.text.tokens import Source
from trainables.stages import loading
from trainables.store import features, texts
from trainables.store.entries import Store
from trainables.training import progress
from trainables.training.batches import within_budget
from trainables.training.device import accelerator


def run(jobs: Sequence[Encode], store: Store) -> None:
    """The jobs differ in their chunk and their representation. Each chunk is stored as it ends."""
    on = accelerator(jobs[0].features.precision)
    model = frozen_model(jobs[0].features, store, on)
    chunks = texts.dialogs_of(store, jobs[0].texts, dict.fromkeys(job.chunk for job in jobs))
    for number, (chunk, dialogs) in enumerate(chunks.items()):
        own, started = [job for job in jobs if job.chunk == chunk], time.monotonic()
        with ExitStack() as stack, on.autocast(), progress.part(number, 1, len(chunks)):
            drafts = [stack.enter_context(store.writing(job.key)) for job in own]
            folders = {d.folder: job.features for d, job in zip(drafts, own, strict=True)}
            write(model, dialogs, folders)
            for draft in drafts:
                seconds = (time.monotonic() - started) / len(own)
                draft.result = {"parameters": weights_in(model.network), "seconds": seconds}


def frozen_model(wanted: Features, store: Store, on: Accelerator) -> DialogModel:
    model = loading.load(wanted.model, store)
    if wanted.format_1:
        model = EarlierModel.of(model)
    if wanted.perturbation == "random-embeddings":
        randomize_embeddings(model)
    if wanted.perturbation == "random-weights":
        model.network.to("meta")  # so that only one network's weights are held
        model = untrained(model)
    model.network.to(on.device).eval()
    return model


def sources_of(model: DialogModel, dialogs: Sequence[Dialog], perturbation: str) -> list[Source]:
    read = model.read(map(without_history, dialogs) if perturbation == "no-history" else dialogs)
    if perturbation != "shuffled-words":
        return [layout.source(turns) for layout, turns in read]
    # Each dialog seeds its own shuffle, so its features do not depend on the other dialogs.
    seeds = (zlib.crc32(json.dumps(dialog).encode()) for dialog in dialogs)
    randoms = map(np.random.default_rng, seeds)
    return [shuffled_source(*own, random) for own, random in zip(read, randoms, strict=True)]


@torch.no_grad()
def write(model: DialogModel, dialogs: Sequence[Dialog], folders: Mapping[Path, Features]) -> None:
    """Write into each folder its features, which differ from the others' only in what is read."""
    shared = next(iter(folders.values()))
    if shared.question:
        _write_answers(model, dialogs, shared.question, *folders)
        return
    sources = sources_of(model, dialogs, shared.perturbation)
    firsts, lengths = _write_spans(sources, folders)
    names = {wanted.representation for wanted in folders.values()}
    per_token = {wanted.representation for wanted in folders.values() if wanted.per_token}
    files: dict[Path, torch.Tensor] = {}
    batches = list(_batches(model, sources))
    for done, batch in enumerate(batches, 1):
        own = [sources[n] for n in batch]
        found = represent(model, own, names, has_history=shared.history, per_token=per_token)
        for folder, wanted in folders.items():
            tokens, values = found[wanted.representation]
            rows, total, dtype = batch, len(sources), torch.float32
            if tokens is not None and wanted.per_token:
                real = np.arange(tokens.shape[1]) < lengths[batch, None]
                values = tokens[torch.from_numpy(real)]
                rows = (firsts[batch, None] + np.arange(tokens.shape[1]))[real]
                total = int(lengths.sum())
                dtype = torch.bfloat16 if wanted.precision == "bf16" else torch.float32
            if folder not in files:
                files[folder] = features.create(folder, total, values.shape[1], dtype)
            files[folder][rows] = values.to("cpu", dtype)
        progress.report(done, len(batches), f"batch {done:,} of {len(batches):,}")


def _write_answers(
    model: DialogModel, dialogs: Sequence[Dialog], question: Question, folder: Path
) -> None:
    """Each answer's log-likelihood, after the question about each dialog."""
    answers = replies.ids_of(model, question.answers)
    questions = [asked(dialog, question.text) for dialog in dialogs]
    prompts = replies.prompts_of(model, questions, room=max(map(len, answers)))
    _write_spans(prompts, [folder])
    file = features.create(folder, len(prompts), len(answers), torch.float32)
    scorer = replies.Scorer(model, answers)
    for done, batch in enumerate(batches := scorer.batches(prompts), 1):
        file[batch] = scorer(prompts, batch)
        progress.report(done, len(batches), f"batch {done:,} of {len(batches):,}")


def _write_spans(
    sources: Sequence[Source], folders: Iterable[Path]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row of each source's first token, and its length."""
    borders, lengths, cut = np.array([(s.border, len(s.ids), s.truncated) for s in sources]).T
    firsts = lengths.cumsum() - lengths
    for folder in folders:
        np.save(folder / features.SPANS, np.column_stack([firsts, borders, lengths, cut]))
    return firsts, lengths


def _batches(model: DialogModel, sources: Sequence[Source]) -> Iterator[np.ndarray]:
    """The numbers of each batch's sources. One that is the start of another shares its row."""
    longest = longest_continuations(model, sources)
    lengths = np.array([len(source.opening) + len(source.ids) for source in sources])
    order = np.argsort(longest, kind="stable")
    rows, starts = np.unique(longest[order], return_index=True)
    sharers = np.split(order, starts[1:])
    for batch in within_budget(lengths[rows], TOKENS_AT_ONCE[model.word_table.weight.device.type]):
        yield np.concatenate([sharers[n] for n in batch])
