"""Reading a space: its YAML, the spaces that it extends, and each `--set`."""

from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from sweeper import catalogue
from sweeper.catalogue import merged
from sweeper.errors import BadInput
from sweeper.space import Space, suggestion
from sweeper.space_errors import explain
from trainables.data.records import SPLITS

MOST_BYTES = 1_000_000
MOST_VALUES = 100_000  # once aliases are followed
MOST_DEPTH = 20
NAMED_LISTS = ("models", "tasks", "methods")


def built_in() -> dict[str, Path]:
    folder = Path(str(resources.files("search_spaces")))
    return {file.stem: file for file in sorted(folder.glob("*.yaml"), key=lambda file: file.stem)}


def find(name: str, folder: Path) -> Path:
    spaces = built_in()
    file = spaces.get(name) or folder / Path(name).expanduser()
    if not file.is_file():
        raise BadInput(f"`{name}` is no file and no built-in space; {suggestion(name, spaces)}")
    return file.resolve()


def load(file: Path, overrides: Sequence[str] = ()) -> Space:
    raw = _with_ancestors(file, ())
    for override in overrides:
        raw = _anchored(_overridden(raw, override), Path.cwd())
    space = validate(raw, str(file))
    if shadowed := [line for override in overrides for line in _shadowed(override, raw, space)]:
        raise BadInput(*shadowed)
    return space


def _shadowed(override: str, raw: dict[str, Any], space: Space) -> Iterator[str]:
    """Refuse to set a shared setting where every entry that it could reach has its own."""
    path = override.partition("=")[0].strip()
    shared, *rest = path.split(".")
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


def _has(node: Any, path: Sequence[str]) -> bool:
    return not path or (
        isinstance(node, dict) and path[0] in node and _has(node[path[0]], path[1:])
    )


def validate(raw: dict[str, Any], source: str) -> Space:
    models = raw.get("models")
    if isinstance(models, list):
        filled = [catalogue.fill_in(m, raw) if isinstance(m, dict) else m for m in models]
        raw = raw | {"models": filled}
    try:
        return Space.model_validate(raw)
    except ValidationError as error:
        raise BadInput(*(f"{source}: {line}" for line in explain(error, raw))) from error


def _parse(text: str, source: str) -> Any:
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


def _with_ancestors(file: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
    if file in descendants:
        cycle = " extends ".join(each.name for each in (*descendants, file))
        raise BadInput(f"`extends` goes round in a cycle: {cycle}")
    if len(descendants) > MOST_DEPTH:
        raise BadInput(f"{descendants[0]} extends more than {MOST_DEPTH} spaces.")
    if file.stat().st_size > MOST_BYTES:
        raise BadInput(f"{file} has over {MOST_BYTES:,} bytes, too many for a space.")
    try:
        raw = _parse(file.read_text(encoding="utf-8-sig"), str(file))
    except UnicodeDecodeError as error:
        raise BadInput(f"{file} is not UTF-8 ({error.reason}). Save it as UTF-8.") from error
    if not isinstance(raw, dict):
        raise BadInput(f"{file} must be a mapping with at least `models` and `tasks`.")
    raw = _anchored(raw, file.parent)
    parent = raw.pop("extends", None)
    if parent is None:
        return raw
    inherited = _with_ancestors(find(str(parent), file.parent), (*descendants, file))
    inherited.pop("description", None)
    if "name" in (raw.get("corpus") or ()):
        inherited.pop("corpus", None)
    return merged(inherited, raw)


def _anchored(value: Any, folder: Path, key: object = None) -> Any:
    """Spell names out as mappings, and make paths absolute, starting from `folder`."""
    if key in NAMED_LISTS and value is not None:
        entries = value if isinstance(value, list) else [value]
        return [_anchored(entry, folder, "entry") for entry in entries]
    if key in ("entry", "corpus") and isinstance(value, str | int):
        return {"name": value}
    if isinstance(value, dict) and key != "columns":
        return {name: _anchored(child, folder, name) for name, child in value.items()}
    if key in ("file", "path") and isinstance(value, str):
        path = folder / Path(value).expanduser()
        # A `path` that is no folder and does not look like one is a Hub id.
        if key == "file" or value.startswith((".", "~")) or path.exists():
            return str(path.resolve())
    return value


def _overridden(raw: dict[str, Any], override: str) -> dict[str, Any]:
    path, equals, text = override.partition("=")
    if not equals or not path.strip():
        raise BadInput(f"--set {override}: write KEY=VALUE, such as --set seeds=3")
    defaults = {"methods": [{"name": m.name} for m in Space.model_fields["methods"].default]}
    if path.startswith("corpus."):
        defaults["corpus"] = {"name": Space.model_fields["corpus"].default.name}  # type: ignore
    return _set(defaults | raw, path.strip(), _parse(text, f"--set {override}"), override)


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
