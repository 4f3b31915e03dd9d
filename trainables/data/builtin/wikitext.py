"""WikiText as dialog: a paragraph is a dialog, and each of its sentences a turn."""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from trainables.data.builtin.reading import damaged, parser
from trainables.data.records import Dataset, Download, Example, Split, Splits, dialog_of

_PARTS: dict[Split, str] = {"train": "train", "validation": "valid", "test": "test"}
# `<unk>` is a special token to many tokenizers, and here it is only a rare word.
_MARKUP = {" @-@ ": "-", " @,@ ": ",", " @.@ ": ".", "<unk>": "unk"}
# The text is tokenised, so an abbreviation's full stop is attached and a sentence's stands alone.
_SENTENCE_END = re.compile(r" (?<= [.?!] )")


def _sentences(paragraph: str) -> tuple[str, ...]:
    for markup, plain in _MARKUP.items():
        paragraph = paragraph.replace(markup, plain)
    sentences: list[str] = []
    quotes = 0  # so far; after an odd number, the next one closes a quotation
    for piece in _SENTENCE_END.split(paragraph):
        rest = piece
        if sentences and (piece.startswith(")") or (piece.startswith('"') and quotes % 2)):
            closing, _, rest = piece.partition(" ")
            sentences[-1] += f" {closing}"
        if sentences and rest in (".", "?", "!"):
            sentences[-1] += f" {rest}"
        elif rest:
            sentences.append(rest)
        quotes += piece.count('"')
    return tuple(sentences)


@parser
def _paragraphs(path: Path, member: str) -> list[Example]:
    with zipfile.ZipFile(path) as archive:
        if member not in archive.namelist():
            raise damaged(path, f"it has no {member}")
        with io.TextIOWrapper(archive.open(member), encoding="utf-8") as file:
            lines = map(str.strip, file)
            prose = (line for line in lines if not (line.startswith("=") and line.endswith("=")))
            return [Example(dialog_of(turns)) for turns in map(_sentences, prose) if len(turns) > 1]


def _corpus(name: str, about: str, sha256: str, counts: Mapping[Split, int]) -> Dataset:
    archive = Download(
        f"wikitext/{name}-v1.zip", f"https://wikitext.smerity.com/{name}-v1.zip", f"sha256:{sha256}"
    )

    def read(folder: Path) -> Splits:
        return {
            split: _paragraphs(folder / archive.path, f"{name}/wiki.{part}.tokens")
            for split, part in _PARTS.items()
        }

    return Dataset(
        name=name,
        about=about,
        licence="CC BY-SA (3.0 and 4.0 are both cited)",
        citation="Merity et al. 2017, Pointer Sentinel Mixture Models",
        files=(archive,),
        read=read,
        counts=counts,
    )


WIKITEXT_103 = _corpus(
    "wikitext-103",
    "100M words of Wikipedia, each paragraph read as a dialog",
    "242ba0f20b329cfdf1ccc61e9e9e5b59becf189db7f7a81cd2a0e2fc31539590",
    {"validation": 1548, "test": 1715},  # we have not counted train
)
WIKITEXT_2 = _corpus(
    "wikitext-2",
    "2M words of Wikipedia, each paragraph read as a dialog",
    "92675f1d63015c1c8b51f1656a52d5bdbc33aafa60cc47a218a66e7ee817488c",
    {"train": 14_427, "validation": 1548, "test": 1715},
)
