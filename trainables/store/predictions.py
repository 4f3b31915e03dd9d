"""A replicate's answers on the test split: each example's label, and the classes' probabilities."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.labels import Kind
from trainables.probes.scoring import Columns, Predictions, figures
from trainables.store.entries import Draft, Store

FILE = "predictions.parquet"


def write(
    draft: Draft, true: Sequence[str], answers: Columns, kind: Kind, positive: str | None
) -> None:
    """Store the answers, and put their scores into the entry's result."""
    pq.write_table(pa.table(dict(answers)), draft.folder / FILE)
    scores = figures(kind, Predictions.of(kind, true, answers, positive))
    draft.result |= {f"test_{name}": score for name, score in scores.items()}


def labels(store: Store, key: str) -> list[str]:
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        return file.read(["label"]).column("label").to_pylist()


def folds(store: Store, key: str) -> list[int]:
    return details(store, key)["fold"].tolist()


def details(store: Store, key: str) -> dict[str, np.ndarray]:
    """The columns `p_CLASS`, `alarm` and `fold`, where it has them. Store format 1 has none."""
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        table = file.read().drop_columns("label")
    return {name: table.column(name).to_numpy() for name in table.column_names}
