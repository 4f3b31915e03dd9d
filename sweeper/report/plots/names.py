"""Names that are too long for a figure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from rich.cells import cell_len

from sweeper.report.text.escaping import one_line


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
    for group in _alike(found):
        found |= zip(group, _differing(group, most), strict=True)
    for group in _alike(found):
        found |= {text: f"{found[text]} ({n})" for n, text in enumerate(group, 1)}
    return found


def _alike(found: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for text, brief in found.items():
        groups[brief].append(text)
    return [group for group in groups.values() if group[1:]]


def _shared(texts: Sequence[str]) -> int:
    """The length of the texts' common prefix."""
    return len(list(takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False))))


def _differing(texts: Sequence[str], most: int) -> list[str]:
    ends = most // 5
    start = max(ends, _shared(texts) - ends // 2)
    stop = max(ends, _shared([text[::-1] for text in texts]) - ends // 2)
    return [
        one_line(f"{text[:ends]}…{short(text[start:-stop], most - 2 * ends - 2)}…{text[-ends:]}")
        for text in texts
    ]
