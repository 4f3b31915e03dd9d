"""The size of what is trained from scratch: a model, its vocabulary, or an adapter."""

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

WORD = re.compile(r"\w+|[^\w\s]")  # a token of a word-level model. Spaces and line breaks make none
WORD_POSITIONS = 1024  # of word vectors, and by default of a scratch model


class Shape(BaseModel):
    """Defaults stay out of job keys, so they must never change."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    architecture: Literal["transformer", "rnn", "rnn-attn"]
    width: PositiveInt
    layers: PositiveInt = 2  # in the encoder, and again in the decoder
    positions: PositiveInt = 1024
    heads: PositiveInt = 8  # Transformers only
    feed_forward: PositiveInt = 2048  # Transformers only
    embedding: PositiveInt = 128  # LSTMs only; a Transformer's is its width
    separate_tables: bool = False  # LSTMs only: a word table each for encoder, decoder and output

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.architecture == "transformer" and self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of {self.heads} heads")
        return self


class Words(BaseModel):
    """Which words a learned vocabulary has. Defaults stay out of job keys, as in `Shape`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    keep_case: bool = False
    min_count: PositiveInt = 2  # rarer words become the unknown token, which is thus trained too


class Lora(BaseModel):
    """Defaults stay out of job keys, so they must never change."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rank: PositiveInt = 16
    alpha: PositiveInt | None = None  # twice the rank
