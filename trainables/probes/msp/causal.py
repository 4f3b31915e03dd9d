"""A copy of any stack of blocks, run on soft tokens so that no token sees a later one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainables.models.hooks import Input, Output, hooked
from trainables.models.stacks import NoDecoder, blocks_of, copied, refusing
from trainables.probes.methods import SOFT_TOKENS

AfterBlock = Callable[[int, Tensor], Tensor]  # takes a block's number and its output
# The ways to make a stack causal, cheapest first. A decoder already is; most encoders take a mask.
# The rest, such as DeBERTa, are run once for each token, on the tokens up to that one.
WAYS = ("as it is", "masked", "token by token")


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask to add to attention scores. transformers may silently misread other kinds of mask."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)


def no_padding(batch: int, length: int, device: torch.device) -> Tensor:
    """A mask of ones. Without a mask, transformers waits for the GPU to look for packed inputs."""
    return torch.ones(batch, length, dtype=torch.long, device=device)


class CausalCopy(nn.Module):
    """A causal copy of a stack's first `layers` blocks, or of all of them.

    Its widths, and which of `WAYS` makes it causal, are found by running it.
    """

    def __init__(self, stack: Any, layers: int | None) -> None:
        super().__init__()
        rows, self.input_width = stack.get_input_embeddings().weight.shape
        self.word = rows // 2  # the id that every soft token goes by; special tokens lie elsewhere
        self.way = WAYS[0]
        widths: list[tuple[int, int]] = []

        def measure(block: int, stream: Tensor) -> Tensor:
            if stream.shape[:-1] != (2, SOFT_TOKENS):
                raise NoDecoder("its blocks do not pass on one vector for each token")
            widths.append((block, stream.shape[-1]))
            return stream

        with torch.no_grad(), refusing("a copy of its blocks does not run on soft tokens"):
            self.stack = copied(stack, layers, _without_vocabulary(stack, self.word)).eval()
            self.stack.config.use_cache = False
            self.blocks = list(blocks_of(self.stack))  # a plain list, so they are not held twice
            if layers and len(blocks_of(stack)) == 1:  # ALBERT runs one block again and again
                self.stack.config.num_hidden_layers = min(layers, stack.config.num_hidden_layers)
            self.output_width = self(self._noise(2), measure).shape[-1]
        if not widths or len(widths) != (layers or len(widths)):
            raise NoDecoder(f"a copy of {layers or 'all'} of its blocks runs {len(widths)}")
        self.block_widths = dict(widths)
        for way in WAYS:
            self.way = way
            with suppress(NoDecoder), refusing("it does not run this way"):
                if self._is_causal():
                    return
        raise NoDecoder("it cannot be made causal, so the sources would leak between soft tokens")

    def forward(self, tokens: Tensor, after_block: AfterBlock = lambda _, stream: stream) -> Tensor:
        """[batch, tokens, output width], from vectors that take the place of word embeddings."""
        batch, length, _ = tokens.shape
        if self.way == "token by token":
            passes = (self._run(tokens[:, : n + 1], None, after_block) for n in range(length))
            return torch.stack([outputs[:, -1] for outputs in passes], 1)
        earlier = tokens.new_ones(batch, 1, length, length, dtype=torch.bool).tril()
        mask = additive(earlier, tokens.dtype) if self.way == "masked" else None
        return self._run(tokens, mask, after_block)

    def _run(self, tokens: Tensor, mask: Tensor | None, after_block: AfterBlock) -> Tensor:
        """The tokens replace the word table's output, since some stacks scale only that output."""
        ids = torch.full(tokens.shape[:2], self.word, device=tokens.device)
        mask = no_padding(len(ids), ids.shape[1], ids.device) if mask is None else mask
        with hooked(
            (Output(self.stack.get_input_embeddings()), lambda _: tokens.clone()),
            *((Output(block), partial(after_block, n)) for n, block in enumerate(self.blocks)),
        ):
            return self.stack(input_ids=ids, attention_mask=mask)[0]

    def _noise(self, batch: int) -> Tensor:
        return torch.randn(batch, SOFT_TOKENS, self.input_width)

    @torch.enable_grad()
    def _is_causal(self) -> bool:
        """In example i, the outputs up to token i must have no gradient for the later tokens."""
        tokens = self._noise(SOFT_TOKENS).requires_grad_()
        earlier = torch.ones(SOFT_TOKENS, SOFT_TOKENS, dtype=torch.bool).tril()
        outputs = self(tokens)[earlier]
        [gradient] = torch.autograd.grad(outputs, tokens, torch.randn_like(outputs))
        return not gradient[~earlier].any()


class _OneWord(nn.Module):
    """Stands in for a table in which only one word is ever looked up."""

    weight: Tensor

    def __init__(self, row: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", row.clone()[None], persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.weight.repeat(*ids.shape, 1)


def _without_vocabulary(stack: Any, word: int) -> dict[nn.Module, nn.Module | None]:
    """A stand-in for each table that is read by word. Gemma 4 has a second, for its blocks."""
    ids, words = torch.full((1, SOFT_TOKENS), word), stack.get_input_embeddings()
    tables = [part for part in stack.modules() if isinstance(part, nn.Embedding) or part is words]
    asked: dict[nn.Module, Tensor] = {}
    rows: dict[nn.Module, Tensor] = {}
    with hooked(
        *((Input(table), partial(asked.__setitem__, table)) for table in tables),
        *((Output(table), partial(rows.__setitem__, table)) for table in tables),
    ):
        stack(input_ids=ids)
    return {
        table: _OneWord(rows[table][0, 0])
        for table, given in asked.items()
        if isinstance(given, Tensor) and torch.equal(given, ids)
    }
