"""Draws fit against score: the task average large, and each task small.

No line is fitted, since a line through a handful of points looks like proof.
"""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from rich.cells import cell_len

from sweeper.report.analysis import Analysis
from sweeper.report.plots import canvas
from sweeper.report.plots.canvas import BLUE, GREY, ORANGE, Picture, Tiles, shortened
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.stats.correlation import ENOUGH_MODELS, Correlation
from sweeper.stats.merged import Subject

MARKERS = {"scratch": ("o", BLUE), "pretrained": ("s", ORANGE)}
MOST_NAMES = 14  # beside their points; the key names every model
MOST_PANELS = 16
KEY_LINE = 0.15  # inches


def fit_against_score(rows: Sequence[Correlation], analysis: Analysis) -> Picture:
    """Draw the pooled correlations of one setting and measure. The average is last in `rows`."""
    *tasks, average = rows
    tasks = [row for row in tasks if row.points]
    main = average if average.points and len(rows) > 2 else max(tasks, key=lambda row: row.n)
    small = [row for row in tasks if row is not main][:MOST_PANELS]
    models = {point.model.subject: point.model for row in tasks for point in row.points}
    # Numbered over all models, so that each keeps its number from figure to figure.
    scored = dict.fromkeys(model.subject for model, _ in analysis.fits)
    numbers = {subject: number for number, subject in enumerate(scored, 1)}
    whole = {own: wording.short_name(own, analysis) for own in scored if own in models}
    briefly, titles = shortened(whole.values(), 36), shortened(map(wording.task_name, rows), 22)
    names = {subject: briefly[name] for subject, name in whole.items()}

    tiles = Tiles(len(small), columns=4, pitch=1.65, left=0.42, above=0.38, below=0.25)
    upper = max(3.2, 1.1 + KEY_LINE * len(names))
    measure = wording.MEASURES[main.measure]
    title = f"{measure.capitalize()} against {wording.METRICS[main.metric]}: "
    title += wording.setting_name(main.setting, analysis)
    figure = canvas.blank(upper + tiles.height + 0.2, title, stamp(analysis, of_fit=True))

    large = canvas.place(figure, 0.55, 0.65, 4.1, upper - 1.1)
    large.set(xlabel=f"{measure} (lower is a better fit)", ylabel=wording.axis_name(main.metric))
    _panel(large, main, titles, numbers, size=11)
    if main.n <= MOST_NAMES:
        _name_points(large, main, names)
    for axes, row in zip(tiles.axes(figure, upper), small, strict=True):
        crowded = row.n > MOST_NAMES
        _panel(axes, row, titles, {} if crowded else numbers, size=4 if crowded else 8.5)
    groups = [g for g in MARKERS if any(model.outcome.group == g for model in models.values())]
    _key(figure, groups, [f"{numbers[own]}  {name}" for own, name in names.items()])
    return canvas.render(figure, title)


def _panel(
    axes: Axes,
    row: Correlation,
    titles: Mapping[str, str],
    numbers: Mapping[Subject, int],
    size: float,
) -> None:
    for group, (marker, colour) in MARKERS.items():
        own = [point for point in row.points if point.model.outcome.group == group]
        fits, scores = [point.fit for point in own], [point.score for point in own]
        axes.plot(fits, scores, marker, color=colour, markersize=size, mec="white", mew=0.5)
    for model, _, fit, score in row.points if numbers else ():
        ink = "white" if model.outcome.group == "scratch" else "black"
        number = str(numbers[model.subject])
        axes.text(fit, score, number, ha="center", va="center_baseline", color=ink, size=size * 0.6)
    axes.margins(0.14)
    r = "no r" if row.pearson_r is None else f"r = {row.pearson_r:+.2f}"
    few = " (too few)" if row.independent < ENOUGH_MODELS else ""
    axes.set_title(f"{titles[wording.task_name(row)]}\n{r}, n = {row.n}{few}", loc="left", size=7)


def _name_points(axes: Axes, row: Correlation, names: Mapping[Subject, str]) -> None:
    """Puts each name at the nearest place that no point or other name has taken."""
    axes.autoscale_view()
    spots = axes.transLimits.transform([(point.fit, point.score) for point in row.points])
    line = 0.06  # this and the other lengths are fractions of the axes
    taken = [(x - 0.02, x + 0.02, y) for x, y in spots]
    for point, (x, y) in zip(row.points, spots, strict=True):
        name = names[point.model.subject]
        width = 0.0135 * cell_len(name)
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
            continue  # the key names it
        left, right, level = free[0]
        taken.append(free[0])
        anchor, side = (left, "left") if left > x else (right, "right")
        axes.text(anchor, level, name, ha=side, va="center", size=7, transform=axes.transAxes)
        if level != y:
            leader = Line2D([x, anchor], [y, level], color=GREY, linewidth=0.5, zorder=1)
            axes.add_artist(leader).set_transform(axes.transAxes)


def _key(figure: Figure, groups: Sequence[str], lines: Sequence[str]) -> None:
    height = figure.get_figheight()
    handles = [Line2D([], [], marker=MARKERS[g][0], color=MARKERS[g][1], ls="") for g in groups]
    corner = (0.69, 1 - 0.5 / height)
    figure.legend(handles, groups, loc="upper left", bbox_to_anchor=corner, ncols=2, handlelength=1)
    figure.text(0.705, 1 - 0.85 / height, "\n".join(lines), va="top", size=7, linespacing=1.4)
