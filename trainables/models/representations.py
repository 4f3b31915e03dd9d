"""What a frozen model makes of an example: a vector per token, and one pooled vector."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from trainables.models.dialog_model import DialogModel
from trainables.models.layers import LAST
from trainables.models.readout import Readout
from trainables.models.text.prefixes import Batch
from trainables.training.device import sent


class Represented(NamedTuple):
    """Both are in main memory."""

    tokens: Tensor | None  # [rows, tokens, width]; None where there is only a pooled vector
    pooled: Tensor  # [sources, features]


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


def pooling(batch: Batch, name: str, *, has_history: bool) -> Callable[[Tensor], Tensor]:
    """A function from the rows' vectors to [sources, means * width], in fp32.

    Without `has_history` two means would be the same, and only one is kept. A history without
    tokens, or under `words` without words, counts as absent. Such a current turn pools to zeros.

    Each mean is a difference of running sums, so a token is added once for all the examples that
    have it in their history.
    """
    start, border, end = batch.spans.T
    places = np.flatnonzero(batch.is_word if name in ("words", "last") else batch.mask.numpy())
    if name == "last":
        before = np.append(-1, places)[places.searchsorted(end)]
        places, border = np.unique(before[before >= border]), np.maximum(before, border)
    spanned = (start, border), (border, end), (start, end)
    history, current, whole = (places.searchsorted(np.column_stack(span)) for span in spanned)
    history = np.where(np.diff(history) > 0, history, current)
    both = [whole if name == "cumulative" else history, current][0 if has_history else 1 :]
    spans = np.concatenate({"last": [current], "whole": [whole]}.get(name, both), 1).reshape(-1, 2)
    cuts = np.union1d(spans, 0)
    indices = [*map(torch.from_numpy, (places, cuts, *cuts.searchsorted(spans.T)))]
    counts = torch.from_numpy(np.diff(spans).clip(min=1))

    def pool(vectors: Tensor) -> Tensor:
        tokens, starts, low, high, sizes = (sent(t, vectors.device) for t in (*indices, counts))
        sums = embedding_bag(tokens, vectors.flatten(0, 1).float(), starts, mode="sum")
        running = pad(sums.T, (1, 0)).cumsum(1, dtype=torch.float64).T.contiguous()
        return ((running[high] - running[low]) / sizes).float().view(len(batch.spans), -1)

    return pool


def represent(
    model: DialogModel,
    batch: Batch,
    names: Collection[str],
    *,
    has_history: bool,
    per_token: Collection[str] | None = None,
) -> dict[str, Represented]:
    """Each of the named representations, from one pass of the encoder. Only those `per_token`
    come with their tokens, and by default all do.

    A layer is pooled and leaves the device as soon as it is computed. The opening tokens are read
    but belong to no turn, so they are left out of the result.
    """
    ids, mask = sent(batch.ids, model.device), sent(batch.mask, model.device)
    readouts = {name: Readout.of(name) for name in names}
    parts = {part for readout in readouts.values() for part in _parts_of(readout)}
    pools = {p: pooling(batch, p, has_history=has_history) for p in {p.pooling for p in parts}}
    found, devices = dict[Readout, Represented](), set[torch.device]()

    def keep(vectors: str, states: Tensor) -> None:
        devices.add(states.device)
        for part in (part for part in parts if part.vectors == vectors):
            is_asked = per_token is None or part.name in per_token
            tokens = _fetched(_without_openings(states, batch)) if is_asked else None
            found[part] = Represented(tokens, _fetched(pools[part.pooling](states)))

    deeper = {part.vectors for part in parts} - {"embeddings"}
    if any(part.vectors == "embeddings" for part in parts):
        keep("embeddings", model.embed(ids))
    if deeper and model.family.kind == "lstm":
        # In bf16 a cell stops counting at 256, and a saturated unit has few values left.
        with torch.autocast(ids.device.type, enabled=False):
            outputs, *last = model.network.encode(ids, mask)
        hidden, cell = (state.transpose(0, 1).flatten(1) for state in last)
        for part in (part for part in parts if part.vectors == "states"):  # all that it hands over
            first = pools[part.pooling](outputs) if model.network.config.attention else hidden
            found[part] = Represented(None, torch.cat([first, cell], 1).cpu())
    elif deeper:
        depths = {LAST if (n := Readout(name).layer) is None else n: name for name in deeper}
        model.layers.read(ids, mask, depths, lambda depth, states: keep(depths[depth], states))
    for device in (device for device in devices if device.type == "cuda"):
        torch.cuda.synchronize(device)
    return {name: _checked(name, [found[p] for p in _parts_of(r)]) for name, r in readouts.items()}


def _parts_of(readout: Readout) -> list[Readout]:
    vectors = ("embeddings", "states") if readout.vectors == "combined" else (readout.vectors,)
    return [Readout(each, readout.pooling) for each in vectors]


def _without_openings(states: Tensor, batch: Batch) -> Tensor:
    start, _, end = batch.spans[batch.rows].T
    places = (start[:, None] + np.arange((end - start).max())).clip(max=batch.ids.numel() - 1)
    return states.flatten(0, 1)[sent(torch.from_numpy(places), states.device)]


def _fetched(tensor: Tensor) -> Tensor:
    """A copy from a GPU is queued, and is there once the device has been synchronized."""
    return tensor.to("cpu", non_blocking=True)


def _checked(name: str, parts: list[Represented]) -> Represented:
    """The parts as one. A mean is finite only if all its tokens are, so that check is enough."""
    whole = Represented(None, torch.cat([p.pooled for p in parts], 1)) if parts[1:] else parts[0]
    if not np.isfinite(whole.pooled.detach().numpy()).all():
        raise ArithmeticError(
            f"the model's `{name}` holds values that are not numbers (NaN or infinity), so nothing "
            "can be probed; its weights are damaged or have diverged"
        )
    return whole
