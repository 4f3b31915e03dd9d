"""The loss of a dialog model on its responses, token by token."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from trainables.models.budgets import LOGITS_AT_ONCE
from trainables.models.hooks import Input, hooked
from trainables.models.text.responses import UNSCORED, Responses
from trainables.training import progress
from trainables.training.batches import by_length
from trainables.training.device import sent


class Totals(NamedTuple):
    """Loss and token sums per dialog, so that the mean over any dialogs takes one division."""

    nats: np.ndarray
    tokens: np.ndarray


def token_losses(network: Any, batch: Mapping[str, Tensor]) -> Tensor:
    """One loss per scored token, row after row.

    Logits are computed for those tokens alone: a hook hands the output layer only their states,
    and each family's own forward pass still applies its scale or bias. Where they are many, they
    are computed a chunk at a time, and again for the backward pass.
    """
    inputs = {name: sent(tensor, network.device) for name, tensor in batch.items()}
    labels = inputs.pop("labels")
    # As indices: to select by a mask, the host would have to wait for the GPU.
    scored = sent((batch["labels"] != UNSCORED).nonzero(), network.device).unbind(1)
    targets, head = labels[scored], network.get_output_embeddings()

    def logits(inputs: Mapping[str, Tensor], choose: Callable[[Tensor], Tensor]) -> Tensor:
        with hooked((Input(head), lambda states: choose(states)[None].to(head.weight.dtype))):
            return network(**inputs, use_cache=False).logits[0].float()

    at_once = max(1, LOGITS_AT_ONCE // len(head.weight))
    if len(targets) <= at_once:
        return cross_entropy(logits(inputs, lambda s: s[scored]), targets, reduction="none")

    kept: list[Tensor] = []

    def keep(states: Tensor) -> Tensor:
        kept.append(states[scored])
        return kept[0][:1]

    def losses(states: Tensor, targets: Tensor) -> Tensor:
        """The network runs on one token, whose states are replaced, and draws no dropout."""
        one_token = {name: tensor[:1, :1] for name, tensor in inputs.items()}
        with torch.random.fork_rng([states.device] if states.is_cuda else []):
            return cross_entropy(logits(one_token, lambda _: states), targets, reduction="none")

    logits(inputs, keep)
    chunks = zip(kept[0].split(at_once), targets.split(at_once), strict=True)
    return torch.cat([checkpoint(losses, *chunk, use_reentrant=False) for chunk in chunks])


def keep_logits_exact(network: Any) -> None:
    """Give bf16 weights an output layer in fp32, since rounded logits inflate a perplexity."""
    head = network.get_output_embeddings()
    if head.weight.dtype != torch.float32:
        network.set_output_embeddings(copy.deepcopy(head).float())


@torch.no_grad()
def totals(network: Any, responses: Responses, rows_at_once: int, on: Accelerator) -> Totals:
    network.eval()
    dialog_of_row = responses.rows[:, 0]
    nats, tokens = sums = np.zeros((2, dialog_of_row[-1] + 1))
    batches = by_length(responses.lengths, rows_at_once)[on.process_index :: on.num_processes]
    batches = [part for rows in batches for part in responses.apart(rows)]
    for done, rows in enumerate(batches, 1):
        batch = responses.batch(rows)
        with on.autocast():
            losses = token_losses(network, batch)
        dialogs = np.repeat(dialog_of_row[rows], (batch["labels"] != UNSCORED).sum(1).numpy())
        np.add.at(nats, dialogs, losses.cpu().numpy())
        np.add.at(tokens, dialogs, 1)
        progress.report(done, len(batches), f"batch {done:,} of {len(batches):,}")
    return Totals(*on.reduce(torch.from_numpy(sums).to(on.device), "sum").cpu().numpy())
