"""`sweeper.load`, and the object that gives access to a sweep's results."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd

from sweeper.api import choosing, stored
from sweeper.api.plain import DialogLike, PathLike, absolute
from sweeper.api.trained import values_of
from sweeper.errors import BadInput
from sweeper.plan.search import study_of, study_of_path
from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.report.text import fairness
from sweeper.results.folder import Recorded, opened
from sweeper.space.coordinates import Coordinates
from trainables.data.records import SPLITS, Split
from trainables.store import examples

EXAMPLE_COLUMNS = ("model_seed", "seed", "example", "history", "text", "label", "predicted")


def load(name: str, out: PathLike = "runs") -> "SweepResult":
    """A sweep under `out` as it is now, finished or not. It needs no data, model or network."""
    return SweepResult(*opened(absolute(out), [name]))


class SweepResult:
    """A sweep's tables, and the predictions, features, probes and searches behind them.

    The methods take a cell's coordinates as keywords: `model`, `dialog_training`, `task`, `method`,
    `representation` and `perturbation`. Those that do not tell cells apart may be left out.
    """

    def __init__(self, sweep: Recorded) -> None:
        self._sweep, self._outcome = sweep, sweep.outcome
        self._analysis = Analysis(self._outcome)
        self.name = sweep.folder.name
        self.folder = sweep.folder  # holds the CSV files and the report

    def __repr__(self) -> str:
        cells = self._outcome.cells
        done = sum(cell.state == "complete" for cell in cells)
        return f"<SweepResult {self.name}: {done} of {len(cells)} cells complete>"

    def _repr_html_(self) -> str:
        """A notebook shows the opening of the report."""
        from sweeper.report.page import opening

        return opening(self._analysis)

    @property
    def complete(self) -> bool:
        """Whether every cell and every perplexity has its result."""
        return self._outcome.complete

    @property
    def notes(self) -> list[str]:
        """The plan's notes on cells and rows that were left out, and on doubtful input."""
        return list(fairness.plan_notes(self._outcome))

    @property
    def best(self) -> pd.DataFrame:
        """A row per model and task, with its best probe and that one's score, as in best.csv."""
        return frames.best(self._analysis)

    @property
    def summary(self) -> pd.DataFrame:
        """A row per cell, as in summary.csv."""
        return frames.summary(self._analysis)

    @property
    def results(self) -> pd.DataFrame:
        """A row per replicate, as in results.csv."""
        return frames.results(self._analysis)

    @property
    def correlations(self) -> pd.DataFrame:
        """Correlations of language-model fit with probe accuracy, as in correlations.csv."""
        return frames.correlations(self._analysis)

    @property
    def comparisons(self) -> pd.DataFrame:
        """A row per compared pair of cells, as in comparisons.csv."""
        return frames.comparisons(self._analysis)

    @property
    def classes(self) -> pd.DataFrame:
        """Precision, recall and F1 for each replicate and class, as in classes.csv."""
        return frames.classes(self._analysis)

    @property
    def use(self) -> pd.DataFrame:
        """A row per model and task, on whether its replies use the label, as in use.csv."""
        return frames.use(self._analysis)

    def predictions(self, **coordinates: str) -> pd.DataFrame:
        """A row per test example and finished replicate, of all the cells that match.

        `example` is the example's position in the test split, and so its row in `features`.
        """
        parts = []
        for cell in choosing.matching(self._outcome, coordinates):
            task = stored.task_of(cell, self._outcome)
            dialogs = task.test_turns() if task.test_turns else []
            labels = values_of(task.test_labels(), task.target)
            for run in (run for run in cell.replicates if not run.diverged):
                columns = {
                    **cell.coordinates._asdict(),
                    "model_seed": run.model_seed,
                    "seed": run.seed,
                    "example": range(len(labels)),
                    "history": [list(turns[:-1]) for turns in dialogs],
                    "text": [turns[-1] for turns in dialogs],
                    "label": labels,
                    "predicted": values_of(run.predictions(), task.target),
                }
                parts.append(pd.DataFrame(columns | dict(run.details())))
        empty = pd.DataFrame(columns=[*Coordinates._fields, *EXAMPLE_COLUMNS])
        return pd.concat(parts, ignore_index=True) if parts else empty

    def features(
        self,
        split: Split = "test",
        *,
        model_seed: int = 0,
        trust_code: bool = False,
        **coordinates: str,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The vectors [examples, features] that pooled probes read, and the true labels.

        Vectors that are not in the store, as after `clean`, are encoded first. For a model with
        `trust_remote_code`, that needs `trust_code`.
        """
        if split not in SPLITS:
            raise BadInput(f"`{split}` is not a split; the choices are {', '.join(SPLITS)}.")
        cell = choosing.one_encoding(self._outcome, coordinates)
        if split != "test" and stored.task_of(cell, self._outcome).folds:
            raise BadInput(
                f"{cell.coordinates.task} is cross-validated, so all of its examples are in "
                f"`test`. To have a `{split}` split, give the task `folds: none`."
            )
        vectors = stored.StoredCell(cell, self._sweep, trust_code).vectors(model_seed, split)
        task = stored.task_of(cell, self._outcome)
        labels = examples.labels(self._sweep.results.store, getattr(task.entries, split))
        values = values_of(labels, task.target)
        return vectors, np.fromiter(values, object) if task.target == "labels" else np.array(values)

    def predict(
        self,
        dialogs: Iterable[DialogLike],
        *,
        scores: bool = False,
        seed: int = 0,
        model_seed: int = 0,
        trust_code: bool = False,
        **coordinates: str,
    ) -> Any:
        """The label that one replicate gives each dialog, which is a text or a list of turns.

        With `scores` it is a DataFrame, with each class's probability or the predicted number.
        Where the coordinates leave a choice among one task's probes, the best one answers.
        The probe reads no more of a history than it was trained on. `trust_code` consents to
        running code that the sweep's folder holds or names.
        """
        probe = self._cell(coordinates, trust_code).trained(model_seed, seed)
        return probe.predict(dialogs, scores=scores)

    def export(
        self, to: PathLike, *, seed: int = 0, trust_code: bool = False, **coordinates: str
    ) -> Path:
        """Write the probe that `predict` would use to one safetensors file, for `load_probe`."""
        from sweeper.api.exports import export

        export(self._cell(coordinates, trust_code), seed, path := absolute(to))
        return path

    def _cell(self, coordinates: Mapping[str, str], trust_code: bool) -> stored.StoredCell:
        cell = choosing.best(self._analysis, coordinates)
        return stored.StoredCell(cell, self._sweep, trust_code)

    def study(self, **coordinates: str) -> optuna.Study:
        """A cell's search, for Optuna's plots and importances. Its values are the task's metric on
        validation data; a point that `prune` dropped is pruned, and one that diverged has failed.
        For `linear`, they are the held-out losses of its penalties.
        """
        cell = choosing.one(self._outcome, coordinates)
        if cell.replicates and (path := cell.replicates[0].path):
            return study_of_path(path)
        if not cell.bounds:
            reason = "its method has none" if cell.replicates else "the sweep has not reached it"
            if not choosing.model_of(cell, self._outcome):
                reason = "it is a baseline"
            elif cell.probe and cell.probe.folds and cell.probe.folds.points != ((0, 0),):
                reason = "each fold has its own. Set the task's `folds: none` for a single one"
            raise BadInput(f"The cell {choosing.named(cell)} has no search: {reason}.")
        return study_of(cell.tried, cell.bounds)
