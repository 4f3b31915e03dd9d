"""YAML as spaces use it: read within limits, and written in the order given."""

import io
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, YAMLError

from sweeper.errors import BadInput

MOST_VALUES = 100_000  # once aliases are followed
MOST_DEPTH = 20


def parse(text: str, source: str) -> Any:
    """YAML 1.2, in which `5e-5` is a number and `no` is a word."""
    try:
        value = YAML(typ="safe", pure=True).load(text)
        too_large = any(
            count > MOST_VALUES or depth > MOST_DEPTH for count, depth in enumerate(_depths(value))
        )
    except RecursionError:
        too_large = True
    except (YAMLError, ValueError) as error:
        raise BadInput(f"{source} is not valid YAML: {error}") from error
    if too_large:
        raise BadInput(f"{source} has over {MOST_VALUES:,} values or {MOST_DEPTH} levels.")
    return value


def _depths(value: Any, depth: int = 0) -> Iterator[int]:
    yield depth
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _depths(child, depth + 1)


def dump(value: Any) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(value, text)
    return text.getvalue()
