"""What a frozen model makes of an example: a vector per token, and one pooled vector."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainables.models.dialog_model import DialogModel
from trainables.models.layers import LAST
from trainables.models.prefixes import hosts_of, row_of
from trainables.models.readout import Readout
from trainables.models.tokens import Source
from trainables.training.batches import padded


class Represented(NamedTuple):
    tokens: Tensor | None  # [batch, tokens, width]; None where there is only a pooled vector
    pooled: Tensor  # [batch, features]


def source_masks(borders: Tensor, lengths: Tensor, width: int) -> Tensor:
    """[batch, 3, width]: the tokens of the history, of the current turn, and of both.

    The history of a single turn is the turn itself.
    """
    at = torch.arange(width, device=lengths.device)
    everything = at < lengths[:, None]
    current = everything & (at >= borders[:, None])
    history = torch.where(borders[:, None] > 0, everything & ~current, current)
    return torch.stack([history, current, everything], 1)


def means(tokens: Tensor, masks: Tensor) -> Tensor:
    """[batch, masks, width]: the mean of the tokens under each mask."""
    with torch.autocast(tokens.device.type, enabled=False):
        return masks.float() @ tokens.float() / masks.sum(-1, keepdim=True).clamp(min=1)


def pooling_masks(sources: Sequence[Source], *, has_history: bool) -> dict[str, Tensor]:
    """By pooling, [batch, means, tokens]: the tokens of each mean in a pooled vector.

    Without `has_history` both means would be the same, and only one is kept. Under `words`, a
    history without words counts as absent, and a current turn without words pools to zeros.
    """
    words = pad_sequence([torch.from_numpy(source.is_word) for source in sources], batch_first=True)
    borders, lengths = torch.tensor([(source.border, len(source.ids)) for source in sources]).T
    sources_read = source_masks(borders, lengths, words.shape[1])
    sides = sources_read[:, :2]
    history, current = (sides & words[:, None]).unbind(1)
    history = torch.where(history.any(1, keepdim=True), history, current)
    last = current & (current.cumsum(1) == current.sum(1, keepdim=True))
    first = 0 if has_history else 1
    return {
        "": sides[:, first:],
        "words": torch.stack([history, current], 1)[:, first:],
        "last": last[:, None],
        "whole": sources_read[:, 2:],
        "cumulative": sources_read[:, [2, 1]][:, first:],
    }


def represent(
    model: DialogModel,
    sources: Sequence[Source],
    names: Collection[str],
    *,
    has_history: bool,
    per_token: Collection[str] | None = None,
) -> dict[str, Represented]:
    """Each of the named representations, from one pass of the encoder. Only those `per_token`
    come with their tokens, and by default all do.

    The opening tokens are read but belong to no turn, so they are left out of the result.
    """
    device = model.word_table.weight.device
    hosts, row = np.unique(hosts_of(model, sources), return_inverse=True)
    ids, mask = (part.to(device) for part in padded([row_of(model, sources[n]) for n in hosts]))
    firsts = torch.tensor([len(model.opening_of(source)) for source in sources])
    own = firsts[:, None] + torch.arange(max(len(source.ids) for source in sources))
    own = own.clamp(max=ids.shape[1] - 1)  # where each source lies in its row
    seat = _seats(row)
    readouts = {name: Readout.of(name) for name in names}
    masks = {  # [rows, seats, means, tokens]
        pooling: _in_rows(sides, own, row, seat, ids.shape[1]).to(device)
        for pooling, sides in pooling_masks(sources, has_history=has_history).items()
        if any(readout.pooling == pooling for readout in readouts.values())
    }
    rows, seats, own = (torch.as_tensor(index, device=device) for index in (row, seat, own))
    kept = {readouts[name] for name in (names if per_token is None else per_token)}

    def pooled(tokens: Tensor, pooling: str, *, keep: bool = False) -> Represented:
        found = means(tokens, masks[pooling].flatten(1, 2))
        by_seat = found.view(*masks[pooling].shape[:2], -1)
        return Represented(tokens[rows[:, None], own] if keep else None, by_seat[rows, seats])

    vectors = {"embeddings": model.embed(ids)}
    hidden = cell = None
    if deeper := {readout.vectors for readout in readouts.values()} - {"embeddings"}:
        if model.family.kind == "lstm":  # whatever the decoder is handed
            # In bf16 a cell stops counting at 256, and a saturated unit has few values left.
            with torch.autocast(device.type, enabled=False):
                vectors["states"], *last = model.network.encode(ids, mask)
            hidden, cell = (state.transpose(0, 1).flatten(1) for state in last)
        else:
            numbers = {name: Readout(name).layer for name in deeper}
            depths = {name: LAST if n is None else n for name, n in numbers.items()}
            layers = model.layers.read(ids, mask, set(depths.values()))
            for name, depth in depths.items():
                vectors["states" if depth == LAST else name] = layers[depth]

    def read(name: str, pooling: str) -> Represented:
        if name == "combined":
            both = [read(half, pooling).pooled for half in ("embeddings", "states")]
            return Represented(None, torch.cat(both, 1))
        if hidden is not None and cell is not None and name == "states":
            attends = model.network.config.attention
            first = pooled(vectors[name], pooling).pooled if attends else hidden
            return Represented(None, torch.cat([first, cell], 1))
        return pooled(vectors[name], pooling, keep=(name, pooling) in kept)

    return _finite({name: read(*readout) for name, readout in readouts.items()}, names)


def _seats(rows: np.ndarray) -> np.ndarray:
    """For each source, how many before it share its row."""
    counters: dict[int, Iterator[int]] = defaultdict(count)
    return np.array([next(counters[row]) for row in rows.tolist()])


def _in_rows(masks: Tensor, own: Tensor, row: np.ndarray, seat: np.ndarray, length: int) -> Tensor:
    """The sources' masks [sources, means, tokens], moved to their places in the rows."""
    placed = torch.zeros(row.max() + 1, seat.max() + 1, masks.shape[1], length, dtype=torch.bool)
    source, mean, token = masks.nonzero().numpy().T
    placed[row[source], seat[source], mean, own[source, token]] = True
    return placed


def _finite(found: dict[str, Represented], names: Collection[str]) -> dict[str, Represented]:
    """`found`, after a check for NaN and infinity.

    A mean is finite only if all its tokens are, so checking the pooled vectors is enough.
    """
    ordered = sorted(names)
    finite = torch.stack([found[name].pooled.isfinite().all() for name in ordered]).tolist()
    if not all(finite):
        raise ArithmeticError(
            f"the model's `{ordered[finite.index(False)]}` holds values that are not numbers (NaN "
            "or infinity), so nothing can be probed; its weights are damaged or have diverged"
        )
    return found
