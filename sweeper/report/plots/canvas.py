"""Matplotlib as the report uses it: fixed layouts, text that stays text, PDF and PNG."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweeper.report.plots.fonts import cover
from sweeper.report.plots.names import short

WIDTH = 7.0  # inches: the text width of a two-column paper
# Okabe and Ito's blue and orange differ in lightness too, and colour is never the only cue.
BLUE, ORANGE, GREY = "#0072b2", "#e69f00", "#6b7280"
STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.titley": 1.0,  # spares Matplotlib a search for the title's place
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 6.5,
    "ytick.labelsize": 6.5,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Picture:
    description: str
    png: bytes
    pdf: bytes
    missing: str = ""  # characters that are drawn as boxes, for want of a font


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `Picture.missing` says so
        yield


def blank(height: float, title: str, stamp: str) -> Figure:
    figure = Figure(figsize=(WIDTH, height))
    figure.text(0.01, 1 - 0.08 / height, short(title, 100), va="top", fontsize=9.5)
    figure.text(0.99, 0.05 / height, stamp, ha="right", va="bottom", color="#9a3412")
    return figure


def place(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Add axes at a position in inches from the top left. A layout engine would draw twice."""
    across, down = figure.get_size_inches()
    axes = figure.add_axes(
        (left / across, 1 - (top + height) / down, width / across, height / down)
    )
    axes.locator_params(nbins=4)
    return axes


@dataclass(frozen=True)
class Tiles:
    """Small multiples; sizes are in inches, and the margins leave room for labels."""

    count: int
    columns: int
    pitch: float  # the height of a row
    left: float = 0.5
    above: float = 0.35
    below: float = 0.4

    @property
    def height(self) -> float:
        return math.ceil(self.count / self.columns) * self.pitch

    def axes(self, figure: Figure, top: float) -> Iterator[Axes]:
        step = WIDTH / self.columns
        size = step - self.left - 0.12, self.pitch - self.above - self.below
        for index in range(self.count):
            row, column = divmod(index, self.columns)
            yield place(
                figure, column * step + self.left, top + row * self.pitch + self.above, *size
            )


def render(figure: Figure, description: str) -> Picture:
    png, pdf, fonts = io.BytesIO(), io.BytesIO(), cover(figure)
    figure.savefig(png, format="png", dpi=200)
    with matplotlib.rc_context({} if fonts.is_truetype else {"pdf.fonttype": 3}):
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(description, png.getvalue(), pdf.getvalue(), fonts.missing)
