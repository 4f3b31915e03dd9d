"""Figures that the papers lack: accuracy by layer, and accuracy during training."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle
from statistics import fmean
from typing import Any, NamedTuple

from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tiles, blank, render, shortened
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.stats.merged import Cell, Subject, grouped

MOST_PANELS = 12
MOST_LINES = 8
KEY_LINE = 0.16  # inches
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
        title = f"{wording.capitalized(wording.metric_name(analysis))} by layer"
        yield "control-layers", _draw(panels, analysis, title, "layer")
    if panels := during_training(analysis):
        title = "Snapshots during fine-tuning, numbered by epoch (not independent: no correlation)"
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
    tasks = list(panels)[:MOST_PANELS]
    names = list(dict.fromkeys(name for task in tasks for name in panels[task]))
    if len(names) > MOST_LINES or len(panels) > MOST_PANELS:
        title += "; the table has more"
    styles = dict(zip(names[:MOST_LINES], zip(cycle(COLOURS), MARKERS), strict=False))
    tiles = Tiles(len(tasks), columns=min(3, len(tasks)), pitch=2.3, above=0.25, below=0.45)
    top = 0.4 + KEY_LINE * ((len(styles) + 1) // 2)
    figure = blank(top + tiles.height + 0.2, title, stamp(analysis, of_fit=measure != "layer"))
    keys, titles = shortened(styles, 55), shortened(tasks, 30)
    handles: dict[str, Any] = {}
    for axes, task in zip(tiles.axes(figure, top), tasks, strict=True):
        for name in (name for name in styles if name in panels[task]):
            spots, (colour, marker) = panels[task][name], styles[name]
            xs, ys = [s.x for s in spots], [fmean(s.cell.scores()) for s in spots]
            spread = [spot.cell.sd or 0 for spot in spots]
            handles[keys[name]] = axes.errorbar(
                xs, ys, spread, color=colour, marker=marker, markersize=3.5, linewidth=0.9
            )
            for spot, y in zip(spots, ys, strict=True):
                axes.annotate(spot.note, (spot.x, y), (3, 3), textcoords="offset points", c=GREY)
        axes.set_title(titles[task], loc="left")
        axes.set(xlabel=measure, ylabel=f"{wording.axis_name(analysis.tasks[task].metric)} ± sd")
        axes.locator_params("x", integer=measure == "layer", nbins=6)
        axes.margins(0.08)
    corner = (0.05, 1 - 0.28 / figure.get_figheight())
    figure.legend(handles.values(), list(handles), loc="upper left", bbox_to_anchor=corner, ncols=2)
    return render(figure, title)
