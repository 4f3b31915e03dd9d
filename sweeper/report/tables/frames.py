"""The results as DataFrames: what the CSV files hold."""

from typing import Any

import pandas as pd

from sweeper.report.analysis import Analysis
from sweeper.space.coordinates import Coordinates, Point
from sweeper.stats.contrasts import BEST
from sweeper.stats.diagnostics import ClassScore, class_scores
from sweeper.stats.study import CAVEATS, FIT, Cell
from trainables.probes.metrics import METRICS

MDL = ("codelength", "compression")
ESTIMATES = ("pearson_r", "pearson_p", "pearson_low", "pearson_high", "spearman_r", "spearman_p")

# Columns and their types, so that a frame without rows or without figures still has both.
_COORDINATES = dict.fromkeys(Coordinates._fields, str)
_ORIGIN = {"space": str, **dict.fromkeys(CAVEATS, bool)}
RESULTS = {
    **_COORDINATES,
    **dict.fromkeys(("model_seed", "seed"), int),
    **dict.fromkeys((*Point._fields, "val_accuracy", "test_accuracy", *FIT), float),
    **dict.fromkeys(MDL, float),
    "best_epoch": "Int64",
    "diverged": bool,
    **_ORIGIN,
    "decoder_layers": "Int64",
    **dict.fromkeys(("test_macro_f1", "test_mcc"), float),
    "metric": str,
    "val_score": float,
    "test_unseen": float,
}
SUMMARY = {
    **_COORDINATES,
    "state": str,
    "n": int,
    **dict.fromkeys(("mean", "sd", "welch_p", "holm_p"), float),
    "starred": bool,
    **dict.fromkeys(("majority", *Point._fields, *FIT), float),
    **dict.fromkeys(("selectivity", *MDL), float),
    **_ORIGIN,
    "reason": str,
    "decoder_layers": "Int64",
    "metric": str,
    "val_score": float,
    "mean_unseen": float,
}
CORRELATIONS = {
    **dict.fromkeys(("group", "task", "method", "representation", "perturbation"), str),
    **dict.fromkeys(("corpus", "measure"), str),
    **dict.fromkeys(("tasks", "n"), int),
    **dict.fromkeys(ESTIMATES, float),
    **dict.fromkeys(("leading", *CAVEATS), bool),
    "note": str,
    "independent": int,
    "metric": str,
}
COMPARISONS = {
    **dict.fromkeys(("differs_in", "a", "b"), str),
    **_COORDINATES,
    "metric": str,
    **dict.fromkeys(("difference", "low", "high", "p", "holm_p"), float),
    **dict.fromkeys(("b_method", "b_representation"), str),
}
CLASSES = {
    **_COORDINATES,
    **dict.fromkeys(("model_seed", "seed"), int),
    **ClassScore.__annotations__,
}


def results(analysis: Analysis) -> pd.DataFrame:
    """One row per replicate, sorted by coordinates and seeds. A diverged one has no accuracy."""
    rows = [
        {
            **_describe(cell),
            **_point(run.point),
            **cell.fit(run.model_seed),
            "model_seed": run.model_seed,
            "seed": run.seed,
            "val_accuracy": None if run.diverged else run.val_accuracy,
            "val_score": None if run.diverged else getattr(run, cell.figure),
            **{f"test_{metric}": cell.score(run, metric) for metric in METRICS},
            **{name: getattr(run, name) for name in MDL},
            "test_unseen": cell.unseen_score(run),
            "best_epoch": run.best_epoch,
            "diverged": run.diverged,
        }
        for _, cell in sorted(analysis.study.cells.items())
        for run in cell.replicates
    ]
    return _frame(rows, RESULTS)


def classes(analysis: Analysis) -> pd.DataFrame:
    """One row per scored replicate and class."""
    rows = [
        (*at, run.model_seed, run.seed, *own)
        for at, cell in sorted(analysis.study.cells.items())
        for run in cell.scored
        for own in class_scores(cell, run)
    ]
    return _frame(rows, CLASSES)


def summary(analysis: Analysis) -> pd.DataFrame:
    """One row per cell, finished or not."""
    study, tests = analysis.study, analysis.tests
    rows = [
        {
            **_describe(cell),
            **_point(cell.outcome.winner),
            **cell.fit(),
            "state": cell.outcome.state,
            "n": len(cell.scored),
            "mean": cell.mean,
            "sd": cell.sd,
            "mean_unseen": cell.mean_unseen,
            "val_score": cell.mean_of(cell.figure),
            "welch_p": tests[at].p if at in tests else None,
            "holm_p": tests[at].holm_p if at in tests else None,
            "starred": at in tests and tests[at].starred,
            "selectivity": study.selectivity(cell),
            **{name: cell.mean_of(name) for name in MDL},
            "majority": cell.task.majority,
            "reason": cell.outcome.reason,
        }
        for at, cell in sorted(study.cells.items())
    ]
    return _frame(rows, SUMMARY)


def correlations(analysis: Analysis) -> pd.DataFrame:
    """One row per group, task, method, representation, perturbation, corpus and fit measure."""
    rows = [
        {
            **row.setting._asdict(),
            **{name: getattr(row, name) for name in ("group", "task", "measure", "n", *ESTIMATES)},
            "independent": row.independent,
            "metric": row.metric,
            **{caveat: caveat in row.caveats for caveat in CAVEATS},
            "tasks": len(row.tasks),
            "leading": row.leading,
            "note": "; ".join(row.notes),
        }
        for row in analysis.correlations
    ]
    return _frame(rows, CORRELATIONS)


def comparisons(analysis: Analysis) -> pd.DataFrame:
    """One row per compared pair of complete cells. The difference is `a` minus `b`."""
    family = analysis.comparisons
    rows = [
        {
            **pair.one.at._asdict(),
            pair.differs_in: "",
            "differs_in": "model and probe" if pair.contrast is BEST else pair.differs_in,
            "a": getattr(pair.one.at, pair.differs_in),
            "b": getattr(pair.other.at, pair.differs_in),
            "metric": pair.one.task.metric,
            "difference": gap.size,
            **{name: getattr(gap, name) for name in ("low", "high", "p", "holm_p")},
            "b_method": pair.other.at.method,
            "b_representation": pair.other.at.representation,
        }
        for pair, gap in zip(family.pairs, family.gaps, strict=True)
    ]
    order = ["differs_in", "a", "b", *Coordinates._fields]
    return _frame(rows, COMPARISONS).sort_values(order, ignore_index=True)


def _describe(cell: Cell) -> dict[str, Any]:
    flags = {caveat: caveat in cell.caveats for caveat in CAVEATS}
    settings = {"decoder_layers": cell.outcome.decoder_layers, "metric": cell.task.metric}
    return {**cell.at._asdict(), "space": cell.sweep.name, **flags, **settings}


def _point(point: Point | None) -> dict[str, float]:
    return point._asdict() if point else {}


def _frame(rows: list[Any], columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)
