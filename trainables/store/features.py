"""Encoded chunks in the store: `.npy` files that are written and read through memory maps."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from trainables.jobs import Features, Given, Texts, encodings
from trainables.probes.inputs import TokenStates, room_for
from trainables.store import texts
from trainables.store.entries import Store

VALUES = "values.npy"  # a row for each dialog, or for each token
SPANS = "spans.npy"  # for each dialog: its first token's row, its border, its length, and if cut


def create(folder: Path, rows: int, width: int, stored: np.dtype) -> np.ndarray:
    """An array whose contents go to the chunk's file."""
    array = np.lib.format.open_memmap(folder / VALUES, "w+", stored, (rows, width))
    if hasattr(os, "posix_fallocate"):  # a full disk is an error now, and would be a crash later
        with (folder / VALUES).open("r+b") as opened:
            os.posix_fallocate(opened.fileno(), 0, (folder / VALUES).stat().st_size)
    return array


@dataclass(frozen=True)
class Encoded:
    """Some examples, by their places in encoded chunks."""

    folders: Sequence[Path]
    places: np.ndarray  # [examples, 2]: the number of the folder, and the dialog's number there

    @classmethod
    def of(cls, store: Store, features: Features | Given, task: Texts, split: str) -> Self:
        if isinstance(features, Given):
            return cls.whole(store.folder(f"{features.key}-{split}"), VALUES)
        folders = [store.folder(job.key) for job in encodings(features, task)]
        return cls(folders, texts.places(store, task, split))

    @classmethod
    def whole(cls, folder: Path, name: str = SPANS) -> Self:
        """All the dialogs of one chunk, in their order. The file `name` has a row for each."""
        rows = np.arange(len(np.load(folder / name, mmap_mode="r")))
        return cls([folder], np.column_stack([np.zeros_like(rows), rows]))

    def vectors(self) -> Tensor:
        """A copy of the pooled vectors."""
        chunks = self._values()
        vectors = room_for(len(self.places), chunks[0].shape[1])
        for number, chunk in enumerate(chunks):
            here = self.places[:, 0] == number
            vectors.numpy()[here] = chunk[self.places[here, 1]]
        return vectors

    def tokens(self, device: torch.device) -> TokenStates:
        spans = np.column_stack([self._spans()[:, :3], self.places[:, 0]])
        return TokenStates(self._values(), spans, device)

    def truncated(self) -> int:
        """How many of the examples lost their oldest tokens to the position limit."""
        return int(self._spans()[:, 3].sum())

    def _values(self) -> list[np.ndarray]:
        """They are mapped read-only, since a copy-on-write map would count against memory."""
        return [np.load(folder / VALUES, mmap_mode="r") for folder in self.folders]

    def _spans(self) -> np.ndarray:
        spans = [np.load(folder / SPANS) for folder in self.folders]
        starts = np.cumsum([0, *map(len, spans)])
        return np.concatenate(spans)[starts[self.places[:, 0]] + self.places[:, 1]]
