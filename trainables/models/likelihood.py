"""The loss of a dialog model on its responses, token by token."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import align_module_device
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear
from torch.utils.checkpoint import checkpoint

from trainables.models.budgets import LOGITS_AT_ONCE
from trainables.models.hooks import Input, hooked
from trainables.models.placing import device_of
from trainables.models.text.responses import UNSCORED, Responses
from trainables.training import progress
from trainables.training.batches import by_length, in_halves
from trainables.training.device import sent

WORDS_AT_ONCE = 8192  # rows of an output layer that are held in fp32


class Totals(NamedTuple):
    """Loss and token sums per dialog, so that the mean over any dialogs takes one division."""

    nats: np.ndarray
    tokens: np.ndarray


def token_losses(network: Any, batch: Mapping[str, Tensor]) -> Tensor:
    """One loss per scored token, row after row."""
    device = device_of(network)
    inputs = {name: sent(tensor, device) for name, tensor in batch.items()}
    # As indices: to select by a mask, the host would have to wait for the GPU.
    scored = sent((batch["labels"] != UNSCORED).flatten().nonzero().flatten(), device)
    targets = inputs.pop("labels").flatten()[scored]
    return losses_at(network, inputs, scored, targets)


def losses_at(
    network: Any, inputs: Mapping[str, Tensor], scored: Tensor, targets: Tensor
) -> Tensor:
    """The losses of the tokens whose numbers, row after row, are `scored`.

    Logits are computed for those tokens alone: a hook hands the output layer only their states,
    and each family's own forward pass still applies its scale or bias. Where they are many, they
    are computed a chunk at a time, and again for the backward pass.
    """
    head = network.get_output_embeddings()

    def own(states: Tensor) -> Tensor:
        return states.flatten(0, 1)[scored.to(states.device)]

    def logits(inputs: Mapping[str, Tensor], choose: Callable[[Tensor], Tensor]) -> Tensor:
        with hooked((Input(head), lambda states: choose(states)[None].to(head.weight.dtype))):
            return network(**inputs, use_cache=False).logits[0].float()

    at_once = max(1, LOGITS_AT_ONCE // len(head.weight))
    if len(targets) <= at_once:
        return cross_entropy(logits(inputs, own), targets, reduction="none")

    kept: list[Tensor] = []

    def keep(states: Tensor) -> Tensor:
        kept.append(own(states))
        return kept[0][:1]

    def losses(states: Tensor, targets: Tensor) -> Tensor:
        """The network runs on one token, whose states are replaced, and draws no dropout."""
        one_token = {name: tensor[:1, :1] for name, tensor in inputs.items()}
        with torch.random.fork_rng([states.device] if states.is_cuda else []):
            return cross_entropy(logits(one_token, lambda _: states), targets, reduction="none")

    logits(inputs, keep)
    chunks = zip(kept[0].split(at_once), targets.split(at_once), strict=True)
    return torch.cat([checkpoint(losses, *chunk, use_reentrant=False) for chunk in chunks])


class _Exact(nn.Module):
    """An output layer that computes in fp32, with no more than a part of its weights so."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer

    @property
    def weight(self) -> Tensor:
        return self.layer.weight

    def forward(self, states: Tensor) -> Tensor:
        layer = self.layer
        with align_module_device(layer):  # it brings offloaded weights
            states = states.to(layer.weight.device, torch.float32)
            parts = layer.weight.split(WORDS_AT_ONCE)
            logits = torch.cat([linear(states, part.float()) for part in parts], -1)
            return logits if layer.bias is None else logits + layer.bias


def keep_logits_exact(network: Any) -> None:
    """Have half-precision weights give logits in fp32, since rounded ones inflate a perplexity."""
    head = network.get_output_embeddings()
    layer = getattr(head, "base_layer", head)  # under an adapter
    if layer.weight.dtype != torch.float32 and not isinstance(layer, _Exact):
        name = next(name for name, module in network.named_modules() if module is layer)
        network.set_submodule(name, _Exact(layer))


@torch.no_grad()
def totals(network: Any, responses: Responses, rows_at_once: int, on: Accelerator) -> Totals:
    network.eval()
    dialog_of_row = responses.rows[:, 0]
    nats, tokens = sums = np.zeros((2, dialog_of_row[-1] + 1))
    batches = by_length(responses.lengths, rows_at_once)[on.process_index :: on.num_processes]
    batches = [part for rows in batches for part in responses.apart(rows)]

    def add(rows: np.ndarray) -> None:
        batch = responses.batch(rows)
        with on.autocast():
            losses = token_losses(network, batch)
        dialogs = np.repeat(dialog_of_row[rows], (batch["labels"] != UNSCORED).sum(1).numpy())
        np.add.at(nats, dialogs, losses.cpu().numpy())
        np.add.at(tokens, dialogs, 1)

    for done, rows in enumerate(batches, 1):
        in_halves(add, rows)
        progress.report(done, len(batches), f"batch {done:,} of {len(batches):,}")
    return Totals(*on.reduce(torch.from_numpy(sums).to(on.device), "sum").cpu().numpy())
