"""Chooses the figures of a report."""

from sweeper.report.analysis import Analysis
from sweeper.report.plots import bars, scatter, scores
from sweeper.report.plots.canvas import Picture, styled, tiled
from sweeper.report.plots.controls import control_pictures
from sweeper.report.plots.panels import diagnostic_pictures
from sweeper.report.text.answer import answer
from sweeper.report.text.caveats import stamp


def pictures(analysis: Analysis) -> dict[str, Picture]:
    """All figures of the report, by file name without the suffix."""
    kinds = (
        bars.use_pictures,
        control_pictures,
        scores.score_pictures,
        scatter.fit_pictures,
        bars.difference_pictures,
        diagnostic_pictures,
    )
    first = {"answer": own} if (own := answer_picture(analysis)) else {}
    with styled():
        return first | dict(picture for kind in kinds for picture in kind(analysis))


def answer_picture(analysis: Analysis) -> Picture | None:
    """The one that shows the answer."""
    own = answer(analysis)
    if own.kind == "use":
        tiles = [bars.use_tile(use, analysis) for use in analysis.uses]
    elif own.probe:
        tiles = [scores.monitor_tile(own.probe, analysis)]
    elif own.kind == "correlation" and analysis.main_correlation:
        tiles = [scatter.fit_tile(analysis.main_correlation, analysis, named=True)]
    else:
        tiles = [bars.score_tile(probes, analysis) for probes in analysis.contenders.values()]
    with styled():
        caveats = stamp(analysis, of_fit=own.kind == "correlation")
        return tiled(own.sentence, caveats, tiles) if tiles else None
