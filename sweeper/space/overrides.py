"""`--set KEY=VALUE`: one change to a space, before it is validated."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from sweeper.errors import BadInput
from sweeper.space import catalogue, yaml_text
from sweeper.space.schema import Space
from sweeper.space.settings import layered, suggestion
from trainables.data.records import SPLITS


def overridden(raw: dict[str, Any], override: str) -> dict[str, Any]:
    path, (_, equals, text) = _path(override), override.partition("=")
    if not equals or not path:
        raise BadInput(f"--set {override}: write KEY=VALUE, such as --set seeds=3")
    defaults: dict[str, Any] = {
        "methods": [{"name": m.name} for m in Space.model_fields["methods"].default]
    }
    if path.startswith("corpus."):
        defaults["corpus"] = {"name": catalogue.STAGES["finetune"]}
    return _set(defaults | raw, path, yaml_text.parse(text, f"--set {override}"), override)


def _set(node: Any, path: str, value: Any, override: str) -> Any:
    """A copy of `node` with `value` at the dotted `path`. A list's entries go by name."""
    if not path:
        return value
    if isinstance(node, list):
        names = _names(node)
        name = _first_step(path, names)
        if name not in names or len(names) < len(node):
            raise BadInput(
                f"--set {override}: no entry is named `{name}`; {suggestion(name, names)}"
            )
        index = names.index(name)
        changed = _set(node[index], path[len(name) + 1 :], value, override)
        if isinstance(changed, dict):
            changed = layered({"name": name}, changed)
        return [*node[:index], changed, *node[index + 1 :]]
    key, _, rest = path.partition(".")
    node = node if isinstance(node, dict) else {}
    child = node.get(key)
    if key == "limit" and isinstance(child, int):  # the splits that are not set keep that limit
        child = dict.fromkeys(SPLITS, child)
    return node | {key: _set(child, rest, value, override)}


def _names(entries: Any) -> list[str]:
    entries = entries if isinstance(entries, list) else []
    return [str(entry.get("name")) for entry in entries if isinstance(entry, dict)]


def _first_step(path: str, names: Sequence[str]) -> str:
    """The longest name that the path starts with, since a name may have dots of its own."""
    matches = (name for name in names if f"{path}.".startswith(f"{name}."))
    return max(matches, key=len, default=path.split(".")[0])


def undone(overrides: Sequence[str], raw: Mapping[str, Any] = {}) -> Iterator[str]:
    """A message for each override that sets part of a value which a later one replaces whole."""

    def steps(override: str) -> list[str]:
        key, _, rest = _path(override).partition(".")
        name = _first_step(rest, _names(raw.get(key)))
        return list(filter(None, [key, name, *rest[len(name) :].split(".")]))

    for earlier, later in combinations(overrides, 2):
        part, whole = steps(earlier), steps(later)
        if len(part) > len(whole) and part[: len(whole)] == whole:
            yield (
                f"--set {earlier} would change nothing: --set {later} replaces it. "
                "Give them the other way round."
            )


def shadowed(override: str, raw: dict[str, Any], space: Space) -> Iterator[str]:
    """A message if the override sets a shared setting that every entry overrides anyway."""
    shared, *rest = _path(override).split(".")
    if shared in ("search", "probe"):
        kind, takers = "methods", raw.get("methods", [])
    elif shared in catalogue.STAGES:
        names = {model.name for model in space.models if getattr(model, shared)}
        kind, takers = "models", [m for m in raw["models"] if str(m["name"]) in names]
    else:
        return
    if rest and takers and all(_has(entry, [shared, *rest]) for entry in takers):
        yield (
            f"--set {override} would change nothing: each of the {kind} has its own. "
            f"Set theirs, as in --set {kind}.{takers[0]['name']}.{override.strip()}"
        )


def _path(override: str) -> str:
    return override.partition("=")[0].strip()


def _has(node: Any, path: Sequence[str]) -> bool:
    return not path or (
        isinstance(node, dict) and path[0] in node and _has(node[path[0]], path[1:])
    )
