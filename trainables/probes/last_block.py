"""A decoder's last block, computed only for the soft tokens whose output is read.

The others still serve as keys and values of its self-attention, so the logits do not change. That
spares about half of the block's work, which matters in a decoder of two blocks.
"""

from typing import Any

import torch
from torch import Tensor, nn

from trainables.probes.causal import additive
from trainables.probes.decoder import SOURCES, DecoderProbe

# The families whose attention takes its keys from another input. Some normalize before they attend.
NORMALIZES_FIRST = {"bart": False, "blenderbot-small": False, "blenderbot": True}


def narrow(probe: DecoderProbe) -> DecoderProbe:
    """Change the probe in place, so that its decoder returns only the last three tokens."""
    kind = getattr(getattr(probe.decoder, "config", None), "model_type", None)
    if kind in NORMALIZES_FIRST:
        block = probe.decoder.get_submodule("layers")[-1]  # type: ignore[index]
        block.register_forward_pre_hook(_keep_the_last, with_kwargs=True)
        block.self_attn.register_forward_pre_hook(_attend_to_all, with_kwargs=True)
    return probe


def _keep_the_last(block: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    tokens, _, states = inputs
    count, is_first = tokens.shape[1], NORMALIZES_FIRST[block.self_attn.config.model_type]
    earlier = torch.ones(1, 1, count, count, dtype=torch.bool, device=tokens.device).tril()
    options = options | {
        "encoder_attention_mask": options["encoder_attention_mask"][:, :, -SOURCES:],
        "all_tokens": block.self_attn_layer_norm(tokens) if is_first else tokens,
    }
    return (tokens[:, -SOURCES:], additive(earlier[:, :, -SOURCES:], tokens.dtype), states), options


def _attend_to_all(_: nn.Module, inputs: tuple[Tensor, ...], options: dict[str, Any]) -> Any:
    others = {name: value for name, value in options.items() if name != "all_tokens"}
    return inputs, others | {"key_value_states": options["all_tokens"]}
