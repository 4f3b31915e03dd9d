"""How today's probes and model families differ from those of store format 1.

The differences go into job keys. Whoever edits `MLP_WIDTH` or a family's separator therefore gets
new results for the jobs that use it, and all other keys stay valid. The tables here record what
stored keys mean, and must never be edited. It imports no torch.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from trainables.models.families import family_of
from trainables.probes import methods

Changes = tuple[str, ...]  # such as ("width=64",); empty where nothing differs

_MSP = {"trains_decoder": True, "multi_source": True, "late_fusion": True, "soft_tokens": 12}
_METHODS: dict[str, dict[str, Any]] = {
    "linear": {"hidden_layers": 0},
    "mlp": {"hidden_layers": 1, "width": 128},
    "mlp-deep": {"hidden_layers": 4, "width": None, "soft_tokens": 12},
    "prompt": _MSP | {"trains_decoder": False, "multi_source": False, "late_fusion": False},
    "msp-no-sources": _MSP | {"multi_source": False, "late_fusion": False},
    "msp-no-fusion": _MSP | {"late_fusion": False},
    "msp": _MSP,
}

_LAYOUT = ("kind", "opening", "separator", "closing")
_LAYOUTS = {
    "bart": ("encoder-decoder", "{bos}", "{eos}", None),
    "t5": ("encoder-decoder", "", "{eos}", None),
    "blenderbot": ("encoder-decoder", "", "  ", "{eos}"),
    "blenderbot-small": ("encoder-decoder", "", "__newln__", None),
    "gpt2": ("decoder", "", "{eos}", None),
    "bert": ("encoder", "{cls}", "{sep}", None),
    "dialog-lstm": ("lstm", "", "{eos}", None),
    "word-vectors": ("vectors", "", "", None),
}
_DROPOUTS = dict.fromkeys(_LAYOUTS, ("dropout",)) | {
    "t5": ("dropout_rate",),
    "gpt2": ("resid_pdrop", "embd_pdrop", "attn_pdrop"),
    "bert": ("hidden_dropout_prob", "attention_probs_dropout_prob"),
    "word-vectors": (),
}


def method_changes(name: str) -> Changes:
    method = methods.METHODS[name]
    today = asdict(method)
    if today.get("hidden_layers") == 0:
        del today["width"]
    if methods.needs_decoder(method):
        today["soft_tokens"] = methods.SOFT_TOKENS
    return _changes(_METHODS.get(name, {}), today)


def layout_changes(config: Mapping[str, Any], *, own_separator: bool) -> Changes:
    """The changes in how a model is loaded and what it reads. All of its jobs depend on them."""
    today = {name: getattr(family_of(config), name) for name in _LAYOUT}
    if own_separator:
        del today["separator"]
    return _changes(dict(zip(_LAYOUT, _first_layout(config), strict=True)), today)


def dropout_changes(config: Mapping[str, Any]) -> Changes:
    """The changes in the searched dropouts. They affect dialog training and decoder probes."""
    numbers = [name for name, value in config.items() if isinstance(value, int | float)]
    guessed = [name for name in numbers if re.search("dropout|pdrop", name)]
    first = _DROPOUTS.get(config.get("model_type", ""), guessed)
    return _changes({"dropouts": sorted(first)}, {"dropouts": sorted(family_of(config).dropouts)})


def _first_layout(config: Mapping[str, Any]) -> tuple[str | None, ...]:
    if config.get("model_type") in _LAYOUTS:
        return _LAYOUTS[config["model_type"]]
    if config.get("is_encoder_decoder"):
        return _LAYOUTS["t5"]
    if re.search("CausalLM|LMHead", " ".join(config.get("architectures") or ())):
        return "decoder", "{bos}", "{eos}", None
    return _LAYOUTS["bert"]


def _changes(first: Mapping[str, Any], today: Mapping[str, Any]) -> Changes:
    return tuple(f"{k}={value!r}" for k, value in sorted(today.items()) if first.get(k) != value)
