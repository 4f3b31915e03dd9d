"""pydantic's errors, reworded in the terms of a space file."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from sweeper.space.schema import Space
from sweeper.space.settings import suggestion


def explain(error: ValidationError, raw: dict[str, Any]) -> list[str]:
    """One line per mistake, at a path that `--set` accepts."""
    lines = []
    for detail in error.errors():
        location, given = detail["loc"], detail["input"]
        if _wrong_branch(location, raw):
            continue
        if detail["type"] == "extra_forbidden":
            message = f"unknown key; {suggestion(location[-1], _keys_at(location[:-1]))}"
        elif detail["type"] == "missing":
            message = "this key is required"
        elif detail["type"] == "value_error":
            message = str(detail["ctx"]["error"])
        elif detail["type"] == "model_type":
            message = f"should be a mapping, not {given!r:.60}"
        else:
            message = f"{detail['msg'].removeprefix('Input ')}, not {given!r:.60}"
        path = ".".join(name for name, _ in _walk(location, raw))
        lines.append(f"{path}: {message}" if path else message)
    return lines


def _is_branch(step: object) -> bool:
    """Whether a step of an error's location names a union's branch: a list or a range."""
    return bool(re.fullmatch(r"function-\w+\[.*\(\).*\]", str(step)))


def _wrong_branch(location: Sequence[Any], raw: dict[str, Any]) -> bool:
    for index, step in enumerate(location):
        if _is_branch(step):
            *_, (_, given) = _walk(location[:index], raw)
            return ("Range" in step) != isinstance(given, dict)
    return False


def _walk(location: Sequence[Any], node: Any) -> Iterator[tuple[str, Any]]:
    for step in location:
        if isinstance(step, int) and isinstance(node, list):
            node = node[step]
            if isinstance(node, dict):
                yield str(node.get("name", step + 1)), node
        elif isinstance(node, dict) and not _is_branch(step):
            node = node.get(step)
            yield str(step), node


def _keys_at(location: Sequence[Any]) -> list[str]:
    settings: type[BaseModel] = Space
    for step in location:
        if step in settings.model_fields:
            settings = next(_records_in(settings.model_fields[step].annotation))
    return [*settings.model_fields, *(["extends"] if settings is Space else [])]


def _records_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _records_in(argument)
