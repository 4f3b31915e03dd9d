"""Relates how well each model predicts dialogs to how well it is probed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from scipy import special, stats

from sweeper.results.linked import linked
from sweeper.stats.best import CHOSEN, best_of
from sweeper.stats.merged import AVERAGE, Cell, Merged, TrainedModel, grouped
from sweeper.stats.significance import LEVEL
from trainables.models.readout import Readout
from trainables.probes.methods import Metric

MEASURES = ("perplexity", "bits_per_byte")
GROUPS = ("scratch", "pretrained")
PERMUTATIONS = math.factorial(8)  # exact up to eight points, and a seeded sample beyond
ENOUGH_MODELS = 5  # with fewer, not even a perfect ranking has a permutation p under 0.05

# The first three say why there is no estimate, and the others why one is doubtful.
Note = Literal["few_points", "flat_fit", "flat_score", "few_models", "related", "mixed", "reversed"]


class Setting(NamedTuple):
    """What the points of a correlation must have in common."""

    corpus: str
    method: str
    representation: str
    perturbation: str


class Observation(NamedTuple):
    """One model under one dialog training. The figures are means over its model seeds."""

    model: TrainedModel  # the first of those seeds
    lineage: int  # shared by related models
    fit: float
    score: float


@dataclass(frozen=True, kw_only=True)
class Correlation:
    setting: Setting
    group: str
    task: str
    tasks: Sequence[str]  # the tasks that the score is averaged over
    metric: Metric
    measure: str
    points: Sequence[Observation]
    caveats: frozenset[str]
    leading: bool  # this measure is the one to quote: bits per byte where tokenizers differ
    notes: tuple[Note, ...] = ()
    pearson_r: float | None = None
    pearson_p: float | None = None
    pearson_low: float | None = None
    pearson_high: float | None = None
    spearman_r: float | None = None
    spearman_p: float | None = None

    @property
    def n(self) -> int:
        return len(self.points)

    @property
    def independent(self) -> int:
        """The number of models, when related models count once."""
        return len({point.lineage for point in self.points})

    @property
    def established(self) -> bool:
        """Whether there are enough models, both tests pass, and the groups do not disagree."""
        passed = all(p is not None and p < LEVEL for p in (self.pearson_p, self.spearman_p))
        agreed = (self.pearson_r or 0) * (self.spearman_r or 0) > 0
        return passed and agreed and not {"few_models", "reversed"} & set(self.notes)


def correlate(merged: Merged) -> list[Correlation]:
    probed: dict[Setting, list[tuple[TrainedModel, Cell]]] = defaultdict(list)
    for cell in (*merged.probes, *_best_layers(merged)):
        for model in cell.models.values():
            if model.outcome.group and model.corpus:
                at = cell.at
                setting = Setting(model.corpus.name, at.method, at.representation, at.perturbation)
                probed[setting].append((model, cell))
    trained = {setting: own for setting, own in probed.items() if _averaged(own)}
    return [row for setting, own in trained.items() for row in _rows(setting, own)]


def _best_layers(merged: Merged) -> Iterator[Cell]:
    """Models differ in depth, so where layers are probed, each model's best one stands for it."""
    correlated = (cell for cell in merged.probes if cell.model and cell.model.group)
    own = (c for c in correlated if c.complete and c.at.perturbation == "none")
    for cells in grouped(own, lambda cell: cell.at._replace(representation="")).values():
        if len({cell.readout.layer for cell in cells} - {None}) > 1:
            best = best_of(cells)
            yield replace(best, at=best.at._replace(representation=CHOSEN))


def tokenizers(models: Sequence[TrainedModel]) -> int:
    return len({model.outcome.fit.tokenizer for model in models if model.outcome.fit})


def _rows(setting: Setting, probed: Sequence[tuple[TrainedModel, Cell]]) -> Iterator[Correlation]:
    models = list({model.slot: model for model, _ in probed}.values())
    groups = [g for g in GROUPS if any(model.outcome.group == g for model in models)]
    lead = "bits_per_byte" if tokenizers(models) > 1 else "perplexity"
    trainings = _trainings(models)
    for task, scores in _scores(probed).items():
        cells = [cell for _, cell in probed if cell.at.task == task] or _averaged(probed)
        for measure in MEASURES:
            pooled = Correlation(
                setting=setting,
                group="all",
                task=task,
                tasks=list(dict.fromkeys(cell.at.task for cell in cells)),
                measure=measure,
                points=list(_points(trainings, scores, measure)),
                caveats=frozenset().union(*(cell.caveats for cell in cells)),
                leading=measure == lead,
                metric=cells[0].task.metric,
            )
            parts = [_estimate(_within(group, pooled)) for group in groups]
            yield from parts
            yield _note_reversal(_estimate(pooled), parts)


def _trainings(models: Sequence[TrainedModel]) -> list[tuple[int, list[TrainedModel]]]:
    """The lineage and the model seeds of each point.

    Models with equal weights count once, by the first name. A model's ordered and shuffled versions
    are of one lineage, as are any models with the same origin and training text.
    """
    points = linked((m.subject, m.weights) for m in models)
    lineages = linked(
        (("name", m.name), m.weights, (m.outcome.source, m.outcome.parameters)) for m in models
    )
    seeds: dict[tuple[int, int], dict[object, TrainedModel]] = defaultdict(dict)
    for point, lineage, model in zip(points, lineages, models, strict=True):
        seeds[point, lineage].setdefault(model.weights, model)
    return [(lineage, list(own.values())) for (_, lineage), own in seeds.items()]


def _points(
    models: Sequence[tuple[int, list[TrainedModel]]], scores: Mapping[object, float], measure: str
) -> Iterator[Observation]:
    for lineage, seeds in models:
        if scored := [model for model in seeds if model.weights in scores]:
            fit = fmean(getattr(model.outcome.fit, measure) for model in scored)
            if math.isfinite(fit):
                yield Observation(scored[0], lineage, fit, fmean(scores[m.weights] for m in scored))


def _scores(probed: Sequence[tuple[TrainedModel, Cell]]) -> dict[str, dict[object, float]]:
    """Per task and for the average, each trained model's mean over its own replicates."""
    scores: dict[str, dict[object, float]] = {cell.at.task: {} for _, cell in probed}
    for model, cell in probed:
        if cell.complete and (own := cell.scores(model.outcome.model_seed)):
            scores[cell.at.task].setdefault(model.weights, fmean(own))
    # A mean over fewer tasks would be another quantity.
    tasks = [scores[task] for task in dict.fromkeys(c.at.task for c in _averaged(probed))]
    whole = [weights for weights in tasks[0] if all(weights in task for task in tasks)]
    return scores | {AVERAGE: {w: fmean(task[w] for task in tasks) for w in whole}}


def _averaged(probed: Sequence[tuple[TrainedModel, Cell]]) -> list[Cell]:
    """The cells in the task average: those with the first task's metric, and no transfer."""
    own = [cell for _, cell in probed if not cell.task.transfer]
    return [cell for cell in own if cell.task.metric == own[0].task.metric]


def _within(group: str, pooled: Correlation) -> Correlation:
    points = [point for point in pooled.points if point.model.outcome.group == group]
    return replace(pooled, group=group, points=points)


def _estimate(row: Correlation) -> Correlation:
    if row.n < 3:
        return replace(row, notes=("few_points",))
    # Rounded, so that means which are equal but for the last bit count as ties.
    fits, scores = np.round([(point.fit, point.score) for point in row.points], 9).T
    if np.ptp(fits) == 0 or np.ptp(scores) == 0:
        return replace(row, notes=("flat_score" if np.ptp(fits) else "flat_fit",))

    k = row.independent
    r = float(np.corrcoef(fits / np.abs(fits).max(), scores)[0, 1])  # squares may overflow
    ranks = stats.rankdata([fits, scores], axis=1)
    rho = float(np.corrcoef(ranks)[0, 1])
    low, high = _fisher(r, k) if k > 3 else (None, None)
    notes: dict[Note, bool] = {
        "few_models": k < ENOUGH_MODELS,
        "related": k < row.n,
        "mixed": row.measure == "perplexity" and tokenizers([p.model for p in row.points]) > 1,
    }
    return replace(
        row,
        pearson_r=r,
        pearson_p=_pearson_p(r, k) if k > 2 else None,
        pearson_low=low,
        pearson_high=high,
        spearman_r=rho,
        spearman_p=_spearman_p(rho, ranks, k) if k > 2 else None,
        notes=tuple(note for note, applies in notes.items() if applies),
    )


def _pearson_p(r: float, models: int) -> float:
    """The p-value of Pearson's r. Under the null hypothesis, r squared has a beta distribution."""
    return float(special.betaincc(0.5, models / 2 - 1, r**2))


def _fisher(r: float, models: int) -> tuple[float, float]:
    """The 95% interval, by the addition rule of tanh, which also holds where r is 1."""
    reach = math.tanh(-special.ndtri(LEVEL / 2) / math.sqrt(models - 3))
    return (r - reach) / (1 - r * reach), (r + reach) / (1 + r * reach)


def _spearman_p(rho: float, ranks: np.ndarray, models: int) -> float:
    """The share of pairings of so many models whose rho is at least as far from zero."""
    if models < ranks.shape[1]:
        ranks = np.tile(np.arange(1.0, models + 1), (2, 1))
    null = _null_rhos(*(tuple(row) for row in np.sort(ranks)))
    sampled = math.factorial(models) > PERMUTATIONS  # then the observed pairing is counted too
    return (int(np.sum(np.abs(null) >= abs(rho) - 1e-12)) + sampled) / (len(null) + sampled)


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
        return replace(pooled, notes=(*pooled.notes, "reversed"))
    return pooled


def settings(rows: Sequence[Correlation]) -> list[Setting]:
    """The settings, in an order that ignores r, so that the first is not cherry-picked."""
    pooled = [row for row in rows if (row.group, row.task) == ("all", AVERAGE) and row.leading]
    pooled.sort(
        key=lambda row: (
            row.setting.perturbation != "none",
            -len(row.tasks),
            -row.n,
            row.setting.representation != CHOSEN,
            Readout.of(row.setting.representation).vectors != "states",
            row.setting.representation != "states",
        )
    )
    return [row.setting for row in pooled]


def headlines(rows: Sequence[Correlation]) -> list[Correlation]:
    """The rows on the leading measure: the best layer's, or else each probe's mean over tasks."""
    averaged = {row.setting for row in rows if len(row.tasks) > 1}
    leading = [row for row in distinct(rows) if row.leading]
    best = [row for row in leading if row.setting.representation == CHOSEN]
    return best or [row for row in leading if row.task == AVERAGE or row.setting not in averaged]


def distinct(rows: Sequence[Correlation]) -> list[Correlation]:
    """The rows that repeat no other: not `all` of a single group, or the average of one task."""
    groups = {(row.setting, row.group) for row in rows}
    return [
        row
        for row in rows
        if (row.group != "all" or all((row.setting, group) in groups for group in GROUPS))
        and (row.task != AVERAGE or len(row.tasks) > 1)
    ]
