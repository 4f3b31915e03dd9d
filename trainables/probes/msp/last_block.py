"""A decoder's last block, computed only for the soft tokens whose output is read.

The others still serve as keys and values of its self-attention, so the logits do not change. That
spares about half of the block's work, which matters in a decoder of two blocks.
"""

from typing import Any

import torch
from torch import Tensor

from trainables.models.hooks import Input, hooked
from trainables.probes.msp.causal import additive
from trainables.probes.msp.decoder import SOURCES, DecoderProbe

# The families whose attention takes its keys from another input. Some normalize before they attend.
NORMALIZES_FIRST = {"bart": False, "blenderbot-small": False, "blenderbot": True}


def narrow(probe: DecoderProbe) -> DecoderProbe:
    """Change the probe in place, so that its decoder returns only the last three tokens."""
    kind = getattr(getattr(probe.decoder, "config", None), "model_type", None)
    if kind in NORMALIZES_FIRST:
        block = probe.decoder.get_submodule("layers")[-1]  # type: ignore[index]
        block.__class__ = type(type(block).__name__, (_OnlyTheLastTokens, type(block)), {})
    return probe


class _OnlyTheLastTokens:
    """Comes before a block's own class. The names of its weights stay, and it can be copied."""

    def forward(self: Any, tokens: Tensor, _: Any, states: Tensor, **options: Any) -> Any:
        count, is_first = tokens.shape[1], NORMALIZES_FIRST[self.self_attn.config.model_type]
        keys = self.self_attn_layer_norm(tokens) if is_first else tokens
        earlier = torch.ones(1, 1, count, count, dtype=torch.bool, device=tokens.device).tril()
        mask = additive(earlier[:, :, -SOURCES:], tokens.dtype)
        options["encoder_attention_mask"] = options["encoder_attention_mask"][:, :, -SOURCES:]
        with hooked((Input(self.self_attn, "key_value_states"), lambda _: keys)):
            return super().forward(tokens[:, -SOURCES:], mask, states, **options)  # type: ignore[misc]
