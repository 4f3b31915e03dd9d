"""The GloVe baseline: a model that is nothing but its word embeddings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedConfig

from trainables.models.dialog_model import DialogModel
from trainables.models.shapes import WORD_POSITIONS


class WordVectorsConfig(PreTrainedConfig):
    model_type = "word-vectors"

    max_position_embeddings: int = WORD_POSITIONS


class WordVectors(nn.Module):
    def __init__(self, table: torch.Tensor) -> None:
        super().__init__()
        self.config = WordVectorsConfig()
        self.words = nn.Embedding.from_pretrained(table)

    @property
    def base_model(self) -> nn.Module:
        return self

    def get_input_embeddings(self) -> nn.Module:
        return self.words


def from_vectors(vectors: Mapping[str, np.ndarray], tokenizer: Any) -> DialogModel:
    """A model made of word vectors. Words without a vector and the unknown token get zeros."""
    if not vectors:
        raise ValueError("no word of the vocabulary has a vector")
    table = torch.zeros(len(tokenizer), len(next(iter(vectors.values()))))
    for word, vector in vectors.items():
        table[tokenizer.convert_tokens_to_ids(word)] = torch.tensor(vector)
    return DialogModel(WordVectors(table), tokenizer)
