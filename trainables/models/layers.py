"""Reading each row's own states from an encoder, which runs no further than it has to."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch import Tensor

from trainables.models.families import short_context
from trainables.models.hooks import Input, hooked
from trainables.models.placing import device_of
from trainables.models.stacks import NoDecoder, blocks_of, refusing

LAST = -1  # stands for the encoder's output
# Between its blocks, a model with such a setting has several streams per token, along this axis.
STREAMS = {"altup_num_inputs": 0, "hc_mult": 2}

Keep = Callable[
    [int, Tensor], object
]  # gets a layer's number, and its states [rows, tokens, width]


class _FarEnough(Exception):
    pass


class Layers:
    """Reads an encoder's layers.

    Layer N is transformers' `hidden_states[N]`, which in most models is block N's input.
    """

    def __init__(self, encoder: Any, config: Mapping[str, Any], *, is_decoder: bool) -> None:
        self.encoder, self.config, self.is_decoder = encoder, config, is_decoder
        self.options = {"use_cache": False} if is_decoder else {}
        self.short = short_context(config)

    def read(self, ids: Tensor, mask: Tensor, wanted: Collection[int], keep: Keep) -> None:
        """Hand over each layer as it is computed. Rows that would change one another go apart."""
        lengths, found = mask.sum(1), dict[int, Tensor]()
        if self.is_decoder and self.are_causal:  # no token sees the padding, so it needs no mask
            mask = torch.ones_like(mask)
        groups = lengths if self._reads_padding else lengths > (self.short or 0)
        if not (self.short or self._reads_padding) or len(groups.unique()) == 1:
            self._read(ids, mask, wanted, keep)
            return

        def gather(n: int, states: Tensor) -> None:
            if n not in found:
                found[n] = states.new_zeros(*ids.shape, states.shape[-1], device=ids.device)
            found[n][part] = states.to(ids.device)

        for group in groups.unique():
            rows = groups == group
            part = rows, slice(int(lengths[rows].max()))
            self._read(ids[part], mask[part], wanted, gather)
        for n, states in found.items():
            keep(n, states)

    def shares(self, shorter: int, longer: int) -> bool:
        """Whether a row has the same states alone and as the start of a longer one."""
        return self.are_causal and not (self.short and shorter <= self.short < longer)

    @cached_property
    def are_causal(self) -> bool:
        """Whether no token's state depends on a later token at all, by a trial."""
        return self._lookahead <= 1e-5

    @property
    def see_ahead(self) -> bool:
        """Whether a token's state depends on later ones by more than rounding explains."""
        return self._lookahead > self.rounding

    @cached_property
    def _lookahead(self) -> float:
        return self._change(([5, 6, 7, 8], 4), ([5, 6, 9, 10], 4), kept=2)

    @cached_property
    def _reads_padding(self) -> bool:
        """Whether padding changes the states despite the mask, as in FNet and ConvBERT."""
        if self.is_decoder and self.are_causal:
            return False
        row = list(range(5, 13))
        return self._change((row, 8), (row + [0] * 8, 8), kept=8) > self.rounding

    @property
    def rounding(self) -> float:
        """The relative error that the type of the weights explains."""
        return 1e-3 if next(self.encoder.parameters()).dtype == torch.float32 else 5e-2

    @torch.no_grad()
    def _change(self, *rows: tuple[list[int], int], kept: int) -> float:
        """How much the first states of two rows differ. Each comes with its unpadded length."""
        device, states = device_of(self.encoder), list[Tensor]()
        for row, length in rows:
            ids = torch.tensor([row], device=device) % self.config.get("vocab_size", 2**31)
            mask = torch.arange(len(row), device=device)[None] < length
            with torch.autocast(device.type, enabled=False):
                self._read(ids, mask, {LAST}, lambda _, own: states.append(own[0, :kept].float()))
        return float((states[0] - states[1]).abs().max() / states[0].abs().max())

    def _read(self, ids: Tensor, mask: Tensor, wanted: Collection[int], keep: Keep) -> None:
        inputs = {"input_ids": ids, "attention_mask": mask.long(), **self.options}

        def checked(n: int, states: Tensor) -> None:
            keep(n, self._per_token(states, ids, n))

        numbered = set(wanted) - {LAST}
        if not numbered or max(numbered) < self._block_inputs_that_are_layers:
            self._block_inputs(inputs, wanted, checked)
            return
        output = self.encoder(**inputs, output_hidden_states=True)
        for n in wanted:
            checked(n, output.last_hidden_state if n == LAST else output.hidden_states[n])

    def _per_token(self, states: Tensor, ids: Tensor, layer: int) -> Tensor:
        axes = [axis for setting, axis in STREAMS.items() if setting in self.config]
        if states.dim() == 4 and axes:
            states = states.mean(axes[0])
        if states.shape[:-1] != ids.shape:
            raise ValueError(
                f"the model's `{'states' if layer == LAST else f'layer-{layer}'}` has the shape "
                f"{list(states.shape)} for ids of the shape {list(ids.shape)}, so it has no vector "
                "for each token. Ask for another representation."
            )
        return states

    @cached_property
    @torch.no_grad()
    def _block_inputs_that_are_layers(self) -> int:
        """How many of the first blocks take `hidden_states[N]` as input, tested on a few tokens."""
        with suppress(NoDecoder), refusing("its blocks cannot be followed"):
            ids = torch.arange(5, 8, device=device_of(self.encoder))[None]
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), **self.options}
            *layers, _ = self.encoder(**inputs, output_hidden_states=True).hidden_states
            seen: dict[int, Tensor] = {}
            self._block_inputs(inputs, range(len(layers)), seen.__setitem__)
            same = {n for n in seen if torch.equal(seen[n].cpu(), layers[n].cpu())}
            return next(n for n in count() if n not in same)
        return 0

    def _block_inputs(self, inputs: dict[str, Any], wanted: Collection[int], keep: Keep) -> None:
        calls, left = count(), set(wanted)

        def note(states: Tensor) -> None:
            if (number := next(calls)) in left:
                keep(number, states)
                left.remove(number)
            if not left:
                raise _FarEnough

        blocks = list(blocks_of(self.encoder)) if left - {LAST} else []
        with hooked(*((Input(block), note) for block in blocks)), suppress(_FarEnough):
            output = self.encoder(**inputs)
            if LAST in left:
                keep(LAST, output.last_hidden_state)
