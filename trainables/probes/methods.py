"""The probing methods. It imports no torch: the planner reads it too."""

from dataclasses import dataclass
from typing import Literal

Metric = Literal["accuracy", "macro_f1", "mcc"]  # by which a probe is judged

MLP_WIDTH = 128
SOFT_TOKENS = 12


@dataclass(frozen=True)
class Pooled:
    """A classifier on pooled vectors (Saleh et al. 2020)."""

    hidden_layers: int
    width: int | None = MLP_WIDTH  # None: for as many weights as MSP trains on that model


@dataclass(frozen=True)
class Decoder:
    """Soft tokens that read the states through the model's decoder (Li et al. 2023)."""

    trains_decoder: bool
    multi_source: bool
    late_fusion: bool


MSP = Decoder(trains_decoder=True, multi_source=True, late_fusion=True)

METHODS: dict[str, Pooled | Decoder] = {
    "linear": Pooled(hidden_layers=0),
    "mlp": Pooled(hidden_layers=1),
    "mlp-deep": Pooled(hidden_layers=4, width=None),
    "prompt": Decoder(trains_decoder=False, multi_source=False, late_fusion=False),
    "msp-no-sources": Decoder(trains_decoder=True, multi_source=False, late_fusion=False),
    "msp-no-fusion": Decoder(trains_decoder=True, multi_source=True, late_fusion=False),
    "msp": MSP,
}


def needs_decoder(method: Pooled | Decoder) -> bool:
    """Whether the method needs the model's decoder, either to run it or to match its size."""
    return isinstance(method, Decoder) or method.width is None


def method_kind(name: str) -> Pooled | Decoder:
    """A probe of the user's own reads pooled vectors, and is planned as if it were our MLP."""
    return METHODS.get(name, METHODS["mlp"])
