"""Draws what the best probes answer: ROC and calibration, predicted numbers, and labels' F1."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sweeper.report.analysis import Analysis, BestProbe
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tiles, blank, render, short
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.results.answers import compared
from sweeper.stats.merged import Cell
from sweeper.stats.mistakes import class_scores
from trainables.probes.scoring import FALSE_ALARMS

MOST_PROBES, MOST_LABELS, MOST_DOTS = 6, 20, 3000
BINS = 10
STYLES = ((BLUE, "-"), (ORANGE, "--"), (GREY, ":"))

Panel = Callable[[Axes, BestProbe], None]


def score_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    """Each shows the first replicate."""
    probes = analysis.best_probes
    kinds: dict[str, tuple[str, Sequence[Panel], list[BestProbe]]] = {
        "roc": ("ROC and calibration", (_roc, _calibration), list(filter(_is_ranked, probes))),
        "number": ("Predicted against true numbers", (_numbers,), _having("number", probes)),
        "labels": ("F1 of the commonest labels", (_labels,), _having("labels", probes)),
    }
    for name, (title, panels, own) in kinds.items():
        if own:
            part = f" ({MOST_PROBES} of {len(own)})" if own[MOST_PROBES:] else ""
            yield f"scores-{name}", _draw(title + part, panels, own[:MOST_PROBES], analysis)


def _having(target: str, probes: Sequence[BestProbe]) -> list[BestProbe]:
    return [probe for probe in probes if probe.scored.task.target == target]


def _is_ranked(probe: BestProbe) -> bool:
    task = probe.scored.task
    is_wanted = task.positive or task.metric == "auroc" or task.target == "labels"
    return bool(is_wanted and probe.scored.judged_by("auroc"))


def _draw(
    title: str, panels: Sequence[Panel], probes: Sequence[BestProbe], analysis: Analysis
) -> Picture:
    pitch, left = (3.2, 1.15) if _labels in panels else (2.5, 0.55)
    tiles = Tiles(len(probes) * len(panels), 2, pitch, left)
    figure = blank(tiles.height + 0.5, title, stamp(analysis))
    places = tiles.axes(figure, 0.3)
    for probe in probes:
        for panel in panels:
            panel(axes := next(places), probe)
            names = probe.scored.at.task, wording.model_name(probe.scored.subject)
            axes.set_title("\n".join(short(name, 42) for name in names), loc="left")
    return render(figure, title)


def _rivals(probe: BestProbe) -> Iterator[tuple[Cell, dict[str, Any]]]:
    """The probe and its baselines, each with the name and the style of its line."""
    words, asked = (pair.other if pair else None for pair in (probe.over_words, probe.over_asking))
    cells = {"best probe": probe.scored, "bag-of-words": words, "zero-shot": asked}
    for (name, cell), (colour, line) in zip(cells.items(), STYLES, strict=True):
        if cell:
            yield cell, {"label": name, "color": colour, "linestyle": line}


def _by_falling_score(probe: BestProbe) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, Any]]]:
    """The probabilities of the positive class, or of all classes together, and which are true."""
    for cell, style in _rivals(probe):
        found = compared(cell.task, cell.scored[0])
        if found.scores is not None and (columns := found.ranked):
            scores = found.scores[:, columns].T.ravel()
            has, order = np.concatenate([*map(found.has, columns)]), np.argsort(-scores)
            yield scores[order], has[order], style


def _roc(axes: Axes, probe: BestProbe) -> None:
    for scores, has, style in _by_falling_score(probe):
        ends = np.flatnonzero(np.diff(scores, append=-1))  # equal scores are one step
        alarms, hits = (np.r_[0, 100 * side.cumsum()[ends] / side.sum()] for side in (~has, has))
        axes.plot(alarms, hits, linewidth=1.1, **style)
    axes.axvline(100 * FALSE_ALARMS, color="black", linewidth=0.5)
    axes.set(xscale="log", xlim=(0.1, 100), ylim=(0, 101), ylabel="caught (%)")
    axes.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    axes.minorticks_off()
    axes.set_xlabel("false alarms (%)")
    axes.legend(loc="upper left", frameon=True, edgecolor="none")


def _calibration(axes: Axes, probe: BestProbe) -> None:
    """A bin of under ten examples would show only noise."""
    axes.plot([0, 100], [0, 100], color="black", linewidth=0.5)
    for scores, has, style in _by_falling_score(probe):
        bins = (scores * BINS).astype(int).clip(max=BINS - 1)
        filled = np.flatnonzero(np.bincount(bins) >= 10)
        said, true = ([100 * each[bins == n].mean() for n in filled] for each in (scores, has))
        axes.plot(said, true, linewidth=1.1, marker="o", markersize=2.5, **style)
    axes.set(xlabel="predicted probability (%)", ylabel="share that is true (%)")


def _numbers(axes: Axes, probe: BestProbe) -> None:
    found = compared(probe.scored.task, probe.scored.scored[0])
    shown = slice(None, None, -(-len(found.true) // MOST_DOTS))
    axes.plot(found.true[shown], found.predicted[shown], ".", color=BLUE, ms=2.5, alpha=0.4)
    axes.plot(*[[found.true.min(), found.true.max()]] * 2, color="black", linewidth=0.5)
    axes.set(xlabel="true", ylabel="predicted")


def _labels(axes: Axes, probe: BestProbe) -> None:
    own = sorted(class_scores(probe.scored, probe.scored.scored[0]), key=lambda s: -s.support)
    names = [score.label for score in own[:MOST_LABELS]]
    for (cell, style), marker in zip(_rivals(probe), "osx", strict=False):
        f1 = {score.label: score.f1 for score in class_scores(cell, cell.scored[0])}
        dots: Any = style | {"linestyle": "", "marker": marker}
        axes.plot([f1[name] for name in names], range(len(names)), markersize=3, **dots)
    axes.set_yticks(range(len(names)), [short(name, 19) for name in names])
    axes.set(xlim=(-2, 102), ylim=(len(names) - 0.5, -0.5), xlabel="F1 (x 100)")
    axes.legend(loc="best")
