"""Chooses the figures of a report, and draws the differences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from rich.cells import cell_len

from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import BLUE, GREY, Picture, blank, place, render, styled
from sweeper.report.plots.controls import control_pictures
from sweeper.report.plots.names import shortened
from sweeper.report.plots.panels import diagnostic_pictures
from sweeper.report.plots.scatter import fit_against_accuracy
from sweeper.report.text import wording
from sweeper.report.text.escaping import for_file_name
from sweeper.stats.differences import Difference
from sweeper.stats.study import Study

# Drawing is the slow part of a report. The page's tables hold what these limits leave out.
MOST_SCATTERS = 6
MOST_BARS = 120


def pictures(analysis: Analysis) -> dict[str, Picture]:
    """All figures of the report, by file name without the suffix."""
    with styled():
        kinds = (_scatters, _differences, control_pictures, diagnostic_pictures)
        return dict(picture for kind in kinds for picture in kind(analysis))


def _scatters(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    pooled = [row for row in analysis.correlations if row.group == "all" and row.leading]
    families = ([row for row in pooled if row.setting == s] for s in analysis.settings)
    drawable = (rows for rows in families if any(row.n > 1 for row in rows))
    names: set[str] = set()
    for number, rows in enumerate(islice(drawable, MOST_SCATTERS), 1):
        name = "fit-" + for_file_name(wording.setting_name(rows[0].setting, analysis.study))
        name += f"-{number}" if name in names else ""
        names.add(name)
        yield name, fit_against_accuracy(rows, analysis.study)


def _differences(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    tasks = list(analysis.study.tasks)
    for contrast, whole in analysis.contrasts.items():
        rows = [each for row in whole for each in _by_task(row)]
        rows.sort(key=lambda row: 0 if row.averaged else tasks.index(min(row.tasks)))
        title = wording.capitalized(contrast.title)
        title += f" (the first {MOST_BARS} of {len(rows)})" if len(rows) > MOST_BARS else ""
        picture = _forest(rows[:MOST_BARS], title, analysis.study)
        yield f"difference-{for_file_name(contrast.title)}", picture


def _by_task(row: Difference) -> list[Difference]:
    if row.averaged:
        return [row]
    return [replace(row, tasks={task: gap}, average=gap) for task, gap in row.tasks.items()]


def _forest(rows: Sequence[Difference], title: str, study: Study) -> Picture:
    names, tasks = shortened((row.label for row in rows), 64), shortened(study.tasks, 20)

    def label(row: Difference) -> str:
        if len(row.tasks) == len(study.tasks):
            return names[row.label]
        if not row.averaged:
            return f"{names[row.label]}, {tasks[min(row.tasks)]}"
        return f"{names[row.label]} ({wording.counted(len(row.tasks), 'task')})"

    labels = [label(row) for row in rows]
    height, left = 0.19 * len(rows) + 0.1, 0.3 + 0.056 * max(map(cell_len, labels))
    figure = blank(height + 1.05, title, wording.stamp(study))
    axes = place(figure, left, 0.55, 6.85 - left, height)
    singles = [(gap.size, y) for y, row in enumerate(rows) for gap in row.tasks.values()]
    means = [row.average for row in rows]
    axes.axvline(0, color="black", linewidth=0.6)
    axes.plot(*zip(*singles, strict=True), "|", color=GREY, markersize=5, label="one task")
    axes.hlines(range(len(rows)), [g.low for g in means], [g.high for g in means], BLUE, lw=1.6)
    kinds = {"mean, beyond the noise": (True, BLUE), "no verdict": (False, "white")}
    for kind, (clear, fill) in kinds.items():
        own = [y for y, gap in enumerate(means) if gap.clear == clear]
        axes.plot([means[y].size for y in own], own, "o", color=BLUE, mfc=fill, ms=4.5, label=kind)
    axes.set_yticks(range(len(rows)), labels, size=7)
    axes.set(ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("points, with adjusted 95% intervals")
    axes.locator_params(axis="x", nbins=8)
    axes.grid(axis="y", color="#eceef1", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, handlelength=1)
    return render(figure, title)
