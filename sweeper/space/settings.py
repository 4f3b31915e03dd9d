"""The kinds of value that a space is made of, and how its settings override each other."""

import difflib
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

T = TypeVar("T")


def suggestion(word: object, known: Any) -> str:
    near = difflib.get_close_matches(str(word), list(known), n=1)
    return f"did you mean `{near[0]}`?" if near else f"the choices are {', '.join(known)}"


def listed(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    names = [getattr(value, "name", value) for value in values]
    if repeated := {str(name) for name in names if names.count(name) > 1}:
        raise ValueError(f"{', '.join(sorted(repeated))} is listed twice")
    return values


def _not_a_fraction(value: Any) -> Any:
    """Refuse a float: YAML reads `1.10` as 1.1, which may name another revision or folder."""
    if isinstance(value, float):
        raise ValueError(f"this was read as the number {value}. Put it in quotes")
    return value


# One value may stand for a list of one.
Several = Annotated[
    list[T],
    Field(min_length=1, max_length=1000),
    AfterValidator(_distinct),
    BeforeValidator(listed),
]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Verbatim = Annotated[str, BeforeValidator(_not_a_fraction)]
Count = Annotated[int, Field(gt=0, strict=True)]
Seeds = Annotated[Count, Field(le=1000)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


def layered(*layers: dict[str, Any]) -> dict[str, Any]:
    """Each layer overrides those before it: in `extends`, over the catalogue, and between a space,
    its methods and its models.

    A `corpus` with a name is another corpus, so it inherits neither the file nor the limit.
    """
    settings: dict[str, Any] = {}
    for layer in layers:
        if isinstance(corpus := layer.get("corpus"), dict) and "name" in corpus:
            settings.pop("corpus", None)
        settings = _merged(settings, layer)
    return settings


def _merged(base: Any, over: Any) -> Any:
    """Merge mappings key by key; any other value of `over` replaces that of `base`.

    Data with another name does not inherit the `file` or `dataset`.
    """
    if isinstance(base, dict) and isinstance(over, dict):
        has_source = "name" in base and ("file" in base or "dataset" in base)
        if has_source and over.get("name", base["name"]) != base["name"]:
            return over
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    return over


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    def under(self, *others: Self) -> Self:
        """These settings, overridden by whatever each of the others sets."""
        layers = (
            each.model_dump(exclude_unset=True, exclude_none=True) for each in (self, *others)
        )
        return self.model_validate(layered(*layers))


class Named(Settings):
    """An entry of a list, for which its name alone may stand."""

    name: Name

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str | int) else value
