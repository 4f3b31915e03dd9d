"""What a frozen model makes of an example: a vector per token, and one pooled vector."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.nn.utils.rnn import pad_sequence

from trainables.models.dialog_model import DialogModel
from trainables.models.layers import LAST
from trainables.models.readout import Readout
from trainables.models.text.prefixes import share_prefixes
from trainables.models.text.tokens import Source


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


def pooling(masks: Tensor, positions: Tensor, device: torch.device) -> Callable[[Tensor], Tensor]:
    """A function from the rows' vectors to [sources, means * width]: the mean under each mask."""
    tokens = positions[:, None].expand_as(masks)[masks].to(device)
    counts = masks.sum(-1).flatten()
    starts = (counts.cumsum(0) - counts).to(device)

    def pool(vectors: Tensor) -> Tensor:
        found = embedding_bag(tokens, vectors.flatten(0, 1).float(), starts, mode="mean")
        return found.view(len(masks), -1)

    return pool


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
    rows = share_prefixes(model, sources)
    ids, mask, positions = (part.to(device) for part in rows)
    readouts = {name: Readout.of(name) for name in names}
    masks = pooling_masks(sources, has_history=has_history)
    asked = {readout.pooling for readout in readouts.values()}
    pools = {name: pooling(masks[name], rows.positions, device) for name in asked}
    vectors = _vectors(model, ids, mask, {readout.vectors for readout in readouts.values()})

    def pooled(name: str, pool: Callable[[Tensor], Tensor]) -> Tensor:
        if name == "combined":
            return torch.cat([pooled("embeddings", pool), pooled("states", pool)], 1)
        if name == "states" and "cell" in vectors:  # whatever an LSTM's decoder is handed
            first = pool(vectors[name]) if model.network.config.attention else vectors["hidden"]
            return torch.cat([first, vectors["cell"]], 1)
        return pool(vectors[name])

    only_pooled = {"combined", "states"} if "cell" in vectors else {"combined"}
    found = {}
    for name, readout in readouts.items():
        tokens = None
        if readout.vectors not in only_pooled and (per_token is None or name in per_token):
            tokens = vectors[readout.vectors].flatten(0, 1)[positions]
        found[name] = Represented(tokens, pooled(readout.vectors, pools[readout.pooling]))
    return _finite(found, names)


def _vectors(model: DialogModel, ids: Tensor, mask: Tensor, names: set[str]) -> dict[str, Tensor]:
    """The named vectors [rows, tokens, width], and an LSTM's last `hidden` and `cell` states."""
    found = {"embeddings": model.embed(ids)}
    deeper = {"states" if name == "combined" else name for name in names} - {"embeddings"}
    if deeper and model.family.kind == "lstm":
        # In bf16 a cell stops counting at 256, and a saturated unit has few values left.
        with torch.autocast(ids.device.type, enabled=False):
            found["states"], *last = model.network.encode(ids, mask)
        found["hidden"], found["cell"] = (state.transpose(0, 1).flatten(1) for state in last)
    elif deeper:
        depths = {name: LAST if (n := Readout(name).layer) is None else n for name in deeper}
        layers = model.layers.read(ids, mask, set(depths.values()))
        found |= {name: layers[depth] for name, depth in depths.items()}
    return found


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
