"""Matplotlib as the report uses it: fixed layouts, text that stays text, PDF and PNG."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from os.path import commonprefix
from typing import NamedTuple

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from rich.cells import cell_len

from sweeper.report.text.escaping import one_line
from sweeper.stats.merged import grouped

TILE = 3.5  # inches: a column of a paper, which is still legible on a phone
DPI = 200
LINE = 0.135  # inches: the height of a line of text
LETTERS = 56  # that fit on a line of a tile
MOST_TILES = 12
# Okabe and Ito's blue and orange differ in lightness too, and colour is never the only cue.
BLUE, ORANGE, GREY = "#0072b2", "#e69f00", "#6b7280"
STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 7.5,
    "axes.titley": 1.0,  # spares Matplotlib a search for the title's place
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "legend.frameon": False,
}


class Picture(NamedTuple):
    description: str
    png: bytes
    pdf: bytes
    missing: str  # characters that are drawn as boxes, for want of a font
    boxes: Sequence[tuple[int, int, int, int]]  # of its tiles, in the PNG's pixels


class Tile(NamedTuple):
    """One panel, with its own title and key, so that a narrow page can stack the panels."""

    title: str
    draw: Callable[[Axes], None]
    height: float = 1.7  # of its axes; this and the margins are in inches
    left: float = 0.5
    below: float = 0.42
    keys: int = 0  # lines to leave free for `key`


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `Picture.missing` says so
        yield


def wrapped(text: str) -> str:
    return "\n".join(
        textwrap.wrap(one_line(text), LETTERS * len(text) // max(cell_len(text), 1) or 1)
    )


def key(axes: Axes) -> None:
    """The names of the lines, above the axes."""
    axes.legend(loc="lower left", bbox_to_anchor=(-0.1, 1), borderpad=0, labelspacing=0.25)


def tiled(title: str, stamp: str, tiles: Sequence[Tile]) -> Picture:
    """A figure of two tiles to a row. Its layout is fixed, since an engine would draw twice."""
    title += f" ({MOST_TILES} of {len(tiles)} panels)" if tiles[MOST_TILES:] else ""
    tiles, header = tiles[:MOST_TILES], wrapped(title) + (f"\n{wrapped(stamp)}" if stamp else "")
    names = [wrapped(short(tile.title, 2 * LETTERS)) for tile in tiles]
    above = [LINE * (len(n.splitlines()) + t.keys + 1) for n, t in zip(names, tiles, strict=True)]
    heights = [top + tile.height + tile.below for top, tile in zip(above, tiles, strict=True)]
    start, pitch = LINE * (len(header.splitlines()) + 1), max(heights)
    width, height = TILE * min(2, len(tiles)), start + pitch * math.ceil(len(tiles) / 2)
    figure, boxes = Figure(figsize=(width, height)), []
    figure.text(0.08 / width, 1 - 0.06 / height, header, va="top", color=GREY)
    for n, tile in enumerate(tiles):
        x, y = TILE * (n % 2), start + pitch * (n // 2)
        figure.text(
            (x + 0.08) / width, 1 - (y + 0.04) / height, names[n], va="top", weight="bold", size=7
        )
        corner = (x + tile.left) / width, 1 - (y + above[n] + tile.height) / height
        axes = figure.add_axes((*corner, (TILE - tile.left - 0.15) / width, tile.height / height))
        axes.locator_params(nbins=5)
        tile.draw(axes)
        left, top, right, bottom = (int(DPI * side) for side in (x, y, x + TILE, y + heights[n]))
        boxes.append((left, top, right, bottom - 1))
    return Picture(title, *render(figure), boxes)


def render(figure: Figure) -> tuple[bytes, bytes, str]:
    """The PNG, the PDF, and the characters that no font has."""
    fonts, missing = _choose_fonts(figure)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=DPI)
    # Only TrueType outlines can be embedded as Type 42, and only they have this table's version 1.
    tables = (font.get_sfnt_table("maxp") for font in fonts)
    is_truetype = all(table and table["version"][0] == 1 for table in tables)
    with matplotlib.rc_context({} if is_truetype else {"pdf.fonttype": 3}):
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue(), missing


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
