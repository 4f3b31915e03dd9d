"""Relates how well each trained model predicts dialogs to how well it is probed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import stats

from sweeper.summary.study import AVERAGE, Cell, Study, TrainedModel

MEASURES = {"perplexity": "perplexity", "bits_per_byte": "bits per byte"}
GROUPS = ("scratch", "pretrained")
PERMUTATIONS = math.factorial(8)  # exact up to eight points, and a seeded sample beyond
ENOUGH_MODELS = 5  # with fewer, not even a perfect ranking has a permutation p under 0.05
REVERSED = "the pooled sign differs from the groups'"


class Setting(NamedTuple):
    """What the points of a correlation must have in common."""

    corpus: str
    method: str
    representation: str
    perturbation: str


class Observation(NamedTuple):
    model: TrainedModel
    fit: float
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class Correlation:
    setting: Setting
    group: str
    task: str
    tasks: Sequence[str]  # those that the accuracy is a mean over
    measure: str
    points: Sequence[Observation]
    caveats: frozenset[str]
    leading: bool  # this measure is the one to quote: bits per byte where tokenizers differ
    notes: tuple[str, ...] = ()
    pearson_r: float | None = None
    pearson_p: float | None = None
    pearson_low: float | None = None
    pearson_high: float | None = None
    spearman_r: float | None = None
    spearman_p: float | None = None

    @property
    def n(self) -> int:
        return len(self.points)


def correlate(study: Study) -> list[Correlation]:
    settings: dict[Setting, list[tuple[TrainedModel, Cell]]] = defaultdict(list)
    for cell in study.probes:
        for model in cell.models.values():
            if model.outcome.group and model.corpus:
                at = cell.at
                setting = Setting(model.corpus.name, at.method, at.representation, at.perturbation)
                settings[setting].append((model, cell))
    return [row for setting, probed in settings.items() for row in _rows(setting, probed)]


def tokenizers(models: Sequence[TrainedModel]) -> int:
    return len({model.outcome.fit.tokenizer for model in models if model.outcome.fit})


def _rows(setting: Setting, probed: Sequence[tuple[TrainedModel, Cell]]) -> Iterator[Correlation]:
    models = {model.weights: model for model, _ in reversed(probed)}  # the first name wins
    groups = [g for g in GROUPS if any(model.outcome.group == g for model in models.values())]
    lead = "bits_per_byte" if tokenizers(list(models.values())) > 1 else "perplexity"
    for task, scores in _accuracies(probed).items():
        cells = [cell for _, cell in probed if task in (cell.at.task, AVERAGE)]
        for measure in MEASURES:
            points = [
                Observation(models[weights], fit, accuracy)
                for weights, accuracy in scores.items()
                if math.isfinite(fit := getattr(models[weights].outcome.fit, measure))
            ]
            pooled = Correlation(
                setting=setting,
                group="all",
                task=task,
                tasks=list(dict.fromkeys(cell.at.task for cell in cells)),
                measure=measure,
                points=points,
                caveats=frozenset().union(*(cell.caveats for cell in cells)),
                leading=measure == lead,
            )
            parts = [_estimate(_within(group, pooled)) for group in groups]
            yield from parts
            yield _note_reversal(_estimate(pooled), parts)


def _accuracies(probed: Sequence[tuple[TrainedModel, Cell]]) -> dict[str, dict[object, float]]:
    """Per task and for the average, each trained model's mean over its own replicates."""
    scores: dict[str, dict[object, float]] = {cell.at.task: {} for _, cell in probed}
    for model, cell in probed:
        if cell.complete and (own := cell.accuracies(model.outcome.model_seed)):
            scores[cell.at.task].setdefault(model.weights, fmean(own))
    # A mean over fewer tasks would be another quantity.
    tasks = list(scores.values())
    whole = [weights for weights in tasks[0] if all(weights in task for task in tasks)]
    return scores | {AVERAGE: {w: fmean(task[w] for task in tasks) for w in whole}}


def _within(group: str, pooled: Correlation) -> Correlation:
    points = [point for point in pooled.points if point.model.outcome.group == group]
    return replace(pooled, group=group, points=points)


def _estimate(row: Correlation) -> Correlation:
    if row.n < 3:
        return replace(row, notes=("fewer than three models",))
    # Rounded, so that means which are equal but for the last bit count as ties.
    fits, accuracies = np.round([(point.fit, point.accuracy) for point in row.points], 9).T
    for name, values in ((MEASURES[row.measure], fits), ("accuracy", accuracies)):
        if np.ptp(values) == 0:
            return replace(row, notes=(f"no variance in {name}",))

    pearson = stats.pearsonr(fits, accuracies)
    low, high = map(float, pearson.confidence_interval()) if row.n > 3 else (None, None)
    spearman_r, spearman_p = _spearman(fits, accuracies)
    mixed = row.measure == "perplexity" and tokenizers([p.model for p in row.points]) > 1
    notes = {"three models allow no interval": row.n == 3, "tokenizers differ": mixed}
    return replace(
        row,
        pearson_r=float(pearson.statistic),
        pearson_p=float(pearson.pvalue),
        pearson_low=low,
        pearson_high=high,
        spearman_r=spearman_r,
        spearman_p=spearman_p,
        notes=tuple(note for note, applies in notes.items() if applies),
    )


def _spearman(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Rho, and the share of pairings whose rho is at least as far from zero."""
    ranks = stats.rankdata([x, y], axis=1)
    rho = float(np.corrcoef(ranks)[0, 1])
    null = _null_rhos(*(tuple(row) for row in np.sort(ranks)))
    sampled = math.factorial(len(x)) > PERMUTATIONS  # then the observed pairing is counted too
    return rho, (int(np.sum(np.abs(null) >= abs(rho) - 1e-12)) + sampled) / (len(null) + sampled)


@lru_cache(maxsize=64)  # it depends only on n and the ties, so hundreds of rows share one
def _null_rhos(x_ranks: tuple[float, ...], y_ranks: tuple[float, ...]) -> np.ndarray:
    x, y = stats.zscore([x_ranks, y_ranks], axis=1)
    return stats.permutation_test(
        (x,),
        lambda paired, axis: np.mean(paired * y, axis=axis),
        permutation_type="pairings",
        n_resamples=PERMUTATIONS if math.factorial(len(x)) <= PERMUTATIONS else 9999,
        rng=0,
    ).null_distribution


def _note_reversal(pooled: Correlation, parts: Sequence[Correlation]) -> Correlation:
    within = [part.pearson_r for part in parts if part.pearson_r is not None]
    if pooled.pearson_r and within and all(r * pooled.pearson_r < 0 for r in within):
        return replace(pooled, notes=(*pooled.notes, REVERSED))
    return pooled


def headlines(rows: Sequence[Correlation]) -> list[Correlation]:
    """On the leading measure: each probe's average, or its only task."""
    averaged = {row.setting for row in rows if len(row.tasks) > 1}
    leading = [row for row in distinct(rows) if row.leading]
    return [row for row in leading if row.task == AVERAGE or row.setting not in averaged]


def distinct(rows: Sequence[Correlation]) -> list[Correlation]:
    """Without the rows that repeat another: `all` of one group, and the average of one task."""
    groups = defaultdict(set)
    for row in rows:
        groups[row.setting].add(row.group)
    return [
        row
        for row in rows
        if (row.group != "all" or groups[row.setting] >= set(GROUPS))
        and (row.task != AVERAGE or len(row.tasks) > 1)
    ]
