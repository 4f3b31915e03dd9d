"""How likely a model finds each of some replies, after a dialog that it reads only once."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from trainables.data.records import OTHER_SPEAKER, Dialog, Message, dialog_of
from trainables.models.budgets import LOGITS_AT_ONCE, TOKENS_AT_ONCE
from trainables.models.dialog_model import DialogModel
from trainables.models.hooks import Input, Output, hooked
from trainables.models.likelihood import keep_logits_exact
from trainables.models.text.tokens import Source
from trainables.training.batches import in_halves, padded

Ids = tuple[int, ...]
Hooks = AbstractContextManager[Any]
# Opens hooks for some prompts, by their numbers. The mask [rows, tokens] is their last turn.
Edit = Callable[[np.ndarray, Tensor], Hooks]
# For some rows of a batch, each with a stem: the logits before the stem and after each token.
Continuation = Callable[[Tensor, Tensor], Tensor]


def prompts_of(model: DialogModel, dialogs: Sequence[Dialog], room: int) -> list[Source]:
    """What the model reads before it replies to each dialog, with `room` left for the reply."""
    if model.family.kind != "decoder":
        return model.sources(dialogs)
    answered = ((*d, Message(OTHER_SPEAKER.get(d[-1].role, "assistant"), "a")) for d in dialogs)
    prompts = []
    for layout, (*turns, _) in model.read(answered):
        closing, positions = layout.separator(len(turns) - 1), layout.positions - room
        prompts.append(replace(layout, closing=closing, positions=positions).source(turns))
    return prompts


def ids_of(model: DialogModel, replies: Sequence[str]) -> list[Ids]:
    """Each reply's tokens and the one that ends it, within a quarter of the positions."""
    found, is_causal = [], model.family.kind == "decoder"
    for *_, (layout, turns, _) in model.reader.passages(dialog_of(["a", r]) for r in replies):
        end = layout.separator(1)[:1] if is_causal else [model.tokenizer.eos_token_id]
        found.append((*turns[-1], *end)[: layout.positions // 4])
    return found


def batches_of(prompts: Sequence[Source], rows: int, tokens: int) -> Iterator[np.ndarray]:
    """The numbers of up to `rows` prompts that are equally long, so that none is padded."""
    lengths = np.array([prompt.length for prompt in prompts])
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        size = max(1, min(rows, tokens // length))
        yield from np.split(alike, range(size, len(alike), size))


def tensors_of(prompts: Sequence[Source], device: torch.device) -> tuple[Tensor, Tensor]:
    """The ids of equally long prompts, and the mask of their last turn."""
    ids = torch.from_numpy(np.stack([prompt.row for prompt in prompts])).to(device)
    borders = ids.new_tensor([len(prompt.opening) + prompt.border for prompt in prompts])
    return ids, torch.arange(ids.shape[1], device=device) >= borders[:, None]


def stems_of(replies: Sequence[Ids]) -> list[Ids]:
    """The fewest rows that hold every reply without its last token. A model must read those."""
    ordered = sorted({reply[:-1] for reply in replies})
    following = [*ordered[1:], None]
    return [a for a, b in zip(ordered, following, strict=True) if b is None or b[: len(a)] != a]


def encoder_outputs(model: DialogModel, ids: Tensor) -> Sequence[Tensor]:
    """All that an encoder hands to its decoder, with the rows first."""
    if model.family.kind == "lstm":
        return model.network.handed_over(ids, torch.ones_like(ids))
    return [model.encoder(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state]


class Scorer:
    """Scores these replies after any prompts. Replies that begin alike share their stem."""

    def __init__(self, model: DialogModel, replies: Sequence[Ids]) -> None:
        self.model, self.network, stems = model, model.network, stems_of(replies)
        keep_logits_exact(model.network)
        self.head = model.network.get_output_embeddings()
        self.device = model.device
        holders = {s[:end]: n for n, s in enumerate(stems) for end in range(len(s) + 1)}
        self.stems = padded(stems)[0][:, : max(map(len, stems))].to(self.device)
        self.stem_of = torch.tensor([holders[reply[:-1]] for reply in replies], device=self.device)
        self.tokens, self.is_real = (each.to(self.device) for each in padded(replies))
        # How many pairs of a prompt and a stem have room for their logits.
        self.rows = max(1, LOGITS_AT_ONCE // (4 * len(self.head.weight) * self.tokens.shape[1]))

    def batches(self, prompts: Sequence[Source]) -> list[np.ndarray]:
        return list(
            batches_of(prompts, self.rows // len(self.stems), TOKENS_AT_ONCE[self.device.type])
        )

    def __call__(
        self, prompts: Sequence[Source], batch: np.ndarray, edit: Edit | None = None
    ) -> Tensor:
        """[batch, replies]: log-likelihoods."""
        return torch.cat(in_halves(lambda part: self._scores(prompts, part, edit), batch))

    @torch.no_grad()
    def _scores(self, prompts: Sequence[Source], batch: np.ndarray, edit: Edit | None) -> Tensor:
        ids, turn = tensors_of([prompts[n] for n in batch], self.device)

        def editing(rows: Tensor, later: int = 0) -> Hooks:
            own = batch[rows.cpu().numpy()], pad(turn[rows], (0, later))
            return edit(*own) if edit else nullcontext()

        logits_after = self._read(ids, editing)
        found = torch.zeros(len(ids), len(self.tokens), device=self.device)
        places = torch.arange(self.tokens.shape[1], device=self.device)
        for some in torch.arange(len(self.stems), device=self.device).split(self.rows):
            rows = torch.arange(len(ids), device=self.device).repeat_interleave(len(some))
            logits = logits_after(rows, self.stems[some].repeat(len(ids), 1))
            logs = logits.log_softmax(-1, dtype=torch.float32).unflatten(0, (len(ids), -1))
            own = torch.isin(self.stem_of, some)
            tokens = logs[:, self.stem_of[own, None] - some[0], places, self.tokens[own]]
            found[:, own] = tokens.where(self.is_real[own], 0).sum(-1)
        return found.cpu()

    def _read(self, ids: Tensor, editing: Callable[..., Hooks]) -> Continuation:
        if self.model.family.kind != "decoder":
            with editing(torch.arange(len(ids))):
                encoded = encoder_outputs(self.model, ids)
            return lambda rows, stems: self._decoded(ids, encoded, rows, stems)
        if not self._cache_is_sound:
            return lambda rows, stems: self._whole(ids[rows], stems, editing(rows, stems.shape[1]))
        with editing(torch.arange(len(ids))):
            output = self._last(1, input_ids=ids, use_cache=True)
        return lambda rows, stems: self._continued(output, rows, stems)

    def _last(self, count: int, **inputs: Any) -> Any:
        """The network's output, with the logits of only so many last tokens.

        They are computed in fp32: some models' logits are in the hundreds, where bf16 steps by 2.
        """
        kept: list[Tensor] = []

        def keep(states: Tensor) -> Tensor:
            kept.append(states[:, -count:].float())
            return kept[0][:0]

        def exact(_: Tensor) -> Tensor:
            with torch.autocast(self.device.type, enabled=False):
                return self.head.forward(kept[0])

        with hooked((Input(self.head), keep), (Output(self.head), exact)):
            return self.network(**inputs)

    def _continued(self, output: Any, rows: Tensor, stems: Tensor) -> Tensor:
        if not stems.shape[1]:
            return output.logits[rows]
        cache = copy.deepcopy(output.cache)
        cache.reorder_cache(rows)
        later = self._last(stems.shape[1], input_ids=stems, cache=cache, use_cache=True)
        return torch.cat([output.logits[rows], later.logits], 1)

    def _whole(self, ids: Tensor, stems: Tensor, hooks: Hooks) -> Tensor:
        with hooks:
            both = torch.cat([ids, stems], 1)
            return self._last(1 + stems.shape[1], input_ids=both, use_cache=False).logits

    def _decoded(
        self, ids: Tensor, encoded: Sequence[Tensor], rows: Tensor, stems: Tensor
    ) -> Tensor:
        start = [self.network.config.decoder_start_token_id, *self.model.layout.opening]
        return self._last(
            1 + stems.shape[1],
            input_ids=None,
            attention_mask=torch.ones_like(ids[rows]),
            encoder_outputs=tuple(part.to(rows.device)[rows] for part in encoded),
            decoder_input_ids=torch.cat([stems.new_tensor(start).expand(len(rows), -1), stems], 1),
            use_cache=False,
        ).logits

    @cached_property
    def _cache_is_sound(self) -> bool:
        """Whether several tokens can follow a cache, by a trial. Many recurrent blocks take one."""
        ids = torch.arange(5, 11, device=self.device)[None] % len(self.head.weight)
        with suppress(Exception), torch.autocast(self.device.type, enabled=False):
            output = self._last(1, input_ids=ids[:, :3], use_cache=True)
            found = self._continued(output, ids.new_zeros(2), ids[:, 3:].repeat(2, 1))[1]
            [whole] = self._whole(ids[:, :3], ids[:, 3:], nullcontext())
            error = float((found - whole).abs().max() / whole.abs().max())
            return not self.model.layers.short and error < self.model.layers.rounding
        return False
