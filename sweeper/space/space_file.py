"""Finding and reading a space, with the spaces that it extends."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from sweeper.errors import BadInput
from sweeper.space import catalogue, yaml_text
from sweeper.space.overrides import overridden, shadowed, undone
from sweeper.space.schema import Probing, Space
from sweeper.space.settings import layered, suggestion

MOST_BYTES = 1_000_000
MOST_ANCESTORS = 20
NAMED_LISTS = ("models", "tasks", "methods")

Keys = TypeVar("Keys", bound=Probing)


def built_in() -> dict[str, Path]:
    folder = Path(str(resources.files("search_spaces")))
    return {file.stem: file for file in sorted(folder.glob("*.yaml"), key=lambda file: file.stem)}


def find(name: str, folder: Path) -> Path:
    spaces = built_in()
    with _reaching(name):
        file = spaces.get(name) or folder / Path(name).expanduser()
        if file.is_file():
            return file.resolve()
    raise BadInput(f"`{name}` is neither a file nor a built-in space; {suggestion(name, spaces)}")


def load(file: Path, overrides: Sequence[str] = ()) -> Space:
    return _finished(_with_ancestors(file, ()), overrides, str(file))


def from_mapping(mapping: dict[str, Any], overrides: Sequence[str] = ()) -> Space:
    """A space given in Python. Its paths are relative to the current folder."""
    return _finished(_extended(mapping, Path.cwd(), ()), overrides, "The space")


def _finished(raw: dict[str, Any], overrides: Sequence[str], source: str) -> Space:
    for override in overrides:
        raw = anchored(overridden(raw, override), Path.cwd())
    space = validate(raw, source)
    idle = [*undone(overrides, raw), *(line for o in overrides for line in shadowed(o, raw, space))]
    if idle:
        raise BadInput(*idle)
    return space


def validate(raw: dict[str, Any], source: str) -> Space:
    models = raw.get("models")
    if isinstance(models, list):
        filled = [catalogue.fill_in(m, raw) if isinstance(m, dict) else m for m in models]
        raw = raw | {"models": filled}
    if raw.get("hold_out") == "random" and isinstance(tasks := raw.get("tasks"), list):
        shared = {"hold_out": "random"}
        raw = raw | {"tasks": [shared | t if isinstance(t, dict) else t for t in tasks]}
    return validated(Space, raw, source)


def validated(kind: type[Keys], raw: dict[str, Any], source: str) -> Keys:
    try:
        return kind.model_validate(raw)
    except ValidationError as error:
        lines = ([source, _path_to(each["loc"], raw), _reworded(each)] for each in error.errors())
        raise BadInput(*(": ".join(filter(None, line)) for line in lines)) from error


def _reworded(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, in the terms of a space file."""
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key; {suggestion(error['loc'][-1], _keys_at(error['loc'][:-1]))}"
        case "missing":
            return "this key is required"
        case "value_error":
            return str(error["ctx"]["error"])
        case "model_type":
            return f"should be a mapping, not {error['input']!r:.60}"
    return f"{error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}"


def _path_to(location: Sequence[Any], node: Any) -> str:
    """An error's location as a path that `--set` accepts."""
    steps = []
    for step in location:
        if isinstance(step, int) and isinstance(node, list):
            if isinstance(node := node[step], dict):
                steps.append(node.get("name", step + 1))
        elif isinstance(node, dict) and step != "<range>":
            node = node.get(step)
            steps.append(step)
    return ".".join(map(str, steps))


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


def _with_ancestors(file: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
    if file in descendants:
        cycle = " extends ".join(each.name for each in (*descendants, file))
        raise BadInput(f"`extends` goes round in a cycle: {cycle}")
    if len(descendants) > MOST_ANCESTORS:
        raise BadInput(f"{descendants[0]} extends more than {MOST_ANCESTORS} spaces.")
    with _reaching(str(file)), file.open("rb") as opened:
        content = opened.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise BadInput(f"{file} has over {MOST_BYTES:,} bytes, too many for a space.")
    try:
        raw = yaml_text.parse(content.decode("utf-8-sig"), str(file))
    except UnicodeDecodeError as error:
        raise BadInput(f"{file} is not UTF-8 ({error.reason}). Save it as UTF-8.") from error
    if not isinstance(raw, dict):
        raise BadInput(f"{file} must be a mapping with at least `models` and `tasks`.")
    return _extended(raw, file.parent, (*descendants, file))


def _extended(raw: dict[str, Any], folder: Path, files: tuple[Path, ...]) -> dict[str, Any]:
    raw = anchored(raw, folder)
    parent = raw.pop("extends", None)
    if parent is None:
        return raw
    inherited = _with_ancestors(find(str(parent), folder), files)
    inherited.pop("description", None)
    return layered(inherited, raw)


def anchored(value: Any, folder: Path, key: object = None) -> Any:
    """Spell names out as mappings, and make paths absolute, starting from `folder`."""
    if key in NAMED_LISTS and value is not None:
        entries = value if isinstance(value, list) else [value]
        return [anchored(entry, folder, "entry") for entry in entries]
    if key in ("entry", "corpus") and isinstance(value, str | int):
        return {"name": value}
    if isinstance(value, dict) and key == "file":
        return {split: anchored(path, folder, "file") for split, path in value.items()}
    if isinstance(value, dict) and key != "columns":
        return {name: anchored(child, folder, name) for name, child in value.items()}
    if key == "code" and isinstance(value, str) and ":" in value:
        file, _, name = value.rpartition(":")
        return f"{anchored(file, folder, 'file')}:{name}"
    if key in ("file", "path", "base", "tokenizer") and isinstance(value, str):
        with _reaching(value):
            path = folder / Path(value).expanduser()
            # A `path` that is no folder and does not look like one is a Hub id.
            if key == "file" or value.startswith((".", "~")) or path.exists():
                return str(path.resolve())
    return value


@contextmanager
def _reaching(path: str) -> Iterator[None]:
    """Report a path that cannot be reached as `BadInput`.

    It may be too long, forbidden or a loop of links, or start at the home folder of an unknown
    user.
    """
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise BadInput(f"Cannot reach `{path:.200}`: {reason}. Check the path.") from error
