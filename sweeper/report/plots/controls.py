"""Figures that the papers lack: accuracy by layer, and accuracy during training."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import cycle
from statistics import fmean
from typing import Any, NamedTuple

from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tiles, blank, render
from sweeper.report.plots.names import shortened
from sweeper.report.text import wording
from sweeper.stats.contrasts import with_vectors
from sweeper.stats.study import Cell, Study
from trainables.models.readout import Readout

MOST_PANELS = 12
MOST_LINES = 8
KEY_LINE = 0.16  # inches
COLOURS = (BLUE, ORANGE, "#009e73", "#000000")
MARKERS = "os^Dv<>P"


class Spot(NamedTuple):
    order: float
    x: float
    cell: Cell
    note: str = ""


Panels = Mapping[str, Mapping[str, list[Spot]]]  # by task, then by the name of a line


def control_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    study = analysis.study
    if panels := by_layer(study):
        yield (
            "control-layers",
            _draw(
                panels,
                study,
                f"{wording.capitalized(wording.metric_name(study))} by layer",
                "layer",
                whole=True,
            ),
        )
    if panels := during_training(study):
        title = "Snapshots during fine-tuning, numbered by epoch (not independent: no correlation)"
        yield "control-dynamics", _draw(panels, study, title, "perplexity", whole=False)


def by_layer(study: Study) -> Panels:
    panels: dict[str, dict[str, list[Spot]]] = defaultdict(lambda: defaultdict(list))
    for cell in study.probes:
        at = cell.at
        readout = Readout.of(at.representation)
        if cell.complete and (layer := _layer(cell, study)) is not None:
            method = f"{at.method} on layers:{readout.pooling}" if readout.pooling else at.method
            probe = wording.perturbed(method, at)
            line = f"{wording.model_name(*at[:2])}: {probe}"
            panels[at.task][line].append(Spot(layer, layer, cell))
    return _with_lines(panels)


def _layer(cell: Cell, study: Study) -> int | None:
    """The number of the layer that the cell probes, if it is to be drawn.

    `states` counts as the last layer, unless that has been probed under its number too.
    """
    readout = Readout.of(cell.at.representation)
    if readout.vectors != "states":
        return readout.layer
    last = next((model.outcome.layers for model in cell.models.values()), None)
    twin = study.cells.get(with_vectors(cell.at, f"layer-{last}"))
    return None if twin and twin.complete else last


def during_training(study: Study) -> Panels:
    panels: dict[str, dict[str, list[Spot]]] = defaultdict(lambda: defaultdict(list))
    for cell in study.probes:
        for model in (model.outcome for model in cell.models.values()):
            if cell.complete and model.snapshot and model.fit:
                name, epochs = model.snapshot
                line = wording.model_name(name, model.dialog_training)
                line += f": {wording.probe_name(cell.at)}"
                panels[cell.at.task][line].append(
                    Spot(epochs, model.fit.perplexity, cell, f"{epochs:g}")
                )
    return _with_lines(panels)


def _with_lines(panels: Panels) -> Panels:
    """The panels with their lines sorted, and without lines of a single point."""
    kept = {
        task: {
            name: sorted(spots, key=lambda s: s.order) for name, spots in lines.items() if spots[1:]
        }
        for task, lines in panels.items()
    }
    return {task: lines for task, lines in kept.items() if lines}


def _draw(panels: Panels, study: Study, title: str, measure: str, *, whole: bool) -> Picture:
    tasks = list(panels)[:MOST_PANELS]
    names = list(dict.fromkeys(name for task in tasks for name in panels[task]))
    if len(names) > MOST_LINES or len(panels) > MOST_PANELS:
        title += "; the table has more"
    styles = dict(zip(names[:MOST_LINES], zip(cycle(COLOURS), MARKERS), strict=False))
    tiles = Tiles(len(tasks), columns=min(3, len(tasks)), pitch=2.3, above=0.25, below=0.45)
    top = 0.4 + KEY_LINE * ((len(styles) + 1) // 2)
    figure = blank(top + tiles.height + 0.2, title, wording.stamp(study, of_fit=not whole))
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
                axes.annotate(
                    spot.note, (spot.x, y), (3, 3), textcoords="offset points", color=GREY
                )
        axes.set_title(titles[task], loc="left")
        axes.set(xlabel=measure, ylabel=f"{wording.axis_name(study.tasks[task].metric)} ± sd")
        axes.locator_params("x", integer=whole, nbins=6)
        axes.margins(0.08)
    corner = (0.05, 1 - 0.28 / figure.get_figheight())
    figure.legend(handles.values(), list(handles), loc="upper left", bbox_to_anchor=corner, ncols=2)
    return render(figure, title)
