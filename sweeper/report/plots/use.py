"""Draws whether a label can be read beside whether it is used, for each model and task."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, blank, place, render, short
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.results.outcome import UseOutcome
from sweeper.stats.merged import Subject

MOST_ROWS = 24
# By the name of a figure: its name in the key, its colour and its marker.
READ = {
    "read": ("linear probe", BLUE, "o"),
    "read_erased": ("after erasure", ORANGE, "s"),
    "read_erased_nonlinear": ("nonlinear, after erasure", GREY, "^"),
}
USED = {"preference": ("preference", BLUE, "o"), "removed": ("removed by erasure", ORANGE, "s")}


def use_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    if not (uses := analysis.uses[:MOST_ROWS]):
        return
    title, height = "Can the label be read, and is it used?", 0.5 * len(uses) + 0.1
    title += f" ({len(uses)} of {len(analysis.uses)})" if analysis.uses[MOST_ROWS:] else ""
    figure, rows = blank(height + 1.45, title, stamp(analysis)), range(len(uses))
    read, used = (place(figure, left, 0.9, 2.1, height) for left in (1.45, 3.75))
    read.plot([use.figures["chance"] for use in uses], rows, "k|", markersize=22)
    _dots(read, uses, READ)
    read.set(xlim=(0, 102), xlabel="can be read: balanced accuracy (%); | is chance")
    models = (wording.short_name(Subject(use.model, use.dialog_training), analysis) for use in uses)
    names = (f"{short(m, 24)}\n{short(use.task, 24)}" for m, use in zip(models, uses, strict=True))
    read.set_yticks(rows, list(names))
    used.axvline(0, color="black", linewidth=0.6)
    _dots(used, uses, USED)
    used.set_xlabel("is used: nats, with 95% intervals")
    used.set_yticks(rows, [use.figures["verdict"] for use in uses])
    used.tick_params(axis="y", left=False, labelleft=False, labelright=True)
    yield "use", render(figure, title)


def _dots(axes: Axes, uses: Sequence[UseOutcome], kinds: dict[str, Any]) -> None:
    offsets = np.linspace(-0.1, 0.1, len(kinds)) * len(kinds) * 0.8
    for offset, (name, (label, colour, marker)) in zip(offsets, kinds.items(), strict=True):
        values, lows, highs = (
            [u.figures[name + end] for u in uses] for end in ("", "_low", "_high")
        )
        rows = np.arange(len(uses)) + offset
        axes.hlines(rows, lows, highs, colour, linewidth=1.2)
        axes.plot(values, rows, marker, color=colour, markersize=3.5, label=label)
    axes.set_ylim(len(uses) - 0.5, -0.5)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, labelspacing=0.2)
