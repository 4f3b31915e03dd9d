"""Encoded splits in the store: `.npy` files that are written and read through memory maps."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables.data.records import SPLITS
from trainables.probes.inputs import TokenStates, Vectors

LEAST_VARIANCE = 1e-5  # as in batch normalization: a feature that hardly varies stays small


def create(folder: Path, split: str, rows: int, width: int, dtype: torch.dtype) -> Tensor:
    """A tensor whose contents go to the split's file. NumPy has no bf16, so that is int16 there."""
    stored = np.int16 if dtype == torch.bfloat16 else np.float32
    file = folder / f"{split}.npy"
    array = np.lib.format.open_memmap(file, "w+", stored, (rows, width))
    if hasattr(os, "posix_fallocate"):  # a full disk is an error now, and would be a crash later
        with file.open("r+b") as opened:
            os.posix_fallocate(opened.fileno(), 0, file.stat().st_size)
    return _tensor(array)


def standardize(folder: Path) -> None:
    """Give each feature of pooled vectors mean 0 and variance 1, as the training split has them."""
    splits = {split: _tensor(np.load(folder / f"{split}.npy", mmap_mode="r+")) for split in SPLITS}
    mean, spread = moments(splits["train"])
    for rows in splits.values():
        rows.sub_(mean).div_(spread)


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean and spread."""
    variance, mean = torch.var_mean(rows, 0, correction=0)
    return mean, (variance + LEAST_VARIANCE).sqrt()


def save_spans(folder: Path, split: str, spans: np.ndarray) -> None:
    np.save(folder / f"{split}-spans.npy", spans)


def vectors(folder: Path, split: str) -> Tensor:
    """The split's rows. Changing them does not change the file."""
    return _tensor(np.load(folder / f"{split}.npy", mmap_mode="c"))


def read(folder: Path, split: str, device: torch.device) -> Vectors | TokenStates:
    rows = vectors(folder, split)
    spans = folder / f"{split}-spans.npy"
    return TokenStates(rows, np.load(spans), device) if spans.exists() else Vectors(rows, device)


def _tensor(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
