"""The papers' figures, and the conditions under which ours may stand beside them."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sweeper.results.outcome import DataOutcome
from sweeper.space.coordinates import Coordinates
from sweeper.stats.merged import Cell, Subject, TrainedModel, caveats_of

AUTHORS = {"saleh2020": "Saleh et al.", "li2023": "Li et al."}


@dataclass(frozen=True)
class Published:
    source: str
    value: float
    sd: float | None = None
    starred: bool = False


@cache
def accuracies() -> dict[Coordinates, Published]:
    """The published accuracies by cell. A figure that two tables print is credited to the first."""
    return {
        Coordinates(*map(row.__getitem__, Coordinates._fields)): _figure(row, "accuracy")
        for row in reversed(_read("published_accuracy.csv"))
    }


@cache
def perplexities() -> dict[Subject, Published]:
    """The published perplexities on DailyDialog, by model and dialog training."""
    return {
        Subject(*map(row.__getitem__, Subject._fields)): _figure(row, "perplexity")
        for row in _read("published_perplexity.csv")
    }


def accuracy_of(cell: Cell) -> Published | None:
    models = [model.outcome.as_published for model in cell.models.values()]
    comparable = models and all(models) and _whole(cell.task) and cell.sweep.limit is None
    finished_whole = cell.complete and cell.outcome.decoder_layers is None
    comparable = comparable and cell.task.metric == "accuracy"
    at, probe = cell.outcome.coordinates, cell.outcome.probe
    at = at._replace(method=probe.method) if probe else at  # an older sweep has another name for it
    return accuracies().get(at) if comparable and finished_whole else None


def perplexity_of(model: TrainedModel) -> Published | None:
    own = model.outcome
    on_dailydialog = own.fit and own.fit.corpus == "dailydialog"
    comparable = own.as_published and on_dailydialog and model.corpus and _whole(model.corpus)
    return perplexities().get(Subject(own.name, own.dialog_training)) if comparable else None


def _whole(data: DataOutcome) -> bool:
    return data.built_in and not caveats_of(data)


def _read(name: str) -> list[dict[str, str]]:
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def _figure(row: dict[str, str], column: str) -> Published:
    source = f"{AUTHORS[row['paper']]}, Table {row['table']}"
    sd = float(row["sd"]) if row.get("sd") else None
    return Published(source, float(row[column]), sd, row.get("starred") == "yes")
