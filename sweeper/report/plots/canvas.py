"""Matplotlib as the report uses it: fixed layouts, text that stays text, PDF and PNG."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from os.path import commonprefix

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from rich.cells import cell_len

from sweeper.report.text.escaping import one_line
from sweeper.stats.merged import grouped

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
    fonts, missing = _choose_fonts(figure)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=200)
    # Only TrueType outlines can be embedded as Type 42, and only they have this table's version 1.
    tables = (font.get_sfnt_table("maxp") for font in fonts)
    is_truetype = all(table and table["version"][0] == 1 for table in tables)
    with matplotlib.rc_context({} if is_truetype else {"pdf.fonttype": 3}):
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(description, png.getvalue(), pdf.getvalue(), missing)


def _choose_fonts(figure: Figure) -> tuple[list[FT2Font], str]:
    """Give the texts the installed fonts that they need. Return those, and what none has."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    needed = {ord(char) for text in texts for char in text.get_text() if char.isprintable()}
    fonts = [FT2Font(font_manager.findfont("DejaVu Sans"))]
    while needed := {code for code in needed if not fonts[-1].get_char_index(code)}:
        have = {path: len(needed & codes) for path, codes in _installed_fonts().items()}
        if not any(have.values()):
            break
        best = max(have, key=have.__getitem__)
        font_manager.fontManager.addfont(best)
        fonts.append(FT2Font(best))
    for text in texts:
        text.set_fontfamily([font.family_name for font in fonts])
    return fonts, "".join(map(chr, sorted(needed)))


@cache
def _installed_fonts() -> dict[str, set[int]]:
    """Each font's characters. Matplotlib's own list is cached on disk, and lacks newer fonts."""
    fonts = {}
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Bold" in path, path)):
        with suppress(RuntimeError, OSError):  # FreeType cannot open it
            if (font := FT2Font(path)).scalable:
                fonts[path] = set(font.get_charmap())
    return fonts


def short(text: str, most: int) -> str:
    """Shorten a text in the middle, because names tend to differ at their ends.

    A Chinese character is as wide as two letters.
    """
    line = one_line(text)
    if cell_len(line) <= most:
        return line
    most = max(3, most * len(line) // cell_len(line))
    return f"{line[: most // 2]}…{line[-((most - 1) // 2) :]}"


def shortened(texts: Iterable[str], most: int) -> dict[str, str]:
    """A distinct short form of each text. Those that would collide keep the part that differs."""
    found = {text: short(text, most) for text in texts}
    for alike in (own for own in grouped(found, found.get).values() if own[1:]):
        found |= zip(alike, _differing(alike, most), strict=True)
    for alike in (own for own in grouped(found, found.get).values() if own[1:]):
        found |= {text: f"{found[text]} ({n})" for n, text in enumerate(alike, 1)}
    return found


def _differing(texts: Sequence[str], most: int) -> list[str]:
    ends = most // 5
    shared = map(commonprefix, (texts, [text[::-1] for text in texts]))  # at the start and the end
    start, stop = (max(ends, len(part) - ends // 2) for part in shared)
    return [
        one_line(f"{text[:ends]}…{short(text[start:-stop], most - 2 * ends - 2)}…{text[-ends:]}")
        for text in texts
    ]
