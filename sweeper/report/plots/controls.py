"""Draws the score by layer and during training, beside counting words and guessing."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import cycle
from typing import NamedTuple

from matplotlib.axes import Axes

from sweeper.report.analysis import Analysis
from sweeper.report.chance import guessing
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tile, key, shortened, tiled
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.space.cells import TF_IDF
from sweeper.stats.merged import Cell, Subject, grouped

MOST_LINES = 8
COLOURS = (BLUE, ORANGE, "#009e73", "#000000")
MARKERS = "os^Dv<>P"


class Spot(NamedTuple):
    line: str  # the name of the line that it lies on
    order: float
    x: float
    cell: Cell
    note: str = ""


Panels = Mapping[str, Mapping[str, list[Spot]]]  # by task, then by the name of a line


def control_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    if panels := by_layer(analysis):
        title = "The score by layer, ± its standard deviation over seeds"
        yield "control-layers", _draw(panels, analysis, title, "layer")
    if panels := during_training(analysis):
        title = "The score during fine-tuning, with snapshots numbered by epoch"
        yield "control-dynamics", _draw(panels, analysis, title, "perplexity")


def by_layer(analysis: Analysis) -> Panels:
    spots = []
    for cell in analysis.probes:
        if cell.complete and (layer := _layer(cell, analysis)) is not None:
            pooling = cell.readout.pooling and f" on layers:{cell.readout.pooling}"
            probe = wording.perturbed(cell.at.method + pooling, cell.at)
            spots.append(Spot(f"{wording.model_name(cell.subject)}: {probe}", layer, layer, cell))
    return _panels(spots)


def _layer(cell: Cell, analysis: Analysis) -> int | None:
    """The number of the layer that the cell probes, if it is to be drawn.

    `states` counts as the last layer, unless that has been probed under its number too.
    """
    if cell.readout.vectors != "states":
        return cell.readout.layer
    last = cell.model.layers if cell.model else None
    twin = analysis.cells.get(cell.with_vectors(f"layer-{last}"))
    return None if twin and twin.complete else last


def during_training(analysis: Analysis) -> Panels:
    spots = []
    for cell in analysis.probes:
        for model in (model.outcome for model in cell.models.values()):
            if cell.complete and model.snapshot and model.fit:
                name, epochs = model.snapshot
                whole = wording.model_name(Subject(name, model.dialog_training))
                line = f"{whole}: {wording.probe_name(cell.at)}"
                spots.append(Spot(line, epochs, model.fit.perplexity, cell, f"{epochs:g}"))
    return _panels(spots)


def _panels(spots: Iterable[Spot]) -> Panels:
    """The spots in sorted lines, without lines of a single point."""
    panels: dict[str, dict[str, list[Spot]]] = {}
    for (task, line), own in grouped(spots, lambda spot: (spot.cell.at.task, spot.line)).items():
        if own[1:]:
            panels.setdefault(task, {})[line] = sorted(own, key=lambda spot: spot.order)
    return panels


def _draw(panels: Panels, analysis: Analysis, title: str, measure: str) -> Picture:
    names = shortened(
        list(dict.fromkeys(n for own in panels.values() for n in own))[:MOST_LINES], 50
    )
    styles = dict(zip(names, zip(cycle(COLOURS), MARKERS), strict=False))
    plain = (c for c in analysis.probes if c.complete and c.at.perturbation == "none")
    words = {cell.at.task: cell.mean for cell in plain if cell.at.representation == TF_IDF}

    def draw(task: str, axes: Axes) -> None:
        for name in (name for name in names if name in panels[task]):
            spots, (colour, marker) = panels[task][name], styles[name]
            xs, ys = [spot.x for spot in spots], [spot.cell.mean or 0 for spot in spots]
            axes.errorbar(xs, ys, [spot.cell.sd or 0 for spot in spots], color=colour, lw=0.9)
            axes.plot(xs, ys, marker, color=colour, markersize=3.5, label=f" {names[name]}")
            for spot, y in zip(spots, ys, strict=True):
                axes.annotate(spot.note, (spot.x, y), (3, 3), textcoords="offset points", c=GREY)
        if (mean := words.get(task)) is not None:
            axes.axhline(mean, color=GREY, linestyle="--", linewidth=0.9, label=" counting words")
        cell = next(iter(panels[task].values()))[0].cell
        axes.axhline(guessing(cell), color=GREY, linestyle=":", linewidth=0.9, label=" guessing")
        axes.set(xlabel=measure, ylabel=wording.axis_name(cell.task.metric))
        axes.locator_params("x", integer=measure == "layer", nbins=6)
        axes.margins(0.08)
        key(axes)

    if any(name not in names for own in panels.values() for name in own):
        title += f" (the first {MOST_LINES} lines)"
    keys = len(names) + 1 + bool(words)
    tiles = [Tile(task, partial(draw, task), keys=keys) for task in panels]
    return tiled(title, stamp(analysis, of_fit=measure != "layer"), tiles)
