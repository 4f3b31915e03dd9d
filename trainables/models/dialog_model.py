"""A network with its tokenizer, whichever family it is of, and how it is loaded and saved."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, GenerationConfig

from trainables.data.records import Dialog
from trainables.models import placing
from trainables.models.budgets import LARGE_MODEL
from trainables.models.checkpoint import adapters, networks, weights
from trainables.models.checkpoint.files import CheckpointError
from trainables.models.families import Family, family_of
from trainables.models.layers import Layers
from trainables.models.stacks import stack_of, weights_in
from trainables.models.text.reader import Reader
from trainables.models.text.tokens import Layout, Reading, Source

SCALES = ("embed_scale", "embedding_multiplier", "embedding_scale")


@dataclass(frozen=True)
class DialogModel:
    network: Any  # a transformers model
    tokenizer: Any
    separator: str | None = None  # in place of the family's
    adapter: Any = None  # peft's wrapper of the network, while only an adapter is trained
    plain: bool = False  # it reads the turns with a line break between them, and nothing else
    positions: int | None = None  # in place of its own limit

    @cached_property
    def family(self) -> Family:
        return family_of(networks.settings_of(self.network.config))

    @cached_property
    def reader(self) -> Reader:
        config = networks.settings_of(self.network.config)
        form: dict[str, Any] = {"plain": self.plain, "positions": self.positions}
        return Reader(self.tokenizer, config, self.separator, **form)

    @property
    def layout(self) -> Layout:
        return self.reader.layout

    def read(self, dialogs: Iterable[Dialog]) -> Iterator[Reading]:
        return self.reader.read(dialogs)

    def sources(self, dialogs: Sequence[Dialog]) -> list[Source]:
        return self.reader.sources(dialogs)

    @property
    def device(self) -> torch.device:
        return placing.device_of(self.word_table)

    @property
    def is_causal(self) -> bool:
        return self.family.kind == "decoder" and self.layers.are_causal

    def autocast(self, precision: str) -> torch.autocast:
        """Weights in fp16 compute in that type, which torch cannot mix with bf16."""
        is_cast = precision == "bf16" and self.word_table.weight.dtype != torch.float16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_cast)

    @cached_property
    def encoder(self) -> Any:
        """The module that encodes the input. A decoder-only or encoder-only model is its own."""
        if self.network.config.is_encoder_decoder:
            return self.network.get_encoder()
        return stack_of(self.network) if self.family.kind == "decoder" else self.network.base_model

    @cached_property
    def layers(self) -> Layers:
        text = getattr(self.network.config, "text_config", None) or self.network.config
        return Layers(self.encoder, text.to_dict(), is_decoder=self.family.kind == "decoder")

    @property
    def word_table(self) -> nn.Embedding:
        return self.network.get_input_embeddings()

    def embed(self, ids: Tensor) -> Tensor:
        """The word embeddings as the encoder takes them: scaled, and without positions."""
        # Some architectures scale in the embedding module, and others in the encoder.
        return self.word_table(ids) * math.prod(getattr(self.encoder, name, 1) for name in SCALES)

    def refuse_lookahead(self) -> None:
        if self.family.kind == "decoder" and self.layers.see_ahead:
            raise ValueError(
                "the model sees the words that it is to predict, so it can have no perplexity. "
                'Set "is_causal": false in its config.json, or use --set corpus=null.'
            )

    def save(self, folder: Path) -> None:
        if self.adapter:
            self.adapter.save_pretrained(folder, save_embedding_layers=False)
            (folder / "README.md").unlink()  # an empty form of a model card
            return
        self.network.save_pretrained(folder)
        # One file for the template, since an entry of the store has no subfolders.
        self.tokenizer.save_pretrained(folder, save_jinja_files=False)


def freeze(network: nn.Module) -> None:
    """autocast keeps a second copy of each weight that asks for a gradient."""
    if placing.is_spread(network) or weights_in(network) >= LARGE_MODEL:
        network.requires_grad_(False)
    network.eval()


def load(
    folder: Path,
    *,
    dropout: float | None = None,
    separator: str | None = None,
    plain: bool = False,
    positions: int | None = None,
    trust_remote_code: bool = False,
    tokenizer: Path | None = None,
    adapted_by: Sequence[Path] = (),
    dtype: str = "fp32",
    layers: int | None = None,
    to_adapt: bool = False,
    device: torch.device | None = None,
) -> DialogModel:
    """Load a checkpoint.

    No weight that the model uses is left random, and none stays mapped to its file.

    `layers` loads only so many blocks of the stack that a decoder probe copies. Adapters are merged
    in order, but bf16 would round much of one away, so there the last stays beside the weights,
    unless the model is loaded `to_adapt` it further. A model that is loaded for a `device` is
    spread if it does not fit there.
    """
    empty = networks.empty(folder, trust_remote_code, dropout)
    placement = placing.arguments(empty, networks.DTYPES[dtype], device) if device else {}
    try:
        with weights.opened(folder) as tensors:
            network, report = networks.filled(empty, tensors, dtype, layers, **placement)
        if "offload_folder" in placement:
            placing.remove_with(network, placement["offload_folder"])
        missing_head = weights.judge(network, report, folder)
        for number, adapter in enumerate(adapted_by, 1):
            is_exact = dtype == "fp32" and not placing.is_offloaded(network)
            merge = is_exact or to_adapt or number < len(adapted_by)
            adapters.apply(network, adapter, merge=merge, is_cut=bool(layers))
    except CheckpointError as error:
        raise CheckpointError(f"The checkpoint {folder} {error}") from error
    with suppress(OSError):  # if it has one, a fine-tuned model keeps it
        network.generation_config = GenerationConfig.from_pretrained(folder)
    if missing_head:
        weights.remove_head(network)
    words = AutoTokenizer.from_pretrained(tokenizer or folder, trust_remote_code=trust_remote_code)
    return DialogModel(network, words, separator, plain=plain, positions=positions)
