"""Draws searches, curves and confusion matrices as small multiples, for a paper's appendix."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tile, shortened, tiled
from sweeper.report.plots.charts import (
    Chart,
    HeatMap,
    confusion_map,
    dialog_training,
    probe_training,
)
from sweeper.report.text import caveats, wording


def diagnostic_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    """Diagnostics of each task's best cell and each dialog model. The page covers every cell."""
    titles = {task: wording.cell_name(cell) for task, cell in analysis.best.items()}
    probes = {titles[task]: probe_training(cell) for task, cell in analysis.best.items()}
    dialogs = {
        wording.trained_name(m, analysis): dialog_training(m) for m in analysis.models.values()
    }
    matrices = {titles[task]: confusion_map(n) for task, n in analysis.confusions.items()}
    kinds = {
        "search": (
            f"Validation {wording.metric_name(analysis)} over the search of each task's best cell",
            [Tile(n, partial(_search, t.search), 1.2, 0.7) for n, t in probes.items() if t.search],
        ),
        "curves": (
            "Training of each task's best cell (dot: the chosen epoch)",
            [Tile(n, partial(_chart, t.charts[0]), 1.2) for n, t in probes.items() if t.charts],
        ),
        "dialog-training": (
            "Dialog training (dashed: training data; solid: validation; dot: the chosen epoch)",
            [Tile(n, partial(_chart, t.charts[0]), 1.2) for n, t in dialogs.items() if t.charts],
        ),
        "confusion": (
            "Predictions (across) in percent of each label (down), for each task's best cell",
            [Tile(n, partial(_confusion, grid), 2, 1.2, 0.9) for n, grid in matrices.items()],
        ),
    }
    for name, (title, tiles) in kinds.items():
        if tiles:
            stamp = caveats.stamp(analysis, of_fit=name == "dialog-training")
            yield f"diagnostic-{name}", tiled(title, stamp, tiles)


def _chart(chart: Chart, axes: Axes) -> None:
    for line in chart.lines:
        epochs, values = zip(*line.points, strict=True)
        chosen = [epochs.index(line.best_epoch)] if line.best_epoch in epochs else []
        style, colour = ("--", ORANGE) if line.dashed else ("-o", BLUE)
        axes.plot(epochs, values, style, color=colour, linewidth=0.8, markevery=chosen, ms=3)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="epoch", ylabel=chart.title)


def _search(grid: HeatMap, axes: Axes) -> None:
    _heat_map(grid, axes)
    axes.set(xlabel=grid.across, ylabel=grid.down)


def _confusion(grid: HeatMap, axes: Axes) -> None:
    _heat_map(grid, axes)
    for label in axes.get_xticklabels():
        label.set(rotation=45, ha="right", rotation_mode="anchor")


def _heat_map(grid: HeatMap, axes: Axes) -> None:
    shades = [[square.shade for square in row] for row in grid.squares]
    axes.pcolormesh(shades, cmap="Blues", vmin=0, vmax=1.1)
    for y, row in enumerate(grid.squares):
        for x, square in enumerate(row):
            ink = "white" if square.shade > 0.65 else "black"
            if square.note:
                text = f"{square.text}\n{square.note}"
                axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", c=GREY, size=5)
            elif square.text:
                axes.text(x + 0.5, y + 0.5, square.text, ha="center", va="center", c=ink, size=6)
            if square.marked:
                axes.add_patch(Rectangle((x, y), 1, 1, fill=False, linewidth=1.4, clip_on=False))
    briefly = shortened([*grid.rows, *grid.columns], 19)
    for axis, names in ((axes.xaxis, grid.columns), (axes.yaxis, grid.rows)):
        axis.set_ticks([i + 0.5 for i in range(len(names))], [briefly[name] for name in names])
    axes.invert_yaxis()
