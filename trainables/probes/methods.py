"""The methods: what each reads and searches. It imports no torch, since the planner reads it too.

A method is a line of `METHODS`, and the module that this line names. `problem.py` says what that
module defines.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib import import_module
from typing import Any, Literal

from trainables.data.labels import Kind

Metric = Literal[
    "accuracy", "macro_f1", "mcc", "auroc", "recall_at_1", "micro_f1", "pearson", "spearman"
]
METRICS: dict[Kind, tuple[Metric, ...]] = {  # by which a probe of each target can be judged
    "classes": ("accuracy", "macro_f1", "mcc", "auroc", "recall_at_1"),
    "number": ("pearson", "spearman"),
    "labels": ("macro_f1", "micro_f1", "accuracy", "auroc", "recall_at_1"),
}
MLP_WIDTH = 128
SOFT_TOKENS = 12
ALL = (math.inf, math.inf)  # probes at once


@dataclass(frozen=True)
class Method:
    module: str
    # A method that reads only the task's `text` or `labels` needs no model, and is a baseline.
    # `answers` are the model's own, to a question about the dialog.
    reads: Literal["vectors", "tokens", "answers", "text", "labels"]
    searches: tuple[str, ...] = ()  # of `learning_rate` and `dropout`
    seeded: bool = False  # whether its replicates differ
    schedule: Mapping[str, Any] = field(default_factory=dict)  # defaults of the keys under `probe`
    settings: Mapping[str, Any] = field(default_factory=dict)  # for its module, and in each key
    decoder: Literal["none", "frozen", "trained"] = "none"  # the copy of the decoder that it makes
    at_once: tuple[float, float] = (1, 1)  # how many train as one stack, on a CPU and on a GPU
    shown_as: tuple[str, str] | None = None  # a baseline's method and representation in a table

    @property
    def is_baseline(self) -> bool:
        return self.reads in ("text", "labels")

    @property
    def needs_decoder(self) -> bool:
        return self.decoder != "none"

    @property
    def is_decoder_probe(self) -> bool:
        return self.reads == "tokens" and self.needs_decoder

    @property
    def code(self) -> Any:
        return import_module(self.module)


@dataclass(frozen=True)
class Decoder:
    """The switches of a probe that reads the states through the decoder (Li et al. 2023)."""

    trains_decoder: bool
    multi_source: bool
    late_fusion: bool


MSP = Decoder(trains_decoder=True, multi_source=True, late_fusion=True)


def _pooled(module: str, **own: Any) -> Method:
    usual: dict[str, Any] = {
        "searches": ("learning_rate", "dropout"),
        "schedule": {"batch_size": 128, "max_epochs": 300, "patience": 15},
        "at_once": ALL,
    }
    return Method(f"trainables.probes.{module}", "vectors", seeded=True, **usual | own)


def _decoder(switches: Decoder) -> Method:
    """Its batch size is by default the model's. A CPU is bound by arithmetic, so it stacks none."""
    return Method(
        "trainables.probes.msp.method",
        "tokens",
        searches=("learning_rate", "dropout"),
        seeded=True,
        schedule={"max_epochs": 20, "patience": 3},
        settings=asdict(switches) | {"soft_tokens": SOFT_TOKENS},
        decoder="trained" if switches.trains_decoder else "frozen",
        at_once=(1, 10 if switches.trains_decoder else 25),
    )


METHODS: dict[str, Method] = {
    "linear": Method("trainables.probes.linear", "vectors", at_once=ALL),
    "linear-adam": _pooled("mlp", searches=("learning_rate",), settings={"hidden_layers": 0}),
    "mlp": _pooled("mlp", settings={"hidden_layers": 1, "width": MLP_WIDTH}),
    # Without a width, it has as many weights as MSP trains on that model.
    "mlp-deep": _pooled(
        "mlp",
        settings={"hidden_layers": 4, "soft_tokens": SOFT_TOKENS},
        decoder="trained",
        at_once=(1, 1),
    ),
    "attention": Method(
        "trainables.probes.attention",
        "tokens",
        searches=("learning_rate",),
        seeded=True,
        schedule={"batch_size": 64, "max_epochs": 100, "patience": 5},
        settings={"queries": 2},
    ),
    "prompt": _decoder(Decoder(trains_decoder=False, multi_source=False, late_fusion=False)),
    "msp-no-sources": _decoder(Decoder(trains_decoder=True, multi_source=False, late_fusion=False)),
    "msp-no-fusion": _decoder(Decoder(trains_decoder=True, multi_source=True, late_fusion=False)),
    "msp": _decoder(MSP),
    "zero-shot": Method("trainables.probes.zero_shot", "answers", at_once=ALL),
    "majority": Method("trainables.probes.majority", "labels"),
    "bag-of-words": Method(
        "trainables.probes.bag_of_words", "text", at_once=ALL, shown_as=("linear", "tf-idf")
    ),
}
# A module of the user's own. It trains alone, or its dropout would depend on the others.
OWN = "code"
_OWN = _pooled("own", at_once=(1, 1))


def method_named(name: str) -> Method:
    """One of `METHODS`. Any other name is that of a probe of the user's own."""
    return METHODS.get(name, _OWN)


def baselines() -> list[str]:
    """The methods that a space lists among its `models`."""
    return [name for name, method in METHODS.items() if method.is_baseline]
