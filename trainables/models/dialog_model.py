"""A network with its tokenizer, whichever family it is of, and how it is loaded and saved."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
)

from trainables.models import lstm, weights  # noqa: F401 (registers the LSTM with transformers)
from trainables.models.checkpoint_files import CheckpointError
from trainables.models.families import Family, family_of, position_limit, t5_encoder
from trainables.models.tokens import Layout, layout_of

LOADERS = {
    "encoder-decoder": AutoModelForSeq2SeqLM,
    "lstm": AutoModelForSeq2SeqLM,
    "decoder": AutoModelForCausalLM,
    "encoder": AutoModel,
}
# Weights of the wrong shape go into the report too, so that all faults are named together.
REPORTING = {"dtype": torch.float32, "output_loading_info": True, "ignore_mismatched_sizes": True}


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
    """No weight that the model uses is left random, and none depends on the files any longer."""
    config, loader = configuration(folder, trust_remote_code)
    if dropout is not None:  # before the layers are built, which is when they read it
        config.update(dict.fromkeys(family_of(config.to_dict()).dropouts, dropout))
    network, report = loader.from_pretrained(
        folder, config=config, trust_remote_code=trust_remote_code, **REPORTING
    )
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    faults, missing_head = weights.judge(network, report, folder)
    if faults:
        raise CheckpointError("\n".join(f"The checkpoint {folder} {fault}" for fault in faults))
    if missing_head:
        weights.remove_head(network)
    weights.unmap(network)
    return DialogModel(network, tokenizer, separator)


def configuration(folder: Path, trust_remote_code: bool) -> tuple[Any, Any]:
    """A checkpoint's configuration, and the class that loads its network."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    if encoder := t5_encoder(config.to_dict()):
        config.is_encoder_decoder = False
        return config, getattr(transformers, encoder)
    return config, LOADERS[family_of(config.to_dict()).kind]
