"""Draws searches, curves and confusion matrices as small multiples, for a paper's appendix."""

from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tiles, blank, render, shortened
from sweeper.report.plots.charts import (
    Chart,
    HeatMap,
    confusion_map,
    dialog_training,
    probe_training,
)
from sweeper.report.text import caveats, wording
from sweeper.stats.merged import Cell

MOST_TILES = 12
Panels = Sequence[tuple[str, HeatMap | Chart]]  # each with its title


def diagnostic_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    """Diagnostics of each task's best cell and each dialog model. The page covers every cell."""
    best = analysis.best
    trained = {wording.trained_name(m, analysis): m for m in analysis.models.values()}
    briefly = shortened([*trained, *(line for c in analysis.probes for line in _title(c))], 30)
    titles = {task: "\n".join(map(briefly.__getitem__, _title(best[task]))) for task in best}
    probes = [(titles[task], probe_training(cell)) for task, cell in best.items()]
    dialogs = [(briefly[name], dialog_training(model)) for name, model in trained.items()]
    kinds: dict[str, tuple[str, Panels]] = {
        "search": (
            f"Validation {wording.metric_name(analysis)} over the search of each task's best cell",
            [(title, own.search) for title, own in probes if own.search],
        ),
        "curves": (
            "Training of each task's best cell (dot: the chosen epoch)",
            [(title, own.charts[0]) for title, own in probes if own.charts],
        ),
        "dialog-training": (
            "Dialog training (dashed: training data; solid: validation; dot: the chosen epoch)",
            [(title, own.charts[0]) for title, own in dialogs if own.charts],
        ),
        "confusion": (
            "Predictions (across) in percent of each label (down), for each task's best cell",
            [(titles[task], confusion_map(n)) for task, n in analysis.confusions.items()],
        ),
    }
    for name, (title, panels) in kinds.items():
        if panels:
            stamp = caveats.stamp(analysis, of_fit=name == "dialog-training")
            picture = _tiled(panels, title, stamp, long_labels=name == "confusion")
            yield f"diagnostic-{name}", picture


def _title(cell: Cell) -> list[str]:
    return [cell.at.task, wording.model_name(cell.subject), wording.probe_name(cell.at)]


def _tiled(panels: Panels, title: str, stamp: str, long_labels: bool) -> Picture:
    count = min(len(panels), MOST_TILES)
    title += f" ({count} of {len(panels)})" if count < len(panels) else ""
    tiles = (
        Tiles(count, columns=2, pitch=3.3, left=1.15, above=0.5, below=0.85)
        if long_labels
        else Tiles(count, columns=3, pitch=2.0, left=0.65, above=0.5)
    )
    figure = blank(tiles.height + 0.5, title, stamp)
    for axes, (name, panel) in zip(tiles.axes(figure, 0.3), panels, strict=False):
        axes.set_title(name, loc="left")
        if isinstance(panel, Chart):
            _chart(axes, panel)
        else:
            _heat_map(axes, panel, long_labels)
    return render(figure, title)


def _chart(axes: Axes, chart: Chart) -> None:
    for line in chart.lines:
        epochs, values = zip(*line.points, strict=True)
        chosen = [epochs.index(line.best_epoch)] if line.best_epoch in epochs else []
        style, colour = ("--", ORANGE) if line.dashed else ("-o", BLUE)
        axes.plot(epochs, values, style, color=colour, linewidth=0.8, markevery=chosen, ms=3)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="epoch", ylabel=chart.title)


def _heat_map(axes: Axes, grid: HeatMap, long_labels: bool) -> None:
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
    if long_labels:
        for label in axes.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set(xlabel=grid.across, ylabel=grid.down)
