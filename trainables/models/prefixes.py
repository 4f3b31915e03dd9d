"""Finds examples that are a prefix of another, which a causal model can read in the same row."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trainables.models.dialog_model import DialogModel
from trainables.models.tokens import Source


def row_of(model: DialogModel, source: Source) -> list[int]:
    return [*model.opening_of(source), *source.ids]


def hosts_of(model: DialogModel, sources: Sequence[Source]) -> np.ndarray:
    """For each source, the index of the source whose row holds its states."""
    hosts = np.arange(len(sources))
    if model.family.kind != "decoder" or not model.layers.are_causal:
        return hosts
    rows = [np.array(row_of(model, source), np.uint32).tobytes() for source in sources]
    # In sorted order, whatever begins with a row follows it directly.
    order = sorted(range(len(rows)), key=rows.__getitem__, reverse=True)
    for longer, shorter in pairwise(order):
        if rows[longer].startswith(rows[shorter]):
            hosts[shorter] = hosts[longer]
    return hosts
