"""The size of what is trained from scratch: a model, or an adapter."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator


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

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.architecture == "transformer" and self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of {self.heads} heads")
        return self


class Lora(BaseModel):
    """Defaults stay out of job keys, so they must never change."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rank: PositiveInt = 16
    alpha: PositiveInt | None = None  # twice the rank
