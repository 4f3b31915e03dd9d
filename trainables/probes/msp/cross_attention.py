"""Our own cross-attention, for the models whose code has none."""

import math

from torch import Tensor, nn
from torch.nn.functional import layer_norm

from trainables.probes.msp.causal import CausalCopy


class CrossAttention(nn.Module):
    """Multi-head attention from the residual stream to the states, both normalized."""

    def __init__(self, width: int, state_width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = math.gcd(width, heads)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(state_width, width, bias=False)
        self.value = nn.Linear(state_width, width)
        self.output = nn.Linear(width, width, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, stream: Tensor, states: Tensor, mask: Tensor) -> Tensor:
        """`states` are normalized already, and `mask` is additive: [batch, 1, queries, states]."""
        query, key, value = (
            x.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # [batch, heads, tokens, head width]
            for x in (self.query(_normalized(stream)), self.key(states), self.value(states))
        )
        attention = (query @ key.mT / math.sqrt(query.shape[-1]) + mask).float().softmax(-1)
        read = (attention.to(value.dtype) @ value).transpose(1, 2).flatten(2)
        return stream + self.dropout(self.output(read))


class AddedCrossAttention(nn.Module):
    """After each block of a causal copy, cross-attention is added to the residual stream.

    It is called as a decoder of transformers is. Where it is `silent`, the output projections start
    at zero, so that it computes exactly what the copy does until it is trained.
    """

    def __init__(
        self, copy: CausalCopy, state_width: int, dropout: float, *, silent: bool = False
    ) -> None:
        super().__init__()
        self.copy = copy
        heads = getattr(copy.stack.config, "num_attention_heads", None)
        heads = heads if isinstance(heads, int) else 8
        self.attentions = nn.ModuleDict()
        for block, width in copy.block_widths.items():
            self.attentions[str(block)] = added = CrossAttention(width, state_width, heads, dropout)
            if silent:
                nn.init.zeros_(added.output.weight)

    def forward(
        self,
        inputs_embeds: Tensor,
        encoder_hidden_states: Tensor,
        encoder_attention_mask: Tensor,
        use_cache: bool = False,
        attention_mask: Tensor | None = None,
    ) -> tuple[Tensor]:
        states = _normalized(encoder_hidden_states)

        def attend(block: int, stream: Tensor) -> Tensor:
            mask = encoder_attention_mask[:, :, : stream.shape[1]]
            return self.attentions[str(block)](stream, states, mask)

        return (self.copy(inputs_embeds, attend),)

    def set_attn_implementation(self, name: str) -> None:
        self.copy.stack.set_attn_implementation(name)


def _normalized(vectors: Tensor) -> Tensor:
    """Layer normalization without weights, since the projection that follows has them."""
    return layer_norm(vectors, vectors.shape[-1:])
