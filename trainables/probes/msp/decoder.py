"""Multi-Source Probing and its ablations. Equation numbers are those of Li et al. 2023."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainables.models.dialog_model import DialogModel
from trainables.models.representations import means
from trainables.probes.methods import SOFT_TOKENS, Decoder
from trainables.probes.msp.causal import additive, no_padding
from trainables.probes.msp.decoder_copy import decoder_of, label_vectors, logit_scale, random_words

SOURCES = 3  # the history, the current turn, and both
EVERYTHING = 2


class DecoderProbe(nn.Module):
    """A probe that trains a copy of the decoder of `model`, loaded with the searched dropout.

    `layers` keeps only the decoder's first blocks. `state_width` is that of the representation,
    where it differs from the last layer's.
    """

    def __init__(
        self,
        model: DialogModel,
        classes: Sequence[str],
        method: Decoder,
        dropout: float,
        layers: int | None = None,
        state_width: int | None = None,
    ) -> None:
        super().__init__()
        decoder, width, self.state_width = decoder_of(
            model, layers, state_width, dropout, silent=method.trains_decoder
        )
        self.decoder = decoder.requires_grad_(method.trains_decoder)
        with torch.no_grad():
            self.soft_tokens = nn.Parameter(random_words(model))
            self.verbalizer = nn.Parameter(label_vectors(model, classes, width))
            self.output_scale = logit_scale(model, width)
        self.fusion = None
        if method.late_fusion:
            self.fusion = nn.Sequential(
                nn.Linear(self.state_width, width),
                nn.ReLU(),
                nn.Dropout(dropout),
                nn.Linear(width, width),
            )
        self.source_of_token = [
            token % SOURCES if method.multi_source else EVERYTHING for token in range(SOFT_TOKENS)
        ]

    def decode(self, states: Tensor, masks: Tensor) -> Tensor:
        """Equation 4: [batch, soft tokens, width], each token attending to its own source."""
        return attend(self.decoder, self.soft_tokens, states, masks[:, self.source_of_token])

    def forward(self, states: Tensor, masks: Tensor) -> Tensor:
        """Logits [batch, classes], from states [batch, tokens, width] and `source_masks`."""
        last_unit = self.decode(states, masks)[:, -SOURCES:]
        if self.fusion is not None:
            last_unit = last_unit + self.fusion(means(states, masks))  # equations 5 and 6
        return (last_unit.mean(1) * self.output_scale) @ self.verbalizer.T  # equation 7


def attend(decoder: nn.Module, soft_tokens: Tensor, states: Tensor, visible: Tensor) -> Tensor:
    """The decoder's output, where `visible` [batch, soft tokens, tokens] says who reads what."""
    return decoder(
        inputs_embeds=soft_tokens.expand(len(states), -1, -1),
        attention_mask=no_padding(len(states), len(soft_tokens), states.device),
        encoder_hidden_states=states.contiguous(),
        encoder_attention_mask=additive(visible[:, None], states.dtype),
        use_cache=False,
    )[0]
