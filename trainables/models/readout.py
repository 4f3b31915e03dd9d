"""A representation's name: which vectors of the model are read, and how they are pooled."""

from typing import NamedTuple

# Besides the means of the history and of the current turn, which have no suffix.
POOLINGS = ("words", "last", "whole", "cumulative")


class Readout(NamedTuple):
    vectors: str  # `embeddings`, `states`, `combined` or `layer-N`
    pooling: str = ""

    @classmethod
    def of(cls, name: str) -> "Readout":
        vectors, _, pooling = name.partition(":")
        return cls(vectors, pooling)

    @property
    def name(self) -> str:
        return f"{self.vectors}:{self.pooling}" if self.pooling else self.vectors

    @property
    def layer(self) -> int | None:
        number = self.vectors.removeprefix("layer-")
        return int(number) if number != self.vectors and number.isdecimal() else None

    def with_vectors(self, vectors: str) -> str:
        """The name of other vectors under the same pooling."""
        return Readout(vectors, self.pooling).name
