"""The memory of a job, counted by running the model's own code on fake tensors.

Those have a shape and a type but no data, so this takes seconds for a model of any size.
"""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import masking_utils
from transformers.initialization import no_init_weights

from trainables.models import budgets, placing
from trainables.models.checkpoint import adapters
from trainables.models.dialog_model import DialogModel, freeze
from trainables.models.hooks import Output, hooked
from trainables.models.likelihood import keep_logits_exact, losses_at
from trainables.models.shapes import Lora
from trainables.models.stacks import blocks_of, stack_of, weights_in
from trainables.probes.methods import SOFT_TOKENS
from trainables.probes.msp.cross_attention import CrossAttention
from trainables.probes.msp.decoder import attend
from trainables.training.device import choose_plain_attention

Shape = tuple[int, int]  # of a batch: its rows, and the tokens of each
AMPLE = 20  # with so many times its weights free, a model has room for any batch

_TOKEN_BYTES = weakref.WeakKeyDictionary[nn.Module, dict[int, float]]()  # by the length of a row


class Uncountable(Exception):
    """The model's code needs the values of its tensors."""


class _Counter(TorchDispatchMode):
    """Follows the bytes of the tensors that are made while it is on, until they are freed."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: dict[int, int] = {}
        self.held = self.peak = 0

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call is torch.ops.aten._grouped_mm.default:  # of experts; its fake takes only bf16
            halves = (each.bfloat16() for each in args[:2])
            result = call(*halves, *args[2:], **(kwargs or {})).to(args[0].dtype)
        else:
            result = call(*args, **(kwargs or {}))
        given = {id(storage) for storage in _storages(args, kwargs)}  # a view takes no memory
        for storage in _storages(result):
            if id(storage) not in given and id(storage) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                self.held += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage))
        self.peak = max(self.peak, self.held)
        return result

    def _free(self, key: int) -> None:
        self.held -= self.alive.pop(key)


def _storages(*trees: Any) -> list[torch.UntypedStorage]:
    return [leaf.untyped_storage() for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def _peak(work: Callable[[], object]) -> int:
    with _Counter() as counter:
        work()
    return counter.peak


@contextmanager
def faked(like: Any, dtype: torch.dtype) -> Iterator[DialogModel]:
    """A model with the network's architecture, and no tokenizer. It is usable only inside."""
    needless = masking_utils._ignore_causal_mask_sdpa

    def without_padding(_: Any, *given: Any, **named: Any) -> bool:
        """transformers cannot see that a fake mask is all ones, and would build a square one."""
        return needless(None, *given, **named)

    try:
        with (
            mock.patch.object(masking_utils, "_ignore_causal_mask_sdpa", without_padding),
            torch.random.fork_rng([]),
            FakeTensorMode(allow_non_fake_inputs=True),
        ):
            with no_init_weights():
                network = type(like)._from_config(like.config, dtype=dtype)
            network.tie_weights()
            yield DialogModel(network, None)
    except Exception as error:  # a model's own code may raise anything
        raise Uncountable(error) from error


def bytes_of(module: nn.Module, *, trained: bool = False) -> int:
    return sum(w.nbytes for w in module.parameters() if w.requires_grad or not trained)


@torch.no_grad()
def encoding(model: DialogModel, precision: str, shape: Shape) -> int:
    """Like the functions below, it gives the most bytes that a batch holds beside the weights."""
    freeze(model.network)
    ids = torch.zeros(shape, dtype=torch.long)
    mask = torch.ones_like(ids)
    mask[0, -1] = model.family.kind == "decoder"  # any other model is told of its padding
    with model.autocast(precision):
        return _peak(lambda: model.encoder(ids, attention_mask=mask, **model.layers.options))


@torch.no_grad()
def scoring(model: DialogModel, shape: Shape) -> int:
    freeze(model.network)
    keep_logits_exact(model.network)
    return _peak(lambda: _loss(model, shape))


def fine_tuning(
    model: DialogModel, precision: str, shape: Shape, lora: Lora | None, *, gpu: bool
) -> int:
    """It leaves out the gradients, as `decoder_probe` does."""
    if lora:
        # torch cannot move a fake module. peft would move an adapter, and then back to fp32.
        with mock.patch.object(nn.Module, "to", lambda module, *_, **__: module):
            adapters.add(model.network, lora, 0.1, None)
    return _step(model.network, lambda: _loss(model, shape), precision, gpu)


def decoder_probe(
    model: DialogModel,
    precision: str,
    shape: Shape,
    layers: int | None,
    *,
    trained: bool,
    gpu: bool,
) -> tuple[nn.Module, int]:
    """The blocks of a probe, and its batch. Building a real one takes trials that need data."""
    stack, width = stack_of(model.network), model.word_table.weight.shape[1]
    blocks = blocks_of(stack)
    del blocks[layers or len(blocks) :]
    has_its_own = model.network.config.is_encoder_decoder
    added = [] if has_its_own else [CrossAttention(width, width, 8, 0.0) for _ in blocks]
    stack.requires_grad_(False)
    probe = nn.ModuleList([*blocks, *added]).requires_grad_(trained)

    def loss() -> Tensor:
        soft_tokens = torch.zeros(SOFT_TOKENS, width, requires_grad=True)
        states, mask = torch.zeros(*shape, width), torch.zeros(shape[0], 1, SOFT_TOKENS, shape[1])
        if has_its_own:
            return attend(stack, soft_tokens, states, mask[:, 0].bool()).sum()
        attentions = (partial(each, states=states, mask=mask) for each in added)
        with hooked(*zip(map(Output, blocks), attentions, strict=True)):
            return stack(inputs_embeds=soft_tokens.expand(shape[0], -1, -1), use_cache=False)[
                0
            ].sum()

    return probe, _step(nn.ModuleList([stack, *added]), loss, precision, gpu)


def _loss(model: DialogModel, shape: Shape) -> Tensor:
    ids = torch.zeros(shape, dtype=torch.long)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if model.family.kind != "decoder":  # a response is a part of the length of its history
        inputs["decoder_input_ids"] = ids = ids[:, : math.ceil(shape[1] / 4)]
    return losses_at(model.network, inputs, torch.arange(ids.numel()), ids.flatten()).sum()


def _step(module: nn.Module, loss: Callable[[], Tensor], precision: str, gpu: bool) -> int:
    if precision == "bf16" and not gpu:
        choose_plain_attention(module)

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            found = loss()
        found.backward()

    with torch.enable_grad():
        module.train()
        return max(0, _peak(step) - bytes_of(module, trained=True))


def tokens_at_once(model: DialogModel, precision: str, lengths: np.ndarray) -> int:
    """How many tokens a batch of rows of these lengths may have, given the memory that is free."""
    network, dtype = model.network, model.word_table.weight.dtype
    most = budgets.TOKENS_AT_ONCE[model.device.type]
    most = budgets.TOKENS_IF_OFFLOADED if placing.is_offloaded(network) else most
    free = min(map(placing.free_memory, set(placing.devices_of(network))))
    if free > AMPLE * weights_in(network) * dtype.itemsize:
        return most
    length = 2 ** round(math.log2(max(1, np.median(lengths))))
    if length not in (known := _TOKEN_BYTES.setdefault(network, {})):
        known[length] = _token_bytes(network, dtype, precision, (max(1, most // length), length))
    return budgets.tokens_within(free, known[length], most)


def _token_bytes(like: Any, dtype: torch.dtype, precision: str, shape: Shape) -> float:
    try:
        with faked(like, dtype) as model:
            return encoding(model, precision, shape) / math.prod(shape)
    except Uncountable:  # a batch that does not fit is split
        return 1
