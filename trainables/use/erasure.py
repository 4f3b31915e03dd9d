"""Where a model's states are erased, and fitting an eraser for each of those places.

A reply would read around a single block, so a decoder is erased at the input of every block. An
encoder-decoder is erased in all that its encoder hands over.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from trainables.models import replies
from trainables.models.budgets import TOKENS_AT_ONCE
from trainables.models.dialog_model import DialogModel
from trainables.models.hooks import Call, Input, Output, hooked
from trainables.models.stacks import blocks_of
from trainables.models.text.tokens import Source
from trainables.training import progress
from trainables.use import leace

TRUE = 0  # the number of the true labelling; the others are permuted

Block = Callable[[Tensor], Tensor]
T = TypeVar("T")


def places_of(model: DialogModel) -> list[Input | Output]:
    if model.family.kind == "decoder":
        return [Input(block) for block in blocks_of(model.encoder)]
    if model.family.kind == "lstm":
        return [Output(model.network.token_states), Output(model.network.last_state)]
    return [Output(model.encoder)]


def of_the_turn(states: Tensor, turn: Tensor) -> Tensor:
    """The mask of the labelled turn. An LSTM's last state stands for it as a whole."""
    return turn if states.shape[1] == turn.shape[1] else torch.ones_like(turn[:, :1])


@dataclass(frozen=True)
class Erasure:
    places: Sequence[Input | Output]
    erasers: Sequence[leace.Erasers]

    def edit(self, which: np.ndarray | None, means: Tensor) -> replies.Edit:
        """Erase each prompt by the labelling `which`, if any.

        `means` [prompts, width] receives each turn's mean at the last place, once it is erased.
        """

        def hook(place: int, rows: np.ndarray, turn: Tensor, states: Tensor) -> Tensor:
            mask, lies_on = of_the_turn(states, turn), states.device
            states = states.to(turn.device)  # the erasers are there, wherever the block is
            if which is not None:
                own = torch.from_numpy(which[rows]).to(states.device)
                states = self.erasers[place].applied(states, mask, own)
            if place == len(self.places) - 1:
                means[rows] = (
                    (states.float() * mask[..., None]).sum(1) / mask.sum(1)[:, None]
                ).cpu()
            return states.to(lies_on)

        return lambda rows, turn: hooked(
            *((place, partial(hook, n, rows, turn)) for n, place in enumerate(self.places))
        )


@torch.no_grad()
def fitted(model: DialogModel, prompts: Sequence[Source], labellings: np.ndarray) -> Erasure:
    """A block's erasers are fitted to states from which the blocks before it have been erased.

    So every batch goes through one block before any goes through the next.
    """
    device, places = model.device, places_of(model)
    batches = list(replies.batches_of(prompts, len(prompts), TOKENS_AT_ONCE[device.type]))
    inputs = [replies.tensors_of([prompts[n] for n in batch], device) for batch in batches]
    labels = torch.from_numpy(labellings[:, np.concatenate(batches)]).to(device)

    def fit(states: Sequence[Tensor]) -> leace.Erasers:
        masks = [of_the_turn(own, turn) for own, (_, turn) in zip(states, inputs, strict=True)]
        tokens = torch.cat([own.to(device)[mask] for own, mask in zip(states, masks, strict=True)])
        turns = torch.repeat_interleave(torch.cat([mask.sum(1) for mask in masks]))
        return leace.fit(tokens, turns, labels)

    if model.family.kind != "decoder":
        outputs = [replies.encoder_outputs(model, ids) for ids, _ in _reporting(inputs, "batch")]
        return Erasure(places, list(map(fit, zip(*outputs, strict=True))))
    with progress.part(0, 1, 2):
        numbered = enumerate(_reporting(inputs, "batch"))
        passes = [_recorded(model, ids, is_checked=n == 0) for n, (ids, _) in numbered]
    states, erasers = [first for first, _ in passes], []
    with progress.part(1, 1, 2):
        for block in _reporting(range(len(places)), "block"):
            erasers.append(fit(states))
            for n, (_, turn) in enumerate(inputs if block + 1 < len(places) else ()):
                true = labels.new_full((len(turn),), TRUE)
                states[n] = passes[n][1][block](
                    erasers[-1].applied(states[n].to(device), turn, true)
                )
    return Erasure(places, erasers)


def _recorded(model: DialogModel, ids: Tensor, is_checked: bool) -> tuple[Tensor, list[Block]]:
    """The first block's input, and each block as it was called for these ids."""
    blocks, calls, seen = blocks_of(model.encoder), list[Block](), list[Tensor]()
    watched = blocks if is_checked else blocks[:1]
    with hooked(
        *((Input(b), seen.append) for b in watched), *((Call(b), calls.append) for b in blocks)
    ):
        model.encoder(input_ids=ids, use_cache=False)
    steps = zip(calls, seen, seen[1:], strict=False)
    is_chain = len(calls) == len(blocks) and all(
        call(a).to(b.device).allclose(b) for call, a, b in steps
    )
    if not is_chain or seen[0].dim() != 3:
        raise ValueError("the model's blocks do not pass one vector a token from each to the next")
    return seen[0], calls


def _reporting(things: Sequence[T], name: str) -> Iterator[T]:
    for done, thing in enumerate(things, 1):
        yield thing
        progress.report(done, len(things), f"erasers, {name} {done:,} of {len(things):,}")
