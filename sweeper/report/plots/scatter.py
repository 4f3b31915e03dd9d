"""Draws fit against score. No line is fitted, since one through a few points looks like proof."""

from collections.abc import Iterator, Mapping
from itertools import islice

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from rich.cells import cell_len

from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tile, key, shortened, tiled
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.report.text.escaping import for_file_name
from sweeper.stats.correlation import Correlation, settings
from sweeper.stats.merged import Subject

MARKERS = {
    "scratch": ("o", BLUE, "trained from scratch"),
    "pretrained": ("s", ORANGE, "pretrained"),
}
MOST_SCATTERS = 6  # drawing is the slow part of a report


def fit_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    """A figure for each probe, with the average over tasks first."""
    pooled = [r for r in analysis.correlations if r.group == "all" and r.leading]
    families = ([row for row in pooled if row.setting == s] for s in settings(pooled))
    drawable = (rows for rows in families if any(row.n > 1 for row in rows))
    names: set[str] = set()
    for number, (*tasks, average) in enumerate(islice(drawable, MOST_SCATTERS), 1):
        probe = wording.setting_name(average.setting, analysis)
        name = f"fit-{for_file_name(probe)}"
        names.add(name := name + (f"-{number}" if name in names else ""))
        rows = [row for row in ([average, *tasks] if average.tasks[1:] else tasks) if row.points]
        tiles = [fit_tile(row, analysis, named=row is rows[0]) for row in rows]
        title = f"{wording.MEASURES[average.measure].capitalize()} against the score of {probe}"
        yield name, tiled(title, stamp(analysis, of_fit=True), tiles)


def fit_tile(row: Correlation, analysis: Analysis, *, named: bool) -> Tile:
    """Only one panel needs the names, as a model stands equally far to the right in all."""
    groups = [g for g in MARKERS if any(point.model.outcome.group == g for point in row.points)]

    def draw(axes: Axes) -> None:
        for group in groups:
            marker, colour, label = MARKERS[group]
            own = [(p.fit, p.score) for p in row.points if p.model.outcome.group == group]
            axes.plot(*zip(*own, strict=True), marker, color=colour, markersize=5, label=label)
        axes.margins(0.14)
        axes.set_xlabel(f"error in predicting dialogs ({wording.MEASURES[row.measure]})")
        axes.set_ylabel(wording.axis_name(row.metric))
        if groups[1:]:
            key(axes)
        if named:
            whole = {
                p.model.subject: wording.short_name(p.model.subject, analysis) for p in row.points
            }
            briefly = shortened(whole.values(), 26)
            _name_points(axes, row, {subject: briefly[name] for subject, name in whole.items()})

    r = "" if row.pearson_r is None else f": correlation {row.pearson_r:+.2f}"
    return Tile(wording.task_name(row) + r, draw, 2, keys=len(groups) if groups[1:] else 0)


def _name_points(axes: Axes, row: Correlation, names: Mapping[Subject, str]) -> None:
    """Puts each name at the nearest place that no point or other name has taken."""
    axes.autoscale_view()
    spots = axes.transLimits.transform([(point.fit, point.score) for point in row.points])
    line = 0.06  # this and the other lengths are fractions of the axes
    taken = [(x - 0.02, x + 0.02, y) for x, y in spots]
    for point, (x, y) in zip(row.points, spots, strict=True):
        name = names[point.model.subject]
        width = 0.02 * cell_len(name)
        places = [
            (left, left + width, y + step * line)
            for step in (0, 1, -1, 2, -2)
            for left in (x + 0.028, x - 0.028 - width)
            if left > 0 and left + width < 1.03 and 0.02 < y + step * line < 0.98
        ]
        free = [
            (left, right, level)
            for left, right, level in places
            if all(right < a or left > b or abs(level - c) > 0.9 * line for a, b, c in taken)
        ]
        if not free:
            continue
        left, right, level = free[0]
        taken.append(free[0])
        anchor, side = (left, "left") if left > x else (right, "right")
        axes.text(anchor, level, name, ha=side, va="center", size=7, transform=axes.transAxes)
        if level != y:
            leader = Line2D([x, anchor], [y, level], color=GREY, linewidth=0.5, zorder=1)
            axes.add_artist(leader).set_transform(axes.transAxes)
