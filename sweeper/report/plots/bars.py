"""Draws figures with their intervals as bars: best probes, differences and use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from sweeper.report.analysis import Analysis, BestProbe
from sweeper.report.plots.canvas import (
    BLUE,
    LETTERS,
    LINE,
    ORANGE,
    Picture,
    Tile,
    shortened,
    tiled,
    wrapped,
)
from sweeper.report.text import wording
from sweeper.report.text.caveats import stamp
from sweeper.report.text.escaping import for_file_name
from sweeper.report.text.use import model_of
from sweeper.results.outcome import UseOutcome
from sweeper.stats.differences import Difference, Gap
from sweeper.stats.merged import grouped

MOST_BARS = 12
PALE = "#b8bec8"
READ = {  # by their columns in use.csv
    "read": "linear probe",
    "read_erased": "after erasure",
    "read_erased_nonlinear": "nonlinear, after erasure",
}


class Bar(NamedTuple):
    label: str
    gap: Gap
    colour: str = BLUE
    filled: bool = True


def _tile(title: str, bars: Sequence[Bar], axis: str, top: float | None = None) -> Tile:
    """Each label stands above its bar, where it has the tile's whole width."""
    whole = shortened((bar.label for bar in bars), 2 * LETTERS - 10)
    labels = [wrapped(whole[bar.label]) for bar in bars]
    pitch = LINE * max(len(label.splitlines()) for label in labels) + 0.15

    def draw(axes: Axes) -> None:
        rows, gaps = [pitch * n for n in range(1, len(bars) + 1)], [bar.gap for bar in bars]
        fills = [bar.colour if bar.filled else "white" for bar in bars]
        edges = [bar.colour for bar in bars]
        axes.barh(rows, [gap.size for gap in gaps], 0.1, color=fills, ec=edges, linewidth=0.8)
        axes.hlines(rows, [gap.low for gap in gaps], [gap.high for gap in gaps], "k", lw=0.9)
        axes.vlines(
            [0] * len(rows), [y - 0.07 for y in rows], [y + 0.07 for y in rows], "k", lw=0.6
        )
        for y, label in zip(rows, labels, strict=True):
            axes.text(0, y - 0.07, label, va="bottom", size=7, transform=axes.get_yaxis_transform())
        axes.set(xlabel=axis, yticks=[], ylim=(rows[-1] + 0.12, 0.06))
        axes.set_xlim(right=top)
        axes.spines.left.set_visible(False)

    return Tile(
        title, draw, pitch * len(bars) + 0.06, left=0.12, below=0.3 + LINE * len(axis.splitlines())
    )


def score_tile(probes: Sequence[BestProbe], analysis: Analysis) -> Tile:
    """The best probes of one task, beside its baselines."""
    task = probes[0].scored.task
    kept = sorted(probes, key=lambda probe: -probe.leader.validation)[:MOST_BARS]
    bars, baselines = [], {}
    for probe in sorted(kept, key=lambda probe: -probe.score.size):
        model = wording.short_name(probe.scored.subject, analysis)
        bars.append(Bar(f"best probe of {model}", probe.score, filled=probe.is_readable))
        for name, pair in probe.baselines.items():
            baselines[name.replace("the model", model)] = pair.other
    for name, cell in baselines.items():
        bars.append(Bar(name, Gap(cell.mean or 0, *analysis.interval(cell)), ORANGE))
    bars.append(Bar("guessing", Gap(max(probe.guessing for probe in probes)), PALE))
    hollow = "" if all(bar.filled for bar in bars) else "\nhollow: not clearly better than guessing"
    bars = [bar._replace(label=f"{bar.label}: {bar.gap.size:.1f}") for bar in bars]
    title = "{1}, after training on {0}".format(*task.transfer) if task.transfer else task.name
    return _tile(title, bars, wording.axis_name(task.metric) + hollow, 100)


def difference_tile(task: str, pairs: Sequence[Difference]) -> Tile:
    """Of many differences it keeps the clear ones, and then the largest."""
    kept = sorted(pairs, key=lambda pair: (pair.gap.clear, abs(pair.gap.size)))[-MOST_BARS:]
    ids = set(map(id, kept))
    bars = [Bar(wording.pair_name(p), p.gap, filled=p.gap.clear) for p in pairs if id(p) in ids]
    part = f" ({len(kept)} of {len(pairs)})" if len(kept) < len(pairs) else ""
    return _tile(task + part, bars, "points, with 95% intervals; hollow: not clear")


def difference_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    for contrast, pairs in grouped(analysis.differences, lambda pair: pair.contrast).items():
        name, tasks = wording.contrast_name(contrast), grouped(pairs, lambda p: p.one.at.task)
        tiles = [difference_tile(task, own) for task, own in tasks.items()]
        yield (
            f"difference-{for_file_name(name)}",
            tiled(wording.capitalized(name), stamp(analysis), tiles),
        )


def _figure(use: UseOutcome, name: str) -> Gap:
    return Gap(*(use.figures[name + end] for end in ("", "_low", "_high")))


def use_tile(use: UseOutcome, analysis: Analysis) -> Tile:
    verdict, removed = use.figures["verdict"], _figure(use, "removed")
    prefers = verdict != "replies do not differ"
    bars = [
        Bar(
            "its preference for replies that fit the label",
            _figure(use, "preference"),
            BLUE,
            prefers,
        ),
        Bar("the part that goes when the label is erased", removed, ORANGE, verdict == "used"),
    ]
    axis = "gain in log-probability" + ("" if verdict == "used" else "\nhollow: not clearly shown")
    return _tile(f"{model_of(use, analysis)} on {use.task}", bars, axis)


def use_pictures(analysis: Analysis) -> Iterator[tuple[str, Picture]]:
    tiles = []
    for use in analysis.uses:
        used, bars = use_tile(use, analysis), [Bar(READ[own], _figure(use, own)) for own in READ]
        bars.append(Bar("guessing", Gap(use.figures["chance"]), PALE))
        tiles += [_tile(used.title, bars, "balanced accuracy (%)", 100), used]
    if tiles:
        yield "use", tiled("Can the label be read, and is it used?", stamp(analysis), tiles)
