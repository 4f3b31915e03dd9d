"""Chooses the figures of a report, and draws the differences."""

from collections.abc import Iterator, Sequence
from itertools import islice

from rich.cells import cell_len

from sweeper.report.analysis import Analysis
from sweeper.report.plots.canvas import BLUE, GREY, Picture, blank, place, render, shortened, styled
from sweeper.report.plots.controls import control_pictures
from sweeper.report.plots.panels import diagnostic_pictures
from sweeper.report.plots.scatter import fit_against_score
from sweeper.report.plots.scores import score_pictures
from sweeper.report.plots.use import use_pictures
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.report.text.escaping import for_file_name
from sweeper.stats.correlation import settings
from sweeper.stats.differences import Difference, average

# Drawing is the slow part of a report. The page's tables hold what these limits leave out.
MOST_SCATTERS = 6
MOST_BARS = 120


def pictures(analysis: Analysis) -> dict[str, Picture]:
    """All figures of the report, by file name without the suffix."""
    with styled():
        answers = use_pictures, score_pictures, _scatters, _differences
        kinds = *answers, control_pictures, diagnostic_pictures
        return dict(picture for kind in kinds for picture in kind(analysis))


def _scatters(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    pooled = [row for row in analysis.correlations if row.group == "all" and row.leading]
    families = ([row for row in pooled if row.setting == s] for s in settings(pooled))
    drawable = (rows for rows in families if any(row.n > 1 for row in rows))
    names: set[str] = set()
    for number, rows in enumerate(islice(drawable, MOST_SCATTERS), 1):
        name = "fit-" + for_file_name(wording.setting_name(rows[0].setting, analysis))
        name += f"-{number}" if name in names else ""
        names.add(name)
        yield name, fit_against_score(rows, analysis)


def _differences(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    for contrast, rows in analysis.contrasts.items():
        if not analysis.is_averaged(contrast):  # then each task has rows of its own
            pairs = [pair for row in rows for pair in row]
            rows = [[pair] for task in analysis.tasks for pair in pairs if pair.one.at.task == task]
        name = wording.contrast_name(contrast)
        part = f" (the first {MOST_BARS} of {len(rows)})" if len(rows) > MOST_BARS else ""
        picture = _forest(rows[:MOST_BARS], wording.capitalized(name) + part, analysis)
        yield f"difference-{for_file_name(name)}", picture


def _forest(rows: Sequence[Sequence[Difference]], title: str, analysis: Analysis) -> Picture:
    names = shortened((wording.pair_name(row[0]) for row in rows), 64)
    tasks = shortened(analysis.tasks, 20)

    def label(row: Sequence[Difference]) -> str:
        name = names[wording.pair_name(row[0])]
        if len(row) == len(tasks):
            return name
        if not analysis.is_averaged(row[0].contrast):
            return f"{name}, {tasks[row[0].one.at.task]}"
        return f"{name} ({wording.counted(len(row), 'task')})"

    labels = [label(row) for row in rows]
    height, left = 0.19 * len(rows) + 0.1, 0.3 + 0.056 * max(map(cell_len, labels))
    figure = blank(height + 1.05, title, stamp(analysis))
    axes = place(figure, left, 0.55, 6.85 - left, height)
    singles = [(pair.gap.size, y) for y, row in enumerate(rows) for pair in row]
    means = [average(row) for row in rows]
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
