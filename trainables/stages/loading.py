"""From a job's description of a model to the model itself."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from trainables.data.builtin.glove import read_vectors
from trainables.data.records import turns_of
from trainables.jobs import (
    Companion,
    Finetune,
    Glove,
    Model,
    Pretrained,
    Scratch,
    Snapshot,
    Vocabulary,
)
from trainables.models import dialog_model, placing, scratch
from trainables.models.checkpoint import adapters
from trainables.models.checkpoint.files import Part
from trainables.models.checkpoint.identity import folder_of, verified
from trainables.models.dialog_model import DialogModel
from trainables.models.word_vectors import from_vectors
from trainables.store import examples, uploads
from trainables.store.entries import Store


def load(
    model: Model, store: Store, dropout: float | None = None, layers: int | None = None
) -> DialogModel:
    """Load a fresh copy of a model, which the caller may change. Random weights use torch's seed.

    A model that is given a `dropout` is to be trained, and so is in fp32 whatever its `dtype`.
    `layers` may leave out the later blocks of the stack that a decoder probe copies.
    """
    if isinstance(model, Scratch):
        return scratch.build(model.shape, _tokenizer(model.vocabulary, store), dropout or 0.0)
    if isinstance(model, Glove):
        tokenizer = _tokenizer(model.vocabulary, store)
        archive = Path(model.path)
        archive = (uploads.received(store, model.identity) or archive.parent) / archive.name
        with verified(archive, model.identity):
            vectors = read_vectors(archive, model.name, tokenizer.get_vocab().keys())
        return from_vectors(vectors, tokenizer)
    trained = {} if dropout is None else {"dropout": dropout, "dtype": "fp32"}
    return _from_files(model, store, layers=layers, **trained)


def frozen(model: Model, store: Store, device: torch.device) -> DialogModel:
    """A model that is only read. One that does not fit the device is spread."""
    has_files = not isinstance(model, Scratch | Glove)
    found = _from_files(model, store, device=device) if has_files else load(model, store)
    if not placing.is_spread(found.network):
        found.network.to(device)
    dialog_model.freeze(found.network)
    return found


def for_training(job: Finetune, store: Store) -> DialogModel:
    """The model that a dialog training starts from."""
    if not job.lora:
        return load(job.base, store, job.dropout)
    model, base = _from_files(job.base, store, to_adapt=True), job.base
    name = base.path if isinstance(base, Pretrained) and not base.adapter else None
    return replace(model, adapter=adapters.add(model.network, job.lora, job.dropout, name))


def _from_files(model: Model, store: Store, **options: Any) -> DialogModel:
    """The latest whole network in the model's history, with the adapters that came after it."""
    whole: Path | None = None
    adapted_by: list[Path] = []
    while isinstance(model, Finetune | Snapshot):
        training = model.of if isinstance(model, Snapshot) else model
        if not whole and training.lora:
            adapted_by.insert(0, store.folder(model.key))
        elif not whole:
            whole = store.folder(model.key)
        model = training.base
    with ExitStack() as watched:
        if isinstance(model, Pretrained):
            own = {"separator", "plain", "positions", "trust_remote_code", "dtype"}
            options = model.model_dump(include=own) | options
            if not whole:
                whole = _folder(model, "model", store, watched)
                if model.adapter:
                    adapted_by.insert(0, _folder(model.adapter, "adapter", store, watched))
                if model.tokenizer:
                    options["tokenizer"] = _folder(model.tokenizer, "tokenizer", store, watched)
        assert whole is not None
        return dialog_model.load(whole, adapted_by=adapted_by, **options)


def _folder(source: Pretrained | Companion, part: Part, store: Store, watched: ExitStack) -> Path:
    """The folder with the source's files, which may not change while it is `watched`."""
    if uploaded := uploads.received(store, source.identity, part, on_hub=source.on_hub):
        return uploaded  # `received` has verified it
    folder = folder_of(source.path, source.identity, on_hub=source.on_hub)
    watched.enter_context(verified(folder, source.identity, part))
    return folder


def _tokenizer(vocabulary: Vocabulary, store: Store) -> Any:
    dialogs = (d for key in vocabulary.corpora for d in examples.dialogs(store, key))
    turns = (turn for dialog in dialogs for turn in turns_of(dialog))
    return scratch.learn_vocabulary(turns, vocabulary.size, vocabulary.words)
