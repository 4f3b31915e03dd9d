"""The loss of a dialog model on its responses, token by token."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn.functional import cross_entropy

from trainables.models.responses import UNSCORED, Responses
from trainables.training.batches import by_length


class Totals(NamedTuple):
    """Sums per dialog, so that any set of dialogs is divided once."""

    nats: np.ndarray
    tokens: np.ndarray


def token_losses(network: Any, batch: Mapping[str, Tensor]) -> Tensor:
    """One loss per scored token, row after row.

    Logits are computed for those tokens alone: a hook hands the output layer only their states,
    and each family's own forward pass still applies its scale or bias.
    """
    inputs = {name: tensor.to(network.device) for name, tensor in batch.items()}
    labels = inputs.pop("labels")
    scored = labels != UNSCORED
    output_layer = network.get_output_embeddings()
    with output_layer.register_forward_pre_hook(lambda _, states: states[0][scored][None]):
        logits = network(**inputs, use_cache=False).logits[0]
    return cross_entropy(logits.float(), labels[scored], reduction="none")


@torch.no_grad()
def totals(network: Any, responses: Responses, rows_at_once: int, on: Accelerator) -> Totals:
    network.eval()
    dialog_of_row = responses.rows[:, 0]
    nats, tokens = sums = np.zeros((2, dialog_of_row[-1] + 1))
    for rows in by_length(responses.lengths, rows_at_once)[on.process_index :: on.num_processes]:
        batch = responses.batch(rows)
        with on.autocast():
            losses = token_losses(network, batch)
        dialogs = np.repeat(dialog_of_row[rows], (batch["labels"] != UNSCORED).sum(1).numpy())
        np.add.at(nats, dialogs, losses.cpu().numpy())
        np.add.at(tokens, dialogs, 1)
    return Totals(*on.reduce(torch.from_numpy(sums).to(on.device), "sum").cpu().numpy())
