"""How a space names a task or a corpus."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sweeper.errors import BadInput
from sweeper.space.settings import Count, Named, Settings, Verbatim, listed, suggestion
from trainables.data.builtin.catalogue import CORPORA, TASKS
from trainables.data.files.columns import FIELDS, FORMS, Column
from trainables.data.labels import Kind
from trainables.data.records import SPLITS, Split
from trainables.jobs import Metric

HoldOut = Literal["grouped", "random"]
NOT_READ = {"metric", "positive", "test_on", "question"}  # a task's keys that change no example


def parse_columns(text: str) -> dict[str, str]:
    """The value of --columns, such as `text=sentence,label=category`. `history=` names none."""
    columns: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        ours, equals, theirs = map(str.strip, pair.partition("="))
        if not equals or (ours in ("label", *FORMS) and not theirs):
            raise BadInput(f"--columns {text}: write OURS=YOURS, such as --columns text=sentence")
        if ours not in FIELDS:
            hint = f"write {theirs}={ours}" if theirs in FIELDS else suggestion(ours, FIELDS)
            raise BadInput(f"--columns {text}: `{ours}` is not one of our names; {hint}")
        if columns.setdefault(ours, theirs) != theirs:
            raise BadInput(f"--columns {text}: `{ours}` is given twice. Name one column for it.")
    return columns


def parse_context(text: str) -> Literal["all"] | int | None:
    """The value of --context. None if it is empty."""
    if text.isdecimal():
        return int(text)
    if text not in ("", "all"):
        raise BadInput(f"--context {text}: write all, or a number of earlier turns")
    return "all" if text else None


def reading_keys(
    columns: str | Mapping[str, str],
    context: str | int | None,
    unlabelled: str | int | None,
    target: str | None,
) -> dict[str, Any]:
    """The keys of a task that these flags give."""
    if target not in (None, *get_args(Kind)):
        raise BadInput(f"--target {target}: {suggestion(target, get_args(Kind))}")
    keys = {
        "columns": (parse_columns(columns) if isinstance(columns, str) else dict(columns)) or None,
        "context": parse_context("" if context is None else str(context)),
        "unlabelled": unlabelled,
        "target": target,
    }
    return {key: value for key, value in keys.items() if value is not None}


class Limit(Settings):
    """At most so many examples or dialogs in each split. A number limits all three."""

    train: Count | None = None
    validation: Count | None = None
    test: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        if value is None or isinstance(value, int):
            return dict.fromkeys(cls.model_fields, value)
        return value

    def __and__(self, other: "Limit") -> "Limit":
        pairs = {split: (mine, getattr(other, split)) for split, mine in self}
        return Limit(**{split: min(filter(None, pairs[split]), default=None) for split in pairs})


class DataSpec(Named):
    """A built-in dataset by its name, the user's own `file`, or a `dataset` of the Hub."""

    file: str | dict[Split, str] | None = None
    columns: dict[Column, str] = {}
    encoding: str = "utf-8"
    limit: Limit = Limit()
    # For a row per turn: how many earlier turns are the history.
    context: Literal["all"] | Annotated[int, Field(ge=0)] | None = None
    dataset: str | None = None
    subset: Verbatim | None = None
    revision: Verbatim | None = None
    splits: dict[Split, str] = {}  # the dataset's name for each split that is used
    hold_out: HoldOut = "grouped"  # how a split that the data lacks is drawn

    @property
    def is_built_in(self) -> bool:
        return not self.file and not self.dataset

    @property
    def paths(self) -> list[Path]:
        files = self.file.values() if isinstance(self.file, dict) else [self.file]
        return [Path(file) for file in files if file]

    @field_validator("file", mode="before")
    @classmethod
    def _is_path_or_paths(cls, value: Any) -> Any:
        if isinstance(value, dict):
            _check_splits(value)
        elif isinstance(value, list | bool):
            raise ValueError("should be a path, or one per split: {train: a.csv, test: b.csv}")
        return value

    @field_validator("splits", mode="before")
    @classmethod
    def _names_splits(cls, value: Any) -> Any:
        if value and isinstance(value, dict):
            _check_splits(value)
        return value

    @field_validator("context", mode="before")
    @classmethod
    def _is_all_or_number(cls, value: Any) -> Any:
        if value not in (None, "all") and not (type(value) is int and value >= 0):
            raise ValueError(f"should be `all` or a number of earlier turns, not {value!r:.60}")
        if value not in (None, "all") and issubclass(cls, Corpus):
            raise ValueError("should be `all`, since a corpus is made of whole dialogs")
        return value

    @field_validator("dataset")
    @classmethod
    def _is_hub_id(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", value):
            raise ValueError(f"should be a Hub id such as org/name, not {value!r:.60}")
        return value

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        known = TASKS if isinstance(self, Task) else CORPORA
        if self.is_built_in and self.name not in known:
            raise ValueError(
                f"`{self.name}` is not built in and has no `file` or `dataset`; "
                f"{suggestion(self.name, known)}"
            )
        if self.file and self.dataset:
            raise ValueError("`file` and `dataset` are both given. Remove one")
        for key in ("subset", "revision", "splits"):
            if getattr(self, key) and not self.dataset:
                raise ValueError(f"`{key}` is for a `dataset` of the Hub, and there is none")
        for key in ("context", "unlabelled"):
            if self.is_built_in and getattr(self, key, None) is not None:
                raise ValueError(
                    f"`{key}` is for a `file` or `dataset`, and `{self.name}` is built in"
                )
        return self


def _check_splits(sources: dict[Any, Any]) -> None:
    for split, source in sources.items():
        if split not in SPLITS:
            raise ValueError(f"`{split}` is not a split; the choices are {', '.join(SPLITS)}")
        if not source or not isinstance(source, str):
            raise ValueError(f"`{split}` should be one name, not {source!r:.60}")
    if sources.keys() != {"train"} and not sources.keys() >= {"train", "test"}:
        raise ValueError("give `train` and `test`, or `train` alone to have it split for you")
    if len(set(sources.values())) < len(sources):
        raise ValueError("two splits would have the same examples. Give each its own")


class Task(DataSpec):
    target: Kind = "classes"
    positive: Verbatim | None = None  # the class to detect; by default the rarer of two
    test_on: Annotated[list[str], BeforeValidator(listed)] = []  # the names of other tasks
    test_only: bool = False  # no probe is trained on it
    question: Annotated[str, Field(min_length=1, max_length=2000)] | None = None  # of `zero-shot`
    metric: Metric | None = None  # by default, the space's
    unlabelled: Verbatim | None = None  # the label of the rows that have none, or `none`
    # For data without a test split. By default it has five, unless one split suits it better.
    folds: Literal["none"] | Annotated[int, Field(ge=3, le=20, strict=True)] | None = None

    @field_validator("positive", mode="before")
    @classmethod
    def _as_a_file_has_it(cls, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.is_built_in and self.target != "classes":
            raise ValueError(f"`{self.name}` is built in, and has classes. Remove `target`")
        if self.positive is not None and self.target == "number":
            raise ValueError("`positive` names a class, and the target is a number. Remove it")
        if self.test_only and self.test_on:
            raise ValueError("no probe is trained on a `test_only` task, so it has no `test_on`")
        if self.is_built_in and isinstance(self.folds, int):
            raise ValueError(f"`{self.name}` is built in, and keeps its test split. Remove `folds`")
        return self


class Corpus(DataSpec):
    pass
