"""Draws what the best probes answer: ROC and calibration, predicted numbers, and labels' F1."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sweeper.report.analysis import Analysis, BestProbe
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tile, key, short, tiled
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.results.answers import compared
from sweeper.stats.merged import Cell
from sweeper.stats.mistakes import class_scores

MOST_LABELS, MOST_DOTS = 20, 3000
BINS = 10
FEWEST_ALARMS = 0.1  # percent, where the logarithmic axis begins
STYLES = ((BLUE, "-"), (ORANGE, "--"), (GREY, ":"))


def score_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    """Each shows the first replicate."""
    titles = {
        "roc": "ROC and calibration",
        "number": "Predicted against true numbers",
        "labels": "F1 of the commonest labels",
    }
    tiles: dict[str, list[Tile]] = {name: [] for name in titles}
    for probe in analysis.best_probes:
        task, keys = probe.scored.task, 1 + len(probe.baselines)
        name = f"{task.name}: {wording.short_name(probe.scored.subject, analysis)}"
        if _is_ranked(probe):
            tiles["roc"] += [Tile(name, partial(d, probe), keys=keys) for d in (_roc, _calibration)]
        if task.target == "number":
            tiles["number"].append(Tile(name, partial(_numbers, probe)))
        if task.target == "labels":
            tiles["labels"].append(Tile(name, partial(_labels, probe), 2.4, 1.2, keys=keys))
    for name, own in tiles.items():
        if own:
            yield f"scores-{name}", tiled(titles[name], stamp(analysis), own)


def monitor_tile(probe: BestProbe, analysis: Analysis) -> Tile:
    """The ROC curve, with the point that the answer quotes."""

    def draw(axes: Axes) -> None:
        if recall := analysis.recall(probe.scored):
            alarms = max(probe.scored.false_alarms or 0, FEWEST_ALARMS)
            axes.vlines(alarms, recall.low, recall.high, "black", linewidth=0.9, clip_on=False)
            label = "the probe as it is set, with its 95% interval"
            axes.plot(alarms, recall.size, "ko", ms=4, zorder=3, clip_on=False, label=label)
        _roc(probe, axes)

    task = wording.tested_on(probe.scored.task)
    return Tile(task, draw, 1.5, keys=2 + len(probe.baselines))


def _is_ranked(probe: BestProbe) -> bool:
    task = probe.scored.task
    is_wanted = task.positive or task.metric == "auroc" or task.target == "labels"
    return bool(is_wanted and probe.scored.judged_by("auroc"))


def _rivals(probe: BestProbe) -> Iterator[tuple[Cell, dict[str, Any]]]:
    """The probe and its baselines, each with the name and the style of its line."""
    cells = {"best probe": probe.scored} | {n: pair.other for n, pair in probe.baselines.items()}
    for (name, cell), (colour, line) in zip(cells.items(), STYLES, strict=False):
        yield cell, {"label": name, "color": colour, "linestyle": line}


def _by_falling_score(probe: BestProbe) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, Any]]]:
    """The probabilities of the positive class, or of all classes together, and which are true."""
    for cell, style in _rivals(probe):
        found = compared(cell.task, cell.scored[0])
        if found.scores is not None and (columns := found.ranked):
            scores = found.scores[:, columns].T.ravel()
            has, order = np.concatenate([*map(found.has, columns)]), np.argsort(-scores)
            yield scores[order], has[order], style


def _roc(probe: BestProbe, axes: Axes) -> None:
    for scores, has, style in _by_falling_score(probe):
        ends = np.flatnonzero(np.diff(scores, append=-1))  # equal scores are one step
        alarms, hits = (np.r_[0, 100 * side.cumsum()[ends] / side.sum()] for side in (~has, has))
        axes.plot(alarms, hits, linewidth=1.1, **style)
    axes.set(xscale="log", xlim=(FEWEST_ALARMS, 100), ylim=(0, 101), ylabel="caught (%)")
    axes.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    axes.minorticks_off()
    axes.set_xlabel("false alarms (%)")
    key(axes)


def _calibration(probe: BestProbe, axes: Axes) -> None:
    """A bin of under ten examples would show only noise."""
    axes.plot([0, 100], [0, 100], color="black", linewidth=0.5)
    for scores, has, style in _by_falling_score(probe):
        bins = (scores * BINS).astype(int).clip(max=BINS - 1)
        filled = np.flatnonzero(np.bincount(bins) >= 10)
        said, true = ([100 * each[bins == n].mean() for n in filled] for each in (scores, has))
        axes.plot(said, true, linewidth=1.1, marker="o", markersize=2.5, **style)
    axes.set(xlabel="predicted probability (%)", ylabel="share that is true (%)")
    key(axes)


def _numbers(probe: BestProbe, axes: Axes) -> None:
    found = compared(probe.scored.task, probe.scored.scored[0])
    shown = slice(None, None, -(-len(found.true) // MOST_DOTS))
    axes.plot(found.true[shown], found.predicted[shown], ".", color=BLUE, ms=2.5, alpha=0.4)
    axes.plot(*[[found.true.min(), found.true.max()]] * 2, color="black", linewidth=0.5)
    axes.set(xlabel="true", ylabel="predicted")


def _labels(probe: BestProbe, axes: Axes) -> None:
    own = sorted(class_scores(probe.scored, probe.scored.scored[0]), key=lambda s: -s.support)
    names = [score.label for score in own[:MOST_LABELS]]
    for (cell, style), marker in zip(_rivals(probe), "osx", strict=False):
        f1 = {score.label: score.f1 for score in class_scores(cell, cell.scored[0])}
        dots: Any = style | {"linestyle": "", "marker": marker}
        axes.plot([f1[name] for name in names], range(len(names)), markersize=3, **dots)
    axes.set_yticks(range(len(names)), [short(name, 19) for name in names])
    axes.set(xlim=(-2, 102), ylim=(len(names) - 0.5, -0.5), xlabel="F1 (x 100)")
    key(axes)
