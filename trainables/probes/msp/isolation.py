"""The proof that each soft token reads its own source and no other.

A job proves it on its decoder, and the check on random blocks of the same shape.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainables.models.stacks import NoDecoder, copied, refusing, stack_of, weights_in
from trainables.probes.methods import SOFT_TOKENS
from trainables.probes.msp.causal import CausalCopy
from trainables.probes.msp.cross_attention import AddedCrossAttention, CrossAttention
from trainables.probes.msp.decoder import attend

FIRST, SECOND, PADDING = range(3)
FEW_BLOCKS = 2
MOST_WEIGHTS = 150_000_000  # for a larger decoder, the proof is left to the job


@torch.enable_grad()
def prove_isolation(decoder: nn.Module, soft_tokens: Tensor, state_width: int) -> None:
    """Raise `NoDecoder` if sources leak. The decoder and torch's random state stay as they were.

    A soft token sees the earlier ones, and through them their sources. So in example i, the tokens
    before i are given a first source and the others a second. The former must have no gradient at
    all for the second source or the padding, and token i must have one for the second. Gradients
    need no tolerance, whereas the outputs of a mixture of experts differ by rounding.
    """
    count, device = len(soft_tokens), soft_tokens.device
    random = torch.Generator().manual_seed(0)
    source_of_state = torch.tensor([FIRST, FIRST, SECOND, SECOND, PADDING], device=device)
    example, token = torch.arange(count + 1, device=device), torch.arange(count, device=device)
    before, at = token < example[:, None], token == example[:, None]  # [examples, soft tokens]
    visible = torch.where(before, FIRST, SECOND)[..., None] == source_of_state
    states = torch.randn(count + 1, len(source_of_state), state_width, generator=random)
    states = states.to(device).requires_grad_().clone()  # torch's FLOP counter fails on a leaf

    def reach(outputs: Tensor) -> Tensor:
        """[examples, states]: how much the outputs depend on each state."""
        direction = torch.randn(outputs.shape, generator=random).to(outputs)
        [gradient] = torch.autograd.grad(outputs, states, direction, retain_graph=True)
        return gradient.abs().sum(-1)

    with _listening(decoder, random), refusing("it does not take a mask for each soft token"):
        outputs = attend(decoder, soft_tokens, states, visible)
        hidden = reach(outputs[before])[:, source_of_state != FIRST]
        own = reach(outputs[at])[:count, source_of_state == SECOND]
    if not (hidden.isfinite().all() and own.isfinite().all()):
        raise NoDecoder("its output holds values that are not numbers")
    if hidden.any():
        raise NoDecoder("a soft token reads states that are not in its source")
    if not own.any(1).all():
        raise NoDecoder("a soft token does not read its own source")


@contextmanager
def _listening(decoder: nn.Module, random: torch.Generator) -> Iterator[None]:
    """Turn off dropout and randomize the output projections, since zeros would hide any leak."""
    weights = [part.output.weight for part in decoder.modules() if isinstance(part, CrossAttention)]
    kept, was_training = [weight.data for weight in weights], decoder.training
    try:
        decoder.eval()
        for weight in weights:
            noise = torch.randn(weight.shape, generator=random) / len(weight) ** 0.5
            weight.data = noise.to(weight)
        yield
    finally:
        decoder.train(was_training)
        for weight, data in zip(weights, kept, strict=True):
            weight.data = data


def fault_of_shape(empty: Any, layers: int | None) -> str:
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
