"""The user's own vectors and labels, checked and split as a task file would be."""

import hashlib
import math
from collections.abc import Callable, Collection
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweeper.errors import BadInput
from trainables.data.files.classes import check_held_out, check_labels
from trainables.data.files.rows import Row
from trainables.data.labels import Kind, of_set
from trainables.data.records import SPLITS, DataError, Example, Split, Splits, dialog_of
from trainables.data.splits import complete, hold_out_by_content, in_order, stratified

Labelled = tuple[Any, Any]  # vectors [examples, features], and a label for each


class Rows(NamedTuple):
    vectors: np.ndarray
    examples: list[Example]  # each text is the hash of the vector, so duplicates stay together


def given_splits(
    train: Labelled, test: Labelled | None, validation: Labelled | None, groups: Any, kind: Kind
) -> dict[Split, Rows]:
    """All three splits, or `train` alone if there is no `test`."""
    if test is None and validation is not None:
        raise BadInput("`validation` needs `test`. Without both, `train` is cross-validated.")
    given = dict(zip(SPLITS, (train, validation, test), strict=True))
    arrays = {
        split: _checked(split, pair, kind) for split, pair in given.items() if pair is not None
    }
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
        ids = _ids(groups, len(labels)) if split == "train" else [""] * len(labels)
        found[split] = [
            Example(dialog_of([text]), names.setdefault(label, str(label)), group)
            for text, label, group in zip(hashes, labels, ids, strict=True)
        ]
    if kind == "classes":
        _check_classes(found)
    if "test" not in found:
        found = {"train": in_order(found["train"])}
    elif validation is None:
        found = complete(
            found | {"test": in_order(found["test"])}, stratified(hold_out_by_content, kind)
        )
        if not found["validation"]:
            raise BadInput("No example of `train` can be spared for validation. Give `validation`.")
    return {
        split: Rows(np.stack([by_hash[example.turns[0]] for example in part]), part)
        for split, part in found.items()
    }


def _ids(groups: Any, count: int) -> list[str]:
    if groups is None:
        return [""] * count
    ids = np.asarray(groups, object)
    if ids.shape != (count,) or pd.isna(ids).any():
        raise BadInput(f"`groups` needs an id for each of the {count:,} examples of `train`.")
    return [f"#{id}" for id in ids]


def _check_classes(splits: Splits) -> None:
    """Check the labels by the rules of a task file.

    A line number in a message is a position in a split, counted from 1.
    """
    examples = [example for part in splits.values() for example in part]
    rows = [Row(Path(split), n + 1, {}) for split, part in splits.items() for n in range(len(part))]
    if len({example.label for example in splits["train"]}) < 2:
        raise BadInput("`train` has one class, and a probe needs two or more.")
    try:
        check_labels(rows, examples, note=lambda _: None)
        if "test" in splits:
            check_held_out(rows, examples, splits)
    except DataError as error:
        raise BadInput(str(error)) from error


def _checked(split: str, pair: Labelled, kind: Kind) -> tuple[np.ndarray, list[Any]]:
    try:
        vectors, labels = pair
        labels = np.fromiter(labels, object) if kind == "labels" else np.asarray(labels, object)
        vectors = np.asarray(vectors, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInput(f"`{split}` must be a pair of arrays, (vectors, labels): {error}") from error
    if vectors.ndim != 2 or not vectors.size or labels.shape != vectors.shape[:1]:
        raise BadInput(
            f"`{split}` needs vectors of the shape [examples, features] and one label for each, "
            f"and has the shapes {list(vectors.shape)} and {list(labels.shape)}."
        )
    if not np.isfinite(vectors).all():
        raise BadInput(f"The vectors of `{split}` hold NaN or infinity.")
    read, wanted = READERS[kind]
    if None in (found := list(map(read, labels))):
        raise BadInput(f"`{split}` has the label {labels[found.index(None)]!r}, which is {wanted}.")
    return vectors, found


def _class(label: Any) -> Any:
    is_fraction = isinstance(label, float) and label % 1
    return None if not np.isscalar(label) or pd.isna(label) or is_fraction else label


def _number(label: Any) -> float | None:
    return float(label) if isinstance(label, Real) and math.isfinite(label) else None


def _labels(label: Any) -> str | None:
    is_list = isinstance(label, Collection) and not isinstance(label, str)
    return of_set(label) if is_list and all(isinstance(name, str) for name in label) else None


READERS: dict[Kind, tuple[Callable[[Any], Any], str]] = {
    "classes": (_class, 'not a word or whole number. For numbers, give target="number"'),
    "number": (_number, "not a number"),
    "labels": (_labels, 'not a list of names, such as ["a", "b"]'),
}
