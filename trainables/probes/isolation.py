"""The proof, on the decoder itself, that each soft token reads its own source and no other."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from trainables.models.stacks import NoDecoder, refusing
from trainables.probes.cross_attention import CrossAttention
from trainables.probes.decoder import attend

FIRST, SECOND, PADDING = range(3)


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
