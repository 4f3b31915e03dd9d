"""The scale of pooled vectors: standardizing them, and telling when a few features dominate."""

import torch
from torch import Tensor

LEAST_VARIANCE = 1e-5  # as in batch normalization: a feature that hardly varies stays small


def moments(vectors: Tensor) -> Tensor:
    """[2, features]: each feature's mean and standard deviation."""
    variance, mean = torch.var_mean(vectors, 0, correction=0)
    return torch.stack([mean, (variance + LEAST_VARIANCE).sqrt()])


def standardize(vectors: Tensor, moments: Tensor) -> None:
    vectors.sub_(moments[0]).div_(moments[1])


def dominance(vectors: Tensor) -> float:
    """The share of the variance that lies in the few highest-variance features.

    Those are the top 1%, and at least two, since a pooled vector may hold each feature twice.
    """
    variances = vectors.var(0, correction=0).double()
    total = float(variances.sum())
    if not total or len(variances) < 16:  # with so few features, two can dominate by chance
        return 0.0
    return float(variances.topk(max(2, len(variances) // 100)).values.sum()) / total
