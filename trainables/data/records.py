"""What a dataset is. Tasks and corpora share these records; a corpus's examples have no label."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "development": "validation",
    "test": "test",
    "testing": "test",
}
NO_LABEL = "(no label)"  # the class -1 of the `datasets` library


class DataError(Exception):
    """Data that cannot be fetched or read. The message names the file and the remedy."""


OTHER_SPEAKER = {"user": "assistant", "assistant": "user"}


class Message(NamedTuple):
    role: str  # `system`, `user` or `assistant`
    content: str


class Chat(tuple[str, ...]):
    """Turns that do not simply alternate from the user's on, or that come with system messages.

    It is a tuple of the turns. Only a chat template reads its `messages`.
    """

    messages: tuple[Message, ...]

    @classmethod
    def of(cls, messages: Iterable[Message]) -> Self:
        whole = tuple(messages)
        chat = cls(content for role, content in whole if role != "system")
        chat.messages = whole
        return chat


def messages_of(turns: Sequence[str]) -> tuple[Message, ...]:
    if isinstance(turns, Chat):
        return turns.messages
    return tuple(Message(("user", "assistant")[n % 2], turn) for n, turn in enumerate(turns))


@dataclass(frozen=True, slots=True)
class Example:
    """Turns with a label. The last turn is the current one, and those before it are its history."""

    turns: tuple[str, ...]
    label: str = ""
    group: str = ""  # examples that share one are never split apart


Splits = dict[Split, list[Example]]


@dataclass(frozen=True)
class Download:
    path: str  # under the data folder
    url: str
    checksum: str  # "sha256:..." or, where the publisher gives nothing else, "git:<blob id>"
    mirrors: tuple[str, ...] = ()  # tried after `url`, and held to the same checksum


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A built-in task or corpus."""

    name: str
    about: str
    licence: str
    citation: str
    files: tuple[Download, ...]
    read: Callable[[Path], Splits]  # from the data folder; may leave out the validation split
    unsplit: Callable[[Path], list[Example]] | None = None  # for `hold_out: random` to split
    counts: Mapping[Split, int] = field(default_factory=dict)  # what `read` gives on complete files
    slack: float = 0.0  # the share by which complete files may fall short of `counts`
    synthetic: bool = False
    version: int = 1  # raise it when `read` gives other examples from the same files
