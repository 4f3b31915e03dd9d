"""The user's own vectors and labels, checked and split as a task file would be."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweeper.errors import BadInput
from trainables.data.records import SPLITS, Example, Split
from trainables.data.splits import complete

Labelled = tuple[Any, Any]  # vectors [examples, features], and a label for each


class Rows(NamedTuple):
    vectors: np.ndarray
    examples: list[Example]  # a hash of its vector is each one's text, so repeats stay together


def given_splits(train: Labelled, test: Labelled, validation: Labelled | None) -> dict[Split, Rows]:
    given = dict(zip(SPLITS, (train, validation, test), strict=True))
    arrays = {split: _checked(split, pair) for split, pair in given.items() if pair is not None}
    if len(widths := {vectors.shape[1] for vectors, _ in arrays.values()}) > 1:
        raise BadInput(
            f"The splits have vectors of different widths, {sorted(widths)}. If they come from "
            "`encode`, give each call the same `history`."
        )
    names: dict[Any, str] = {}  # 1 and 1.0 are one class
    by_hash: dict[str, np.ndarray] = {}
    found: dict[Split, list[Example]] = {}
    for split, (vectors, labels) in arrays.items():
        hashes = [hashlib.sha256(vector.tobytes()).hexdigest() for vector in vectors]
        by_hash |= zip(hashes, vectors, strict=True)
        pairs = zip(hashes, labels, strict=True)
        found[split] = [Example((h,), names.setdefault(label, str(label))) for h, label in pairs]
    found = complete(found)
    classes = {example.label for example in found["train"]}
    if len(classes) < 2:
        raise BadInput("`train` has one class, and a probe needs two or more.")
    if not found["validation"]:
        raise BadInput("No example of `train` can be spared for validation. Give `validation`.")
    for split, part in found.items():
        if classes.isdisjoint(example.label for example in part):
            raise BadInput(f"No label of `{split}` occurs in `train`; one is {part[0].label!r}.")
    return {
        split: Rows(np.stack([by_hash[example.turns[0]] for example in part]), part)
        for split, part in found.items()
    }


def _checked(split: str, pair: Labelled) -> tuple[np.ndarray, list[Any]]:
    try:
        vectors, labels = pair
        vectors, labels = np.asarray(vectors, np.float32), np.asarray(labels, object)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInput(f"`{split}` must be a pair of arrays, (vectors, labels): {error}") from error
    if vectors.ndim != 2 or not vectors.size or labels.shape != vectors.shape[:1]:
        raise BadInput(
            f"`{split}` needs vectors of the shape [examples, features] and one label for each, "
            f"and has the shapes {list(vectors.shape)} and {list(labels.shape)}."
        )
    if not np.isfinite(vectors).all():
        raise BadInput(f"The vectors of `{split}` hold NaN or infinity.")
    for label in labels:
        if not np.isscalar(label) or pd.isna(label) or (isinstance(label, float) and label % 1):
            raise BadInput(f"`{split}` has the label {label!r}, which is no word or whole number.")
    return vectors, labels.tolist()
