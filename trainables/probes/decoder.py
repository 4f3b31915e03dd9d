"""Multi-Source Probing and its ablations. Equation numbers are those of Li et al. 2023."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel

from trainables.data.labels import label_words
from trainables.models.dialog_model import DialogModel
from trainables.models.representations import means
from trainables.models.tokens import tokenize
from trainables.probes.methods import SOFT_TOKENS, Decoder

SOURCES = 3  # the history, the current turn, and both
EVERYTHING = 2


class DecoderProbe(nn.Module):
    """Load `model` with the searched dropout. The probe trains a copy of its decoder."""

    def __init__(
        self, model: DialogModel, classes: Sequence[str], method: Decoder, dropout: float
    ) -> None:
        super().__init__()
        self.decoder = _decoder_of(model).requires_grad_(method.trains_decoder)
        with torch.no_grad():
            words = torch.randint(
                min(len(model.tokenizer), model.word_table.num_embeddings), (SOFT_TOKENS,)
            )
            self.soft_tokens = nn.Parameter(model.word_table(words))
            self.verbalizer = nn.Parameter(_label_vectors(model, classes))
        width = self.verbalizer.shape[1]
        self.fusion = None
        if method.late_fusion:
            self.fusion = nn.Sequential(
                nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width)
            )
        self.source_of_token = [
            token % SOURCES if method.multi_source else EVERYTHING for token in range(SOFT_TOKENS)
        ]
        scaled = getattr(model.network.config, "scale_decoder_outputs", False)  # T5, when tied
        self.output_scale = width**-0.5 if scaled else 1.0

    def decode(self, states: Tensor, masks: Tensor) -> Tensor:
        """Equation 4: [batch, soft tokens, width], each token attending to its own source."""
        visible = masks[:, None, self.source_of_token]  # [batch, 1, soft tokens, tokens]
        # Additive, because transformers lets a mask of any other kind leak without an error.
        bias = torch.zeros_like(visible, dtype=states.dtype)
        bias = bias.masked_fill(~visible, torch.finfo(states.dtype).min)
        return self.decoder(
            inputs_embeds=self.soft_tokens.expand(len(states), -1, -1),
            encoder_hidden_states=states.contiguous(),
            encoder_attention_mask=bias,
            use_cache=False,
        ).last_hidden_state

    def forward(self, states: Tensor, masks: Tensor) -> Tensor:
        """Logits [batch, classes], from states [batch, tokens, width] and `source_masks`."""
        last_unit = self.decode(states, masks)[:, -SOURCES:]
        if self.fusion is not None:
            last_unit = last_unit + self.fusion(means(states, masks))  # equations 5 and 6
        return (last_unit.mean(1) * self.output_scale) @ self.verbalizer.T  # equation 7


def _decoder_of(model: DialogModel) -> Any:
    """A copy without the word table, which the soft tokens replace and the encoder shares."""
    if model.family.kind == "encoder-decoder":
        original = model.network.get_decoder()
        table = original.get_input_embeddings()
        decoder = copy.deepcopy(original, memo={id(table): table})
    else:  # a causal copy of the model itself, with fresh cross-attention
        config = copy.deepcopy(model.network.config)
        config.update({"is_decoder": True, "add_cross_attention": True})
        decoder = AutoModel.from_config(config, dtype=torch.float32)
        decoder.load_state_dict(model.encoder.state_dict(), strict=False)
    decoder.set_input_embeddings(None)
    return decoder


def _label_vectors(model: DialogModel, classes: Sequence[str]) -> Tensor:
    """[classes, width]: the mean output embedding of the pieces of each label's words."""
    table = (model.network.get_output_embeddings() or model.word_table).weight
    [pieces] = tokenize(model.tokenizer, [[f" {label_words(label)}" for label in classes]])
    return torch.stack([table[ids or [model.tokenizer.unk_token_id]].mean(0) for ids in pieces])
