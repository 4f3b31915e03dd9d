"""Escapes names and labels for every format that the summary writes."""

import re
import unicodedata

# The default font encoding prints < > | " as other glyphs, and joins -- and `` into ligatures.
_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: "{" + char + "}" for char in "[]*"},  # after \\ these would start its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "†": r"\dag{}",
}
# Control characters but for tabs and line breaks, and the marks that reverse the text after them.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEX_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")


def shown(text: str) -> str:
    """The text with an escape such as `\\u202e` for each character that a screen would obey."""
    return _OBEYED.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return shown(re.sub(r"\s", " ", text))


def for_csv(text: str) -> str:
    """Escape a field that starts like a formula, which a spreadsheet runs even if it is quoted."""
    line = one_line(text)
    return "'" + line if line.lstrip().startswith(("=", "+", "-", "@")) else line


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", one_line(text))


def for_latex(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"-(?=-)", "-{}", escaped)


def _latex_character(char: str) -> str:
    if char in _LATEX:
        return _LATEX[char]
    base, *accents = list(unicodedata.normalize("NFD", char))
    accented = base.isascii() and ord(char) < 0x180 and set(accents) <= _LATEX_ACCENTS
    if char.isascii() or accented or char in "ßæÆøØœŒłŁ":
        return char
    return f"{{[}}U+{ord(char):04X}{{]}}"  # pdfLaTeX stops at a character that it has no glyph for


def for_file_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]
