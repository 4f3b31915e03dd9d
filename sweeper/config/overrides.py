"""`--set KEY=VALUE`: one change to a space, before it is validated."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from sweeper.config import catalogue, yaml_text
from sweeper.config.catalogue import merged
from sweeper.config.space import Space, suggestion
from sweeper.errors import BadInput
from trainables.data.records import SPLITS


def overridden(raw: dict[str, Any], override: str) -> dict[str, Any]:
    path, equals, text = override.partition("=")
    if not equals or not path.strip():
        raise BadInput(f"--set {override}: write KEY=VALUE, such as --set seeds=3")
    defaults: dict[str, Any] = {
        "methods": [{"name": m.name} for m in Space.model_fields["methods"].default]
    }
    if path.startswith("corpus."):
        defaults["corpus"] = {"name": catalogue.STAGES["finetune"]}
    return _set(defaults | raw, path.strip(), yaml_text.parse(text, f"--set {override}"), override)


def _set(node: Any, path: str, value: Any, override: str) -> Any:
    """A copy of `node` with `value` at the dotted `path`. A list's entries go by name."""
    if not path:
        return value
    if isinstance(node, list):
        names = [str(entry.get("name")) for entry in node if isinstance(entry, dict)]
        matches = [name for name in names if f"{path}.".startswith(f"{name}.")]
        if not matches or len(names) < len(node):
            first = path.split(".")[0]
            raise BadInput(
                f"--set {override}: no entry is named `{first}`; {suggestion(first, names)}"
            )
        name = max(matches, key=len)  # a name may have dots of its own
        index = names.index(name)
        changed = merged({"name": name}, _set(node[index], path[len(name) + 1 :], value, override))
        return [*node[:index], changed, *node[index + 1 :]]
    key, _, rest = path.partition(".")
    node = node if isinstance(node, dict) else {}
    child = node.get(key)
    if key == "limit" and isinstance(child, int):  # the splits that are not set keep that limit
        child = dict.fromkeys(SPLITS, child)
    return node | {key: _set(child, rest, value, override)}


def undone(overrides: Sequence[str]) -> Iterator[str]:
    """Refuse to set a part of something that a later override replaces whole."""
    for earlier, later in combinations(overrides, 2):
        if _path(earlier).startswith(f"{_path(later)}."):
            yield (
                f"--set {earlier} would change nothing: --set {later} replaces it. "
                "Give them the other way round."
            )


def shadowed(override: str, raw: dict[str, Any], space: Space) -> Iterator[str]:
    """Refuse to set a shared setting where every entry that it could reach has its own."""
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
