"""A sweep's record, `sweep.json`: saving it, reading it, and filling in its entries' figures.

Everything that reads a folder reads the record and never plans, so no later default can change
what a folder holds.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter

from sweeper.errors import BadInput
from sweeper.plan.job_results import JobResults
from sweeper.results.dialogs import inferred_dialogs
from sweeper.results.outcome import (
    CellOutcome,
    DataOutcome,
    ModelOutcome,
    Outcome,
    Replicate,
    Trial,
    UseOutcome,
)
from sweeper.space.coordinates import Point
from sweeper.writing import write_whole
from trainables.data.records import turns_of
from trainables.passwords import hidden
from trainables.probes.methods import Metric
from trainables.store import examples, predictions
from trainables.store.entries import Store

FILE = "sweep.json"
FORMAT = 2
FIGURES = ("seconds", "diverged", "best_epoch", "val_loss", "val_accuracy", "curve")
OTHER_METRICS = [f"val_{metric}" for metric in get_args(Metric) if metric != "accuracy"]
OF_A_REPLICATE = ("test_accuracy", "penalty", "path", "by_fold")

AnyTrial = TypeVar("AnyTrial", bound=Trial)
_OUTCOME = TypeAdapter(Outcome)


class Damaged(BadInput):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"{folder / FILE} is damaged. Run the sweep `{folder.name}` again, which writes it "
            "anew and reuses every result."
        )


def dumped(record: Outcome) -> str:
    fields = _OUTCOME.dump_python(record, mode="json", exclude_defaults=True)
    return json.dumps({"format": FORMAT, **fields}, ensure_ascii=False)


def save(record: Outcome, folder: Path) -> None:
    write_whole(folder / FILE, dumped(record))


def fields_in(folder: Path) -> dict[str, Any]:
    """The file's content, in whichever format it has."""
    try:
        fields = json.loads((folder / FILE).read_bytes())
        version, _ = fields.setdefault("format", 1), fields["space"]["models"]
        is_later = version > FORMAT
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise Damaged(folder) from error
    if is_later:
        raise BadInput(
            f"{folder / FILE} has format {version} and this release reads up to {FORMAT}. "
            "Upgrade sweeper."
        )
    return fields


def parsed(fields: dict[str, Any], folder: Path) -> Outcome:
    try:
        return _OUTCOME.validate_python(fields | {"name": folder.name})
    except ValueError as error:
        raise Damaged(folder) from error


def filled(record: Outcome, results: JobResults) -> Outcome:
    """The record with the figures of its entries, as the store has them now."""
    results.read_ahead(t.key for cell in record.cells for t in (*cell.search, *cell.replicates))
    return replace(
        record,
        cells=[_cell(cell, results) for cell in record.cells],
        models=[_model(model, results) for model in record.models],
        tasks=[_data(task, results) for task in record.tasks],
        corpora=[_data(corpus, results) for corpus in record.corpora],
        uses=[_use(use, results) for use in record.uses],
    )


def _finished(trials: Sequence[AnyTrial], results: JobResults) -> list[AnyTrial]:
    return [
        replace(
            trial,
            **{name: result[name] for name in FIGURES if name in result},
            val_metric=next((result[name] for name in OTHER_METRICS if name in result), None),
        )
        for trial in trials
        if (result := results.under(trial.key))
    ]


def _cell(cell: CellOutcome, results: JobResults) -> CellOutcome:
    """Its replicates may have ended since the record was written, or have been deleted."""
    replicates = [_replicate(each, results) for each in _finished(cell.replicates, results)]
    entries = (key for each in cell.replicates for key in (each.key, each.online_code) if key)
    is_whole = all(map(results.under, entries)) and not any(each.diverged for each in replicates)
    state = cell.state
    if cell.replicates and state != "failed":
        state = "complete" if is_whole else "pending"
    return replace(cell, state=state, search=_finished(cell.search, results), replicates=replicates)


def _replicate(replicate: Replicate, results: JobResults) -> Replicate:
    code = (replicate.online_code and results.under(replicate.online_code)) or {}
    result = results.under(replicate.key) or {}
    point, calibration = replicate.point, result.get("calibration", {})
    if result.get("learning_rate"):  # its folds have chosen it
        point = Point(result["learning_rate"], result["dropout"])
    return replace(
        replicate,
        **{name: result[name] for name in OF_A_REPLICATE if name in result},
        point=point,
        tested={k.removeprefix("test_"): v for k, v in result.items() if k.startswith("test_")},
        details=partial(predictions.details, results.store, replicate.key),
        threshold=calibration.get("threshold"),
        negatives=calibration.get("negatives", 0),
        folds=results.reader(predictions.folds, replicate.key),
        predictions=results.reader(predictions.labels, replicate.key),
        codelength=code.get("codelength"),
        compression=code.get("compression"),
    )


def _model(model: ModelOutcome, results: JobResults) -> ModelOutcome:
    weights = hidden(f"{results.store.uri}/{model.chosen}") if model.is_trained else ""
    return replace(model, training=_finished(model.training, results), weights=weights)


def _use(use: UseOutcome, results: JobResults) -> UseOutcome:
    if result := use.key and results.under(use.key):
        return replace(use, state="complete", figures=result["figures"], seconds=result["seconds"])
    return use if use.state == "failed" else replace(use, state="pending")


def _data(data: DataOutcome, results: JobResults) -> DataOutcome:
    assert data.entries is not None
    test = data.entries.test
    return replace(
        data,
        test_labels=results.reader(examples.labels, test),
        test_seen=results.reader(examples.seen, test),
        test_turns=results.reader(_turns, test),
        test_dialogs=results.reader(examples.dialog_numbers, data.dialogs)
        if data.dialogs
        else results.reader(_dialogs_by_text, test),
    )


def _turns(store: Store, key: str) -> list[Sequence[str]]:
    return list(map(turns_of, examples.dialogs(store, key)))


def _dialogs_by_text(store: Store, key: str) -> list[int]:
    return inferred_dialogs(_turns(store, key))
