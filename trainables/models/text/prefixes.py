"""An example that is the start of another shares its row, where the model is causal."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainables.models.dialog_model import DialogModel
from trainables.models.text.tokens import Source
from trainables.training.batches import padded


class Rows(NamedTuple):
    """What the encoder reads of a batch of sources."""

    ids: Tensor  # [rows, length]
    mask: Tensor  # [rows, length]
    positions: Tensor  # [sources, tokens]: where each token lies, with the rows laid end to end


def share_prefixes(model: DialogModel, sources: Sequence[Source]) -> Rows:
    longest, row = np.unique(longest_continuations(model, sources), return_inverse=True)
    ids, mask = padded([[*sources[n].opening, *sources[n].ids] for n in longest])
    length = ids.shape[1]
    starts = torch.tensor([len(source.opening) for source in sources])
    columns = starts[:, None] + torch.arange(max(len(source.ids) for source in sources))
    return Rows(ids, mask, torch.from_numpy(row)[:, None] * length + columns.clamp(max=length - 1))


def longest_continuations(model: DialogModel, sources: Sequence[Source]) -> np.ndarray:
    """For each source, the index of the source whose row holds its states, which may be itself."""
    longest = np.arange(len(sources))
    if model.family.kind != "decoder" or not model.layers.are_causal:
        return longest
    rows = [np.array([*source.opening, *source.ids], np.uint32).tobytes() for source in sources]
    # In sorted order, whatever begins with a row follows it directly.
    order = sorted(range(len(rows)), key=rows.__getitem__, reverse=True)
    for longer, shorter in pairwise(order):
        sizes = len(rows[shorter]) // 4, len(rows[longest[longer]]) // 4
        if rows[longer].startswith(rows[shorter]) and model.layers.shares(*sizes):
            longest[shorter] = longest[longer]
    return longest
