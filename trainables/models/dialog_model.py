"""A network with its tokenizer, whichever family it is of, and how it is loaded and saved."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
)

from trainables.models import lstm  # noqa: F401 (registers it with transformers)
from trainables.models.families import Family, family_of, position_limit
from trainables.models.tokens import Layout, layout_of

LOADERS = {
    "encoder-decoder": AutoModelForSeq2SeqLM,
    "lstm": AutoModelForSeq2SeqLM,
    "decoder": AutoModelForCausalLM,
    "encoder": AutoModel,
}


@dataclass(frozen=True)
class DialogModel:
    network: Any  # a transformers model
    tokenizer: Any
    separator: str | None = None  # in place of the family's

    @cached_property
    def family(self) -> Family:
        return family_of(self.network.config.to_dict())

    @cached_property
    def layout(self) -> Layout:
        positions = position_limit(self.network.config.to_dict())
        return layout_of(self.tokenizer, self.family, positions, self.separator)

    @property
    def encoder(self) -> Any:
        """A decoder-only or encoder-only model is its own encoder."""
        if self.network.config.is_encoder_decoder:
            return self.network.get_encoder()
        return self.network.base_model

    @property
    def word_table(self) -> nn.Embedding:
        return self.network.get_input_embeddings()

    def embed(self, ids: Tensor) -> Tensor:
        """The word embeddings as the encoder takes them: scaled, and without positions."""
        # Some architectures scale in the embedding module, and others in the encoder.
        return self.word_table(ids) * getattr(self.encoder, "embed_scale", 1)

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)
        # One file for the template, since an entry of the store has no subfolders.
        self.tokenizer.save_pretrained(folder, save_jinja_files=False)


def load(
    folder: Path,
    *,
    dropout: float | None = None,
    separator: str | None = None,
    trust_remote_code: bool = False,
) -> DialogModel:
    config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    family = family_of(config.to_dict())
    if dropout is not None:  # before the layers are built, which is when they read it
        config.update(dict.fromkeys(family.dropouts, dropout))
    network = LOADERS[family.kind].from_pretrained(
        folder, config=config, dtype=torch.float32, trust_remote_code=trust_remote_code
    )
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    return DialogModel(network, tokenizer, separator)
