"""GloVe word vectors, for the baselines."""

from __future__ import annotations

import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from trainables.data.builtin.reading import reading
from trainables.data.records import Download

if TYPE_CHECKING:
    import numpy as np

LICENCE = "PDDL 1.0"
CITATION = "Pennington et al. 2014, GloVe"
MIRROR = "https://huggingface.co/stanfordnlp/glove/resolve/main"  # kept by GloVe's maintainers
VECTORS: dict[str, Download] = {
    "glove.840B.300d": Download(
        "glove/glove.840B.300d.zip",
        "https://nlp.stanford.edu/data/glove.840B.300d.zip",
        "sha256:c06db255e65095393609f19a4cfca20bf3a71e20cc53e892aafa490347e3849f",
        (f"{MIRROR}/glove.840B.300d.zip",),
    ),
    "glove.6B.50d": Download(
        "glove/glove.6B.zip",
        "https://nlp.stanford.edu/data/glove.6B.zip",
        "sha256:617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
        (f"{MIRROR}/glove.6B.zip",),
    ),
}


def read_vectors(archive: Path, name: str, words: Collection[str]) -> dict[str, np.ndarray]:
    """The float32 vectors of those `words` that GloVe knows.

    A word that it has only in another case gets the vector of its commonest spelling there.
    """
    import numpy as np

    wanted: dict[str, list[str]] = {}
    for word in words:
        wanted.setdefault(word.lower(), []).append(word)
    width = int(name.rpartition(".")[2].removesuffix("d"))
    vectors: dict[str, np.ndarray] = {}
    with (
        reading(archive),
        zipfile.ZipFile(archive) as members,
        members.open(f"{name}.txt") as lines,
    ):
        for line in lines:  # commonest first
            spelling = line.partition(b" ")[0].decode("utf-8", "replace")
            alike = wanted.get(spelling.lower(), ())
            if not (takers := [word for word in alike if word == spelling or word not in vectors]):
                continue
            # A few entries contain spaces, so count the numbers from the right.
            entry, *numbers = line.rstrip().rsplit(b" ", width)
            if len(numbers) != width:
                raise ValueError(f"{spelling!r} has {len(numbers)} numbers, not {width}")
            if b" " not in entry:
                vector = np.array([float(number) for number in numbers], dtype=np.float32)
                vectors |= dict.fromkeys(takers, vector)
    return vectors
