"""The decoder that a probe copies from a model, and the vectors that the probe starts from."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModel

from trainables.data.labels import label_words
from trainables.models.dialog_model import DialogModel
from trainables.models.hooks import Output, hooked
from trainables.models.stacks import NoDecoder, blocks_of, copied, refusing, stack_of
from trainables.models.text.tokens import tokenize
from trainables.probes.methods import SOFT_TOKENS
from trainables.probes.msp.causal import CausalCopy
from trainables.probes.msp.cross_attention import AddedCrossAttention


class DecoderCopy(NamedTuple):
    decoder: nn.Module  # a copy without the word table, which the soft tokens replace
    width: int  # of its output
    state_width: int  # of the states that it reads


def decoder_of(
    model: DialogModel, layers: int | None, state_width: int | None, dropout: float, *, silent: bool
) -> DecoderCopy:
    """Copy a decoder from the model.

    The copy has the first `layers` blocks, or all of them. By default it reads the last layer's
    states.
    """
    config, width = model.network.config, model.word_table.weight.shape[1]
    with refusing("its blocks cannot be copied"):
        stack = stack_of(model.network)
        has_its_own = config.is_encoder_decoder or model.family.cross_attention
        if has_its_own and layers and layers > (depth := len(blocks_of(stack))):
            raise NoDecoder(f"it has {depth} blocks, and cannot be cut to {layers}")
        if config.is_encoder_decoder:
            table = stack.get_input_embeddings()
            decoder = copied(stack, layers, {table: None})
            return DecoderCopy(decoder, table.weight.shape[1], state_width or width)
        if has_its_own:
            return DecoderCopy(_with_its_own_cross_attention(model, layers), width, width)
        causal = CausalCopy(stack, layers)
    state_width = state_width or causal.output_width
    decoder = AddedCrossAttention(causal, state_width, dropout, silent=silent)
    return DecoderCopy(decoder, causal.output_width, state_width)


def _with_its_own_cross_attention(model: DialogModel, layers: int | None) -> Any:
    """A causal copy of GPT-2 or BERT, with the fresh cross-attention that their own code adds."""
    config = copy.deepcopy(model.network.config)
    config.update({"is_decoder": True, "add_cross_attention": True})
    config.num_hidden_layers = layers or config.num_hidden_layers
    decoder = AutoModel.from_config(config, dtype=torch.float32)
    decoder.load_state_dict(model.encoder.state_dict(), strict=False)
    decoder.set_input_embeddings(None)
    return decoder


def random_words(model: DialogModel) -> Tensor:
    """[soft tokens, width]: the decoder's embeddings of random words."""
    reader = model.network if model.family.cross_attention else stack_of(model.network)
    table = reader.get_input_embeddings()
    return table(torch.randint(min(len(model.tokenizer), len(table.weight)), (SOFT_TOKENS,)))


def label_vectors(model: DialogModel, classes: Sequence[str], width: int) -> Tensor:
    """[classes, width]: the mean output embedding of the pieces of each label's words."""
    table = (model.network.get_output_embeddings() or model.word_table).weight
    [pieces] = tokenize(model.tokenizer, [[f" {label_words(label)}" for label in classes]])
    vectors = torch.stack([table[ids or [model.tokenizer.unk_token_id]].mean(0) for ids in pieces])
    if vectors.shape[1] == width:
        return vectors
    # ALBERT's and ELECTRA's words are narrower than their states. A random map keeps the angles.
    return vectors @ torch.randn(vectors.shape[1], width) / width**0.5


def logit_scale(model: DialogModel, width: int) -> float:
    """The constant by which the model multiplies its logits, as T5, Granite and Cohere do."""
    network, head = model.network, model.network.get_output_embeddings()
    if model.family.cross_attention:
        return width**-0.5 if getattr(network.config, "scale_decoder_outputs", False) else 1.0
    if head is None or head.weight.shape[1] != width:
        return 1.0
    ids = torch.full((1, 2), len(head.weight) // 2)
    states: list[Tensor] = []
    targets = {"decoder_input_ids": ids} if network.config.is_encoder_decoder else {}
    with hooked((Output(stack_of(network)), states.append)):
        logits = network(input_ids=ids, use_cache=False, **targets).logits.flatten()
    plain = head(states[-1]).flatten() if states else logits
    if plain.shape != logits.shape:
        return 1.0
    scale = logits.double() @ plain.double() / (plain.double() @ plain.double())
    is_constant = (logits - scale * plain).norm() <= 1e-4 * logits.norm()
    return float(f"{scale:.4g}") if is_constant else 1.0
