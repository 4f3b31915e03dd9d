"""A replicate's answers on the test split: each example's label, and the classes' probabilities."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainables.store.entries import Store

FILE = "predictions.parquet"


def write(
    folder: Path, predicted: Sequence[str], classes: Sequence[str], probabilities: np.ndarray
) -> None:
    columns = {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    pq.write_table(pa.table({"label": predicted, **columns}), folder / FILE)


def labels(store: Store, key: str) -> list[str]:
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        return file.read(["label"]).column("label").to_pylist()


def probabilities(store: Store, key: str) -> dict[str, np.ndarray]:
    """A column `p_CLASS` for each class. An entry of store format 1 has none."""
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        table = file.read().drop_columns("label")
    return {name: table.column(name).to_numpy() for name in table.column_names}
