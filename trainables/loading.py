"""From a job's description of a model to the model itself."""

from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from trainables import examples, uploads
from trainables.data.glove import read_vectors
from trainables.jobs import Finetune, Glove, Model, Pretrained, Scratch, Snapshot, Vocabulary
from trainables.models import dialog_model, scratch
from trainables.models.dialog_model import DialogModel
from trainables.models.identity import verified
from trainables.models.word_vectors import from_vectors
from trainables.store import Store


def load(model: Model, store: Store, dropout: float | None = None) -> DialogModel:
    """A model of its own for each caller, who may change it. Random weights use torch's seed."""
    if isinstance(model, Scratch):
        return scratch.build(model.shape, _tokenizer(model.vocabulary, store), dropout or 0.0)
    if isinstance(model, Glove):
        tokenizer = _tokenizer(model.vocabulary, store)
        archive = Path(model.path)
        archive = (uploads.received(store, model.identity) or archive.parent) / archive.name
        with verified(archive, model.identity):
            vectors = read_vectors(archive, model.name, tokenizer.get_vocab().keys())
        return from_vectors(vectors, tokenizer)
    if not isinstance(model, Pretrained):
        return _from_folder(model, store.folder(model.key), dropout)
    if uploaded := uploads.received(store, model.identity):  # which has verified it
        return _from_folder(model, uploaded, dropout)
    with verified(folder := _checkpoint(model), model.identity):
        return _from_folder(model, folder, dropout)


def _from_folder(model: Model, folder: Path, dropout: float | None) -> DialogModel:
    origin = model
    while isinstance(origin, Finetune | Snapshot):
        origin = origin.base if isinstance(origin, Finetune) else origin.of
    if not isinstance(origin, Pretrained):
        return dialog_model.load(folder, dropout=dropout)
    return dialog_model.load(
        folder,
        dropout=dropout,
        separator=origin.separator,
        trust_remote_code=origin.trust_remote_code,
    )


def _checkpoint(model: Pretrained) -> Path:
    """A cached file of a named revision costs no request, so a resume needs no network."""
    files = [hf_hub_download(model.path, name, revision=model.identity) for name in model.hub_files]
    return Path(files[0]).parent if files else Path(model.path)


def _tokenizer(vocabulary: Vocabulary, store: Store) -> Any:
    dialogs = (d for key in vocabulary.corpora for d in examples.column(store, key, "turns"))
    return scratch.learn_vocabulary((turn for d in dialogs for turn in d), vocabulary.size)
