"""What a dataset is. Tasks and corpora share these records; a corpus's examples have no label."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import cycle
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
NO_LABEL = "(no label)"  # the class -1 of the `datasets` library


class DataError(Exception):
    """Data that cannot be fetched or read. The message names the file and the remedy."""


OTHER_SPEAKER = {"user": "assistant", "assistant": "user"}


class Message(NamedTuple):
    role: str  # `system`, `user`, `assistant` or `tool`
    content: str
    # A JSON object of the further fields that only a chat template reads: `reasoning_content`,
    # `tool_calls`, `name`, `tool_call_id`, and on the first message `tools`.
    extra: str = ""

    @property
    def fields(self) -> dict[str, Any]:
        return json.loads(self.extra) if self.extra else {}

    @property
    def text(self) -> str:
        """For a reader without a template: the reasoning, the content, and a line per call."""
        if not self.extra:
            return self.content
        fields = self.fields
        lines = [fields.get("reasoning_content"), self.content]
        for call in fields.get("tool_calls") or ():
            function = call.get("function") or call
            if not isinstance(arguments := function.get("arguments") or "", str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            lines.append(f"{function.get('name', '')}({arguments})")
        return "\n".join(filter(None, lines))


Dialog = tuple[Message, ...]  # its last message is the current turn


def dialog_of(turns: Iterable[str]) -> Dialog:
    """The dialog whose turns alternate, from the user's on."""
    return tuple(map(Message, cycle(("user", "assistant")), turns))


_ROLE, _CONTENT, _EXTRA = map(itemgetter, range(3))


def turns_of(dialog: Dialog) -> tuple[str, ...]:
    """The texts of all messages but the system's."""
    if any(map(_EXTRA, dialog)) or "system" in map(_ROLE, dialog):
        return tuple(message.text for message in dialog if message.role != "system")
    return tuple(map(_CONTENT, dialog))  # a third of the time, which counts in long dialogs


def alternates(dialog: Dialog) -> bool:
    """Whether `dialog_of` would make this very dialog of its turns."""
    users, assistants = (set(map(_ROLE, dialog[first::2])) for first in (0, 1))
    return users <= {"user"} and assistants <= {"assistant"} and not any(map(_EXTRA, dialog))


def runs_of(dialogs: Iterable[Dialog]) -> list[list[Dialog]]:
    """The dialogs in runs, in which each continues the one before."""
    runs: list[list[Dialog]] = []
    for dialog in sorted(dialogs):
        if runs and dialog[: len(runs[-1][-1])] == runs[-1][-1]:
            runs[-1].append(dialog)
        else:
            runs.append([dialog])
    return runs


@dataclass(frozen=True, slots=True)
class Example:
    """A dialog with the label of its current turn. Examples of one dialog share its messages."""

    dialog: Dialog
    label: str = ""
    group: str = ""  # examples that share one are never split apart
    reply: str = field(default="", compare=False)  # the next turn, where a file gives it

    @property
    def turns(self) -> tuple[str, ...]:
        return turns_of(self.dialog)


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
