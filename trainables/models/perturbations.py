"""Li's perturbations of what the encoder reads."""

from itertools import islice

import numpy as np
import torch

from trainables.models.dialog_model import DialogModel


def shuffle_words(turns: list[list[int]], random: np.random.Generator) -> list[list[int]]:
    """Permute the tokens within the history and within the current turn.

    Each turn keeps its length, so the separators stay where they were.
    """
    history = iter(random.permutation([id for turn in turns[:-1] for id in turn]).tolist())
    current = random.permutation(turns[-1]).tolist()
    return [*(list(islice(history, len(turn))) for turn in turns[:-1]), current]


@torch.no_grad()
def randomize_embeddings(model: DialogModel) -> None:
    """Replace the word table, in place, with normal noise of the same spread."""
    table = model.word_table.weight
    noise = torch.randn(table.shape, generator=torch.Generator().manual_seed(0))
    table.copy_(noise.to(table.device) * table.std())
