"""Finding our fields among the column names or JSON keys of a user's file."""

import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from trainables.data.files.lines import Origin, error_at


@lru_cache(maxsize=256)
def plain_name(name: str) -> str:
    """A normalized column name: `Dialog ID`, ` dialog-id ` and `dialog_id` are the same."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return "_".join(name.replace("-", " ").replace("_", " ").split())


def positions_in(
    path: Origin, line: int | None, header: list[str], names: Mapping[str, str]
) -> dict[str, int]:
    """Where in `header` each of our fields stands, if it does."""
    plain = [plain_name(name) for name in header]
    positions = {}
    for ours, theirs in names.items():
        wanted = plain_name(theirs)
        if plain.count(wanted) > 1:
            raise error_at(path, line, f"there are two columns {theirs!r}. Rename or remove one.")
        if wanted in plain:
            positions[ours] = plain.index(wanted)
    return positions
