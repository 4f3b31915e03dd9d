"""A replicate's answers on the test split: scored once, and kept for the report."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.store import examples
from trainables.store.entries import Draft, Store

FILE = "predictions.parquet"


def accuracy(predicted: Iterable[str], labels: Iterable[str]) -> float:
    correct = [guess == label for guess, label in zip(predicted, labels, strict=True)]
    return 100 * sum(correct) / len(correct)


def record_predictions(draft: Draft, predicted: Sequence[str], store: Store, test: str) -> None:
    draft.result["test_accuracy"] = accuracy(predicted, examples.labels(store, test))
    pq.write_table(pa.table({"label": predicted}), draft.folder / FILE)


def read_predictions(store: Store, key: str) -> list[str]:
    with pq.ParquetFile(store.folder(key) / FILE) as file:
        return file.read().column("label").to_pylist()
