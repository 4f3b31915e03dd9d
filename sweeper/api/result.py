"""`sweeper.load`, and the object that gives access to a sweep's results."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

from sweeper.api import choosing, stored
from sweeper.api.plain import DialogLike, PathLike, absolute, dialogs_in
from sweeper.display import plan_text
from sweeper.errors import BadInput
from sweeper.plan.plan import Plan
from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.results.collect import collect
from sweeper.results.folder import saved_plans
from sweeper.space.coordinates import Coordinates
from trainables.data.files.new_rows import TaskReading
from trainables.data.records import SPLITS, Split, turns_of
from trainables.store import examples
from trainables.store.predictions import read_predictions

EXAMPLE_COLUMNS = ("model_seed", "seed", "example", "history", "text", "label", "predicted")


def load(name: str, out: PathLike = "runs") -> "SweepResult":
    """A sweep under `out` as it is now, finished or not. It needs no data, model or network."""
    [plan] = saved_plans(absolute(out), [name])
    return SweepResult(plan, absolute(out))


class SweepResult:
    """A sweep's tables, and the predictions, features, probes and searches behind them.

    The methods take a cell's coordinates as keywords: `model`, `dialog_training`, `task`, `method`,
    `representation` and `perturbation`. Those that do not tell cells apart may be left out.
    """

    def __init__(self, plan: Plan, out: Path) -> None:
        self._plan, self._out = plan, out
        self.name = plan.inputs.name
        self.folder = out / self.name  # holds the CSV files and the report

    def __repr__(self) -> str:
        cells = self._plan.cells
        done = sum(cell.process.done for cell in cells)
        return f"<SweepResult {self.name}: {done} of {len(cells)} cells complete>"

    @property
    def complete(self) -> bool:
        """Whether every cell and every perplexity has its result."""
        return self._plan.complete

    @property
    def notes(self) -> list[str]:
        """The plan's notes on cells and rows that were left out, and on doubtful input."""
        return list(plan_text.notes(self._plan))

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

    @cached_property
    def _analysis(self) -> Analysis:
        return Analysis(collect(self._plan))

    def predictions(self, **coordinates: str) -> pd.DataFrame:
        """A row per test example and finished replicate, of all the cells that match.

        `example` is the example's position in the test split, and so its row in `features`.
        """
        results, rows = self._plan.results, []
        for cell in choosing.matching(self._plan, coordinates):
            test = cell.task.data.test
            dialogs = [list(turns_of(d)) for d in examples.dialogs(results.store, test)]
            labels = examples.labels(results.store, test)
            for model_seed, job in cell.replicates:
                # A baseline has no seed, and a diverged replicate no predictions.
                if "test_accuracy" in (results.store.result(job.key) or {}):
                    run = (*cell.at, model_seed, getattr(job, "seed", 0))
                    guesses = read_predictions(results.store, job.key)
                    rows += [
                        (*run, n, turns[:-1], turns[-1], labels[n], guess)
                        for n, (turns, guess) in enumerate(zip(dialogs, guesses, strict=True))
                    ]
        return pd.DataFrame(rows, columns=[*Coordinates._fields, *EXAMPLE_COLUMNS])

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
        cell = choosing.one_encoding(self._plan, coordinates)
        vectors = stored.vectors(cell, model_seed, split, self._out, trust_code)
        key = getattr(cell.task.data, split)
        return vectors, np.array(examples.labels(self._plan.results.store, key))

    def predict(
        self,
        dialogs: Iterable[DialogLike],
        *,
        seed: int = 0,
        model_seed: int = 0,
        trust_code: bool = False,
        **coordinates: str,
    ) -> list[str]:
        """The label that one replicate gives each dialog, which is a text or a list of turns.

        The probe reads no more of a history than it was trained on. `trust_code` consents to
        running code that the sweep's folder holds or names.
        """
        cell = choosing.one(self._plan, coordinates)
        return stored.labels(cell, model_seed, seed, dialogs_in(dialogs), self._out, trust_code)

    def _reading(self, **coordinates: str) -> TaskReading:
        """How the cell's task was read, for the command `predict` to read a file that way."""
        return stored.reading_of(choosing.one(self._plan, coordinates))

    def study(self, **coordinates: str) -> optuna.Study:
        """A cell's search, for Optuna's plots and importances. Its values are the task's metric on
        validation data; a point that `prune` dropped is pruned, and one that diverged has failed.
        """
        cell = choosing.one(self._plan, coordinates)
        if cell.study is None:
            reason = "the sweep has not reached it" if cell.subject else "it is a baseline"
            raise BadInput(f"The cell {choosing.named(cell)} has no search: {reason}.")
        return cell.study.with_values()
