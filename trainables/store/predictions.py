"""A replicate's answers on the test split: each example's label, and the classes' probabilities."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainables.store.entries import Store

FILE = "predictions.parquet"


def write(
    folder: Path,
    predicted: Sequence[str],
    probabilities: Mapping[str, np.ndarray],
    folds: np.ndarray | None,
) -> None:
    columns = {f"p_{name}": column for name, column in probabilities.items()}
    columns |= {} if folds is None else {"fold": folds}
    pq.write_table(pa.table({"label": predicted, **columns}), folder / FILE)


def labels(store: Store, key: str) -> list[str]:
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        return file.read(["label"]).column("label").to_pylist()


def folds(store: Store, key: str) -> list[int]:
    return details(store, key)["fold"].tolist()


def details(store: Store, key: str) -> dict[str, np.ndarray]:
    """A column `p_CLASS` for each class, and any `fold`. An entry of store format 1 has none."""
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        table = file.read().drop_columns("label")
    return {name: table.column(name).to_numpy() for name in table.column_names}
