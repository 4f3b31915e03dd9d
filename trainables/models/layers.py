"""Running an encoder no further than the highest layer that is asked for."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch import Tensor

from trainables.models.hooks import Input, hooked
from trainables.models.stacks import NoDecoder, blocks_of, refusing

LAST = -1  # stands for the encoder's output


class _FarEnough(Exception):
    pass


class Layers:
    """Reads an encoder's layers.

    Layer N is transformers' `hidden_states[N]`, which in most models is block N's input.
    """

    def __init__(self, encoder: Any, *, caches: bool) -> None:
        self.encoder = encoder
        self.options = {"use_cache": False} if caches else {}

    def read(self, ids: Tensor, mask: Tensor, wanted: Collection[int]) -> dict[int, Tensor]:
        inputs = {"input_ids": ids, "attention_mask": mask.long(), **self.options}
        numbered = set(wanted) - {LAST}
        if numbered and LAST not in wanted and max(numbered) < self._block_inputs_that_are_layers:
            return self._block_inputs(inputs, numbered)
        output = self.encoder(**inputs, output_hidden_states=bool(numbered))
        return {LAST: output.last_hidden_state} | {n: output.hidden_states[n] for n in numbered}

    @cached_property
    @torch.no_grad()
    def are_causal(self) -> bool:
        """Whether no token's state depends on a later token, by a trial. Some embedding models
        are decoders by their type, and read in both directions.
        """
        rows = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]], device=self.encoder.device)[:, None]
        one, other = (self.read(ids, torch.ones_like(ids), {LAST})[LAST][0, :2] for ids in rows)
        return torch.allclose(one, other, rtol=1e-5, atol=1e-6)

    @cached_property
    @torch.no_grad()
    def _block_inputs_that_are_layers(self) -> int:
        """How many of the first blocks take `hidden_states[N]` as input, tested on a few tokens."""
        with suppress(NoDecoder), refusing("its blocks cannot be followed"):
            ids = torch.arange(5, 8, device=self.encoder.device)[None]
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), **self.options}
            *layers, _ = self.encoder(**inputs, output_hidden_states=True).hidden_states
            seen = self._block_inputs(inputs, range(len(layers)))
            return next(n for n in count() if n not in seen or not torch.equal(seen[n], layers[n]))
        return 0

    def _block_inputs(self, inputs: dict[str, Any], wanted: Collection[int]) -> dict[int, Tensor]:
        seen: dict[int, Tensor] = {}
        calls = count()

        def note(states: Tensor) -> None:
            if (number := next(calls)) in wanted:
                seen[number] = states
            if len(seen) == len(wanted):
                raise _FarEnough

        blocks = blocks_of(self.encoder)
        with hooked(*((Input(block), note) for block in blocks)), suppress(_FarEnough):
            self.encoder(**inputs)
        return seen
