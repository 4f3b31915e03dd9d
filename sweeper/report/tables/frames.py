"""The results as DataFrames: what the CSV files hold."""

from typing import Any, get_args

import pandas as pd

from sweeper.report.analysis import Analysis
from sweeper.report.text import wording
from sweeper.space.coordinates import Coordinates, Point
from sweeper.stats.contrasts import BEST
from sweeper.stats.differences import Gap
from sweeper.stats.merged import CAVEATS, Cell
from sweeper.stats.mistakes import class_scores
from trainables.probes.methods import Metric

MDL = ("codelength", "compression")
DETECTING: tuple[Metric, ...] = ("auroc", "recall_at_1")

# Each file's header. A new column goes at the end, for readers that count columns.
_CELL = ",".join(Coordinates._fields)
_FLAGS = ",".join(CAVEATS)
RESULTS = (
    f"{_CELL},model_seed,seed,learning_rate,dropout,val_accuracy,test_accuracy,perplexity,"
    "perplexity_unseen,bits_per_byte,unknown_share,codelength,compression,best_epoch,diverged,"
    f"space,{_FLAGS},decoder_layers,test_macro_f1,test_mcc,metric,val_score,test_unseen,"
    "penalty,test_auroc,test_recall_at_1,test_false_alarms,threshold,test_micro_f1,test_pearson,"
    "test_spearman"
)
SUMMARY = (
    f"{_CELL},state,n,mean,sd,welch_p,holm_p,starred,majority,learning_rate,dropout,perplexity,"
    "perplexity_unseen,bits_per_byte,unknown_share,selectivity,codelength,compression,"
    f"space,{_FLAGS},reason,decoder_layers,metric,val_score,mean_unseen,low,high"
)
CORRELATIONS = (
    "group,task,method,representation,perturbation,corpus,measure,tasks,n,pearson_r,pearson_p,"
    f"pearson_low,pearson_high,spearman_r,spearman_p,leading,{_FLAGS},note,independent,metric"
)
COMPARISONS = (
    f"differs_in,a,b,{_CELL},metric,difference,low,high,p,holm_p,b_method,b_representation"
)
BEST_PROBES = (
    "model,dialog_training,task,method,representation,metric,mean,low,high,folds,majority,words,"
    "over_words,over_words_low,over_words_high,over_majority,over_majority_low,"
    "over_majority_high,zero_shot,over_zero_shot,over_zero_shot_low,over_zero_shot_high,auroc,"
    "auroc_low,auroc_high,recall_at_1,recall_at_1_low,recall_at_1_high,false_alarms"
)
CLASSES = f"{_CELL},model_seed,seed,label,support,precision,recall,f1"
USE = (
    "model,task,blocks,preference,preference_low,preference_high,removed,removed_low,removed_high,"
    "verdict,dialog_training,removed_by_controls,chance,read,read_low,read_high,read_erased,"
    "read_erased_low,read_erased_high,read_erased_nonlinear,read_erased_nonlinear_low,"
    "read_erased_nonlinear_high,classes,turns,replies,reply_tokens"
)

# The columns that are not floats. A frame without rows or without figures has these types too.
_TYPES: dict[str, Any] = {
    **dict.fromkeys((*Coordinates._fields, "space", "metric", "state", "reason", "label"), str),
    **dict.fromkeys(("group", "corpus", "measure", "note", "blocks", "verdict"), str),
    **dict.fromkeys(("classes", "turns", "replies"), int),
    **dict.fromkeys(("differs_in", "a", "b", "b_method", "b_representation"), str),
    **dict.fromkeys(("model_seed", "seed", "n", "tasks", "independent", "support", "folds"), int),
    **dict.fromkeys(("best_epoch", "decoder_layers"), "Int64"),
    **dict.fromkeys((*CAVEATS, "diverged", "starred", "leading"), bool),
}


def _validation_field(cell: Cell) -> str:
    """A baseline of store format 1 may lack its task's metric, and its accuracy is no stand-in."""
    return "val_accuracy" if cell.task.metric == "accuracy" else "val_metric"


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
            "val_score": None if run.diverged else getattr(run, _validation_field(cell)),
            **{f"test_{metric}": cell.score(run, metric) for metric in get_args(Metric)},
            "test_false_alarms": run.tested.get("false_alarms"),
            "threshold": run.threshold,
            **{name: getattr(run, name) for name in MDL},
            "test_unseen": cell.unseen_score(run),
            "best_epoch": run.best_epoch,
            "penalty": run.penalty,
            "diverged": run.diverged,
        }
        for _, cell in sorted(analysis.cells.items())
        for run in cell.replicates
    ]
    return _frame(rows, RESULTS)


def classes(analysis: Analysis) -> pd.DataFrame:
    """One row per scored replicate and class."""
    rows = [
        (*at, run.model_seed, run.seed, *own)
        for at, cell in sorted(analysis.cells.items())
        for run in cell.scored
        for own in class_scores(cell, run)
    ]
    return _frame(rows, CLASSES)


def summary(analysis: Analysis) -> pd.DataFrame:
    """One row per cell, finished or not."""
    tests = analysis.tests
    rows = [
        {
            **_describe(cell),
            **_point(cell.outcome.winner),
            **cell.fit(),
            "state": cell.outcome.state,
            "n": len(cell.scored),
            "mean": cell.mean,
            "sd": cell.sd,
            **dict(zip(("low", "high"), analysis.interval(cell), strict=True)),
            "mean_unseen": cell.mean_unseen,
            "val_score": cell.mean_of(_validation_field(cell)),
            "welch_p": tests[at].p if at in tests else None,
            "holm_p": tests[at].holm_p if at in tests else None,
            "starred": at in tests and tests[at].starred,
            "selectivity": analysis.selectivity(cell),
            **{name: cell.mean_of(name) for name in MDL},
            "majority": cell.task.majority,
            "reason": cell.outcome.reason,
        }
        for at, cell in sorted(analysis.cells.items())
    ]
    return _frame(rows, SUMMARY)


def best(analysis: Analysis) -> pd.DataFrame:
    """One row per model and task: its best probe, and its distance from the baselines."""
    rows = []
    for probe in sorted(analysis.best_probes, key=lambda probe: probe.leader.at):
        task, mean = probe.leader.task, probe.scored.mean or 0
        row = dict[str, Any](mean=mean, low=probe.low, high=probe.high, folds=task.folds)
        if task.majority is not None:
            row |= {"majority": task.majority, "over_majority": mean - task.majority}
        if gap := probe.over_majority:
            row |= {"over_majority_low": gap.low, "over_majority_high": gap.high}
        for name, pair in (("words", probe.over_words), ("zero_shot", probe.over_asking)):
            if pair:
                row |= {name: pair.other.mean} | _with_bounds(f"over_{name}", pair.gap)
        for metric in DETECTING if task.positive else ():
            if gap := analysis.estimate(probe.scored, metric):
                row |= _with_bounds(metric, gap) | {"false_alarms": probe.scored.false_alarms}
        rows.append(_describe(probe.leader) | row)
    return _frame(rows, BEST_PROBES)


def use(analysis: Analysis) -> pd.DataFrame:
    """One row per model and task whose use is measured."""
    rows = [{**vars(own), "blocks": "all", **own.figures} for own in analysis.uses]
    return _frame(rows, USE).sort_values(["model", "dialog_training", "task"], ignore_index=True)


def correlations(analysis: Analysis) -> pd.DataFrame:
    """One row per group, task, method, representation, perturbation, corpus and fit measure."""
    rows = [
        {
            **vars(row),
            **row.setting._asdict(),
            "n": row.n,
            "independent": row.independent,
            **{caveat: caveat in row.caveats for caveat in CAVEATS},
            "tasks": len(row.tasks),
            "note": "; ".join(wording.notes(row)),
        }
        for row in analysis.correlations
    ]
    return _frame(rows, CORRELATIONS)


def comparisons(analysis: Analysis) -> pd.DataFrame:
    """One row per compared pair of complete cells. The difference is `a` minus `b`."""
    rows = [
        {
            **pair.one.at._asdict(),
            pair.differs_in: "",
            "differs_in": "model and probe" if pair.contrast is BEST else pair.differs_in,
            "a": getattr(pair.one.at, pair.differs_in),
            "b": getattr(pair.other.at, pair.differs_in),
            "metric": pair.one.task.metric,
            "difference": pair.gap.size,
            **pair.gap._asdict(),
            "b_method": pair.other.at.method,
            "b_representation": pair.other.at.representation,
        }
        for pair in analysis.differences
    ]
    order = ["differs_in", "a", "b", *Coordinates._fields]
    return _frame(rows, COMPARISONS).sort_values(order, ignore_index=True)


def confusions(analysis: Analysis) -> pd.DataFrame:
    """One row per label and prediction of each task's best cell."""
    rows = [
        (*analysis.best[task].at, label, prediction, count)
        for task, counts in analysis.confusions.items()
        for (label, prediction), count in sorted(counts.items())
    ]
    return pd.DataFrame(rows, columns=[*Coordinates._fields, "label", "prediction", "count"])


def _with_bounds(name: str, gap: Gap) -> dict[str, float]:
    return {name: gap.size, f"{name}_low": gap.low, f"{name}_high": gap.high}


def _describe(cell: Cell) -> dict[str, Any]:
    flags = {caveat: caveat in cell.caveats for caveat in CAVEATS}
    settings = {"decoder_layers": cell.outcome.decoder_layers, "metric": cell.task.metric}
    return {**cell.at._asdict(), "space": cell.sweep.name, **flags, **settings}


def _point(point: Point | None) -> dict[str, float]:
    return point._asdict() if point else {}


def _frame(rows: list[Any], header: str) -> pd.DataFrame:
    types = {column: _TYPES.get(column, float) for column in header.split(",")}
    return pd.DataFrame(rows, columns=list(types)).astype(types)
