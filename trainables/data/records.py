"""What a dataset is. Tasks and corpora share these records; a corpus's examples have no label."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


class DataError(Exception):
    """Data that cannot be fetched or read. The message names the file and the remedy."""


@dataclass(frozen=True, slots=True)
class Example:
    """The last turn is the current one, and those before it are its history."""

    turns: tuple[str, ...]
    label: str = ""
    group: str = ""  # examples that share one are never split apart


Splits = dict[Split, list[Example]]


@dataclass(frozen=True)
class Download:
    path: str  # under the data folder
    url: str
    checksum: str  # "sha256:..." or, where the publisher gives nothing else, "git:<blob id>"


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A built-in task or corpus."""

    name: str
    about: str
    licence: str
    citation: str
    files: tuple[Download, ...]
    read: Callable[[Path], Splits]  # from the data folder; may leave out the validation split
    counts: Mapping[Split, int] = field(default_factory=dict)  # what `read` gives on complete files
    slack: float = 0.0  # the share by which complete files may fall short of `counts`
    synthetic: bool = False
    version: int = 1  # raise it when `read` gives other examples from the same files
