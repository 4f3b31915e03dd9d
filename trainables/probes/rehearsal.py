"""The proof of isolation before any weights are loaded, on random blocks of the same shape."""

from typing import Any

import torch
from torch import nn

from trainables.models.stacks import NoDecoder, copied, refusing, stack_of, weights_in
from trainables.probes.causal import CausalCopy
from trainables.probes.cross_attention import AddedCrossAttention
from trainables.probes.isolation import prove_isolation
from trainables.probes.methods import SOFT_TOKENS

FEW_BLOCKS = 2
MOST_WEIGHTS = 150_000_000  # for a larger decoder, the proof is left to the job


def fault_of(empty: Any, layers: int | None) -> str:
    """Why a network on the meta device can have no decoder probe; empty if no reason is found.

    A few blocks are tried first. If they fail, the decoder is tried at the depth that was asked
    for, and only that result counts.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return _fault(empty, min(layers or FEW_BLOCKS, FEW_BLOCKS)) and _fault(empty, layers)


def _fault(empty: Any, layers: int | None) -> str:
    try:
        with refusing("its blocks cannot be copied"):
            whole = stack_of(empty)
            table = whole.get_input_embeddings()
            width = table.weight.shape[1]
            stack = copied(whole, layers, {table: nn.Embedding(SOFT_TOKENS, width)})
        if weights_in(stack) > MOST_WEIGHTS or not _randomize(stack):
            return ""
        state_width = empty.get_input_embeddings().weight.shape[1]
        if not empty.config.is_encoder_decoder:
            stack = AddedCrossAttention(CausalCopy(stack, layers), state_width, 0.0)
        prove_isolation(stack, torch.randn(SOFT_TOKENS, width), state_width)
    except NoDecoder as error:
        return error.reason
    return ""


@torch.no_grad()
def _randomize(stack: Any) -> bool:
    """Initialize the stack, and return whether its own code set every weight and buffer.

    If it did not, the proof would mean nothing.
    """
    stack.config.dtype = torch.float32  # as a job loads it, whatever it was saved in
    stack.float().to_empty(device="cpu").eval()
    for tensor in (*stack.parameters(), *stack.buffers()):
        tensor.fill_(torch.nan if tensor.is_floating_point() else 0)
    try:
        stack.initialize_weights()
    except Exception:  # it may look for the word table
        return False
    return not any(tensor.isnan().any() for tensor in (*stack.parameters(), *stack.buffers()))
