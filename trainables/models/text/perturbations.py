"""Perturbations of what the encoder reads, and the control of an untrained encoder."""

from dataclasses import replace

import numpy as np
import torch

from trainables.data.records import Dialog
from trainables.models.dialog_model import DialogModel
from trainables.models.text.tokens import Source


def shuffled(source: Source, random: np.random.Generator) -> Source:
    """Permute the words within the history and within the current turn, but not the separators.

    Truncation comes first, so the model reads the very words that it reads unshuffled.
    """
    ids, is_word = source.ids.copy(), source.is_word
    for side in (slice(source.border), slice(source.border, None)):
        ids[side][is_word[side]] = random.permutation(ids[side][is_word[side]])
    return replace(source, ids=ids)


def without_history(dialog: Dialog) -> Dialog:
    """The current turn alone. It keeps its speaker, and the system messages stay."""
    return (*(message for message in dialog if message.role == "system"), dialog[-1])


@torch.no_grad()
def randomize_embeddings(model: DialogModel) -> None:
    """Replace the word table, in place, with normal noise of the same spread."""
    table = model.word_table.weight
    noise = torch.randn(table.shape, generator=torch.Generator().manual_seed(0))
    table.copy_(noise.to(table.device) * table.std())


def untrained(model: DialogModel) -> DialogModel:
    """The same architecture and tokenizer, with weights as transformers first draws them."""
    torch.manual_seed(0)
    usual = torch.get_default_dtype()
    torch.set_default_dtype(model.word_table.weight.dtype)
    try:
        return replace(model, network=type(model.network)(model.network.config))
    finally:
        torch.set_default_dtype(usual)
