"""Fonts for the characters that Matplotlib's own lacks, such as Chinese ones."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

from fontTools.ttLib import TTFont, TTLibError
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

USUAL = "DejaVu Sans"


class Font(NamedTuple):
    path: str
    characters: frozenset[int]
    is_truetype: bool  # only those can be embedded in a PDF as Type 42


class Cover(NamedTuple):
    missing: str  # the characters that no installed font has
    is_truetype: bool


def cover(figure: Figure) -> Cover:
    """Give the figure's texts the installed fonts that they need."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    needed = {ord(char) for text in texts for char in text.get_text() if char.isprintable()}
    needed -= _font(font_manager.findfont(USUAL)).characters
    chosen = []
    while needed:
        fonts = [font for font in _installed() if needed & font.characters]
        if not fonts:
            break
        chosen.append(max(fonts, key=lambda f: (len(needed & f.characters), f.is_truetype)))
        needed -= chosen[-1].characters
    for text in texts if chosen else ():
        text.set_fontfamily([USUAL, *(_family(font.path) for font in chosen)])
    return Cover("".join(map(chr, sorted(needed))), all(font.is_truetype for font in chosen))


@cache
def _installed() -> list[Font]:
    """The system's fonts. Matplotlib's own list is cached on disk, and lacks newer ones."""
    fonts = []
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Bold" in path, path)):
        with suppress(TTLibError, OSError):
            fonts.append(_font(path))
    return fonts


@cache
def _font(path: str) -> Font:
    with TTFont(path, fontNumber=0, lazy=True) as font:
        is_drawable = "CBDT" not in font and ("glyf" in font or "CFF " in font)  # no bitmaps
        characters = font.getBestCmap() or () if is_drawable else ()
        return Font(path, frozenset(characters), "glyf" in font)


@cache
def _family(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return font_manager.get_font(path).family_name
