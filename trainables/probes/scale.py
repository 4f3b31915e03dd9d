"""Standardizing pooled vectors, so that a few large features do not drown the others."""

import torch
from torch import Tensor

LEAST_VARIANCE = 1e-5  # as in batch normalization: a feature that hardly varies stays small


def moments(vectors: Tensor) -> Tensor:
    """[2, features]: each feature's mean and standard deviation."""
    variance, mean = torch.var_mean(vectors, 0, correction=0)
    return torch.stack([mean, (variance + LEAST_VARIANCE).sqrt()])


def standardize(vectors: Tensor, moments: Tensor) -> None:
    vectors.sub_(moments[0]).div_(moments[1])
