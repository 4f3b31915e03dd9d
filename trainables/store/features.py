"""Encoded splits in the store: `.npy` files that are written and read through memory maps."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables.data.records import SPLITS
from trainables.jobs import MOMENTS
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


def standardize(folder: Path, splits: Sequence[str] = SPLITS) -> None:
    """Give each feature of pooled vectors mean 0 and variance 1, as the training split has them.

    If "train" is not among the `splits`, it has been standardized already, and its moments are in
    the folder.
    """
    if "train" in splits:
        np.save(folder / MOMENTS, torch.stack(moments(vectors(folder, "train"))).numpy())
    mean, spread = torch.from_numpy(np.load(folder / MOMENTS))
    for split in splits:
        _tensor(np.load(folder / f"{split}.npy", mmap_mode="r+")).sub_(mean).div_(spread)


def dominance(folder: Path) -> float:
    """The share of the training split's variance that lies in its few highest-variance features.

    Those are the top 1%, and at least two, since a pooled vector may hold each feature twice.
    """
    variances = vectors(folder, "train").var(0, correction=0).double()
    total = float(variances.sum())
    if not total or len(variances) < 16:  # with so few features, two can dominate by chance
        return 0.0
    return float(variances.topk(max(2, len(variances) // 100)).values.sum()) / total


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean and standard deviation."""
    variance, mean = torch.var_mean(rows, 0, correction=0)
    return mean, (variance + LEAST_VARIANCE).sqrt()


def save_spans(folder: Path, split: str, spans: np.ndarray) -> None:
    np.save(folder / f"{split}-spans.npy", spans)


def vectors(folder: Path, split: str) -> Tensor:
    """The split's rows, which must not be changed.

    They are mapped read-only. A copy-on-write map counts against memory, so that a file larger
    than the memory could not be opened.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return _tensor(np.load(folder / f"{split}.npy", mmap_mode="r"))


def read(folder: Path, split: str, device: torch.device) -> Vectors | TokenStates:
    rows = vectors(folder, split)
    spans = folder / f"{split}-spans.npy"
    return TokenStates(rows, np.load(spans), device) if spans.exists() else Vectors(rows, device)


def _tensor(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
