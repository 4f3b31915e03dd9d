"""The space for a question asked with `--model` and `--task`, saved as an editable file."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from sweeper.space import catalogue, space_file, yaml_text
from trainables.data.builtin.catalogue import TASKS
from trainables.data.files.table import uncompressed
from trainables.probes import methods

FOLDER = "spaces"  # under --out
LONGEST_NAME = 60
Entry = dict[str, Any]

# The regression has no seed of its own, and three draws of folds are enough for its mean.
EVERY_LAYER: dict[str, Any] = {
    "corpus": None,
    "methods": ["linear"],
    "representations": ["embeddings", "layers", "states", "layers:last", "states:last"],
    "seeds": 3,
}
# A question's file of format 1 may lack a seal, and is then recognized by these keys.
UNSEALED: dict[str, Any] = {
    "corpus": None,
    "methods": ["mlp"],
    "representations": ["embeddings", "states"],
    "search": {"learning_rate": [3e-4, 1e-3, 3e-3], "dropout": [0.1, 0.3, 0.5]},
    "seeds": 5,
}


class Traits(NamedTuple):
    """The properties of a model that decide the default settings."""

    causal: bool
    base: bool  # causal, and not trained on dialogs, as far as we can tell
    layers: int


def save(
    models: Sequence[str],
    tasks: Sequence[str],
    out: Path,
    *,
    space: str | None = None,
    reading: Mapping[str, Any] = {},
    test_on: Sequence[str] = (),
    use: bool = False,
    look_at: Callable[[Entry], Sequence[Traits]] = lambda space: (),
) -> Path:
    """Write the space for these models and tasks, and return its file.

    A question that was asked before keeps its file, whatever the defaults are today. A file that
    the user has edited since, or that holds another question, is left alone.

    With a `space`, the models and tasks replace its own, and it gives all other keys.
    `reading` has the keys, such as `columns`, of each task that is a file. `look_at` gives the
    traits of a space's models.
    """
    entries = _apart([model_entry(each) for each in models])
    asked, names = _asked(entries, _tasks(tasks, test_on, reading), space)
    if use:
        asked, names = asked | {"use": True}, [*names, "use"]
    stem = name_for(names)
    files = (out / FOLDER / f"{stem}{f'-{n}' if n > 1 else ''}.yaml" for n in count(1))
    taken = list(takewhile(Path.exists, files))
    if kept := next((file for file in taken if _holds(file.read_bytes(), asked)), None):
        return kept
    compared = [entry for entry in entries if entry["name"] not in methods.baselines()]
    keys = asked
    if not space:
        keys = asked | _defaults(compared, look_at(asked | EVERY_LAYER))
        keys["models"] = [*compared, "bag-of-words", "majority"]
        if test_on and reading.get("target") != "number":  # a monitor is held against asking
            keys["methods"] = [*keys["methods"], "zero-shot"]
    body = yaml_text.dump(keys)
    file = out / FOLDER / f"{stem}{f'-{len(taken) + 1}' if taken else ''}.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(_seal(asked, body.encode()) + body.encode())
    return file


def _asked(models: list[Entry], tasks: list[Entry], space: str | None) -> tuple[Entry, list[str]]:
    """The keys that identify the question, and the names that its file name is made of."""
    names = [entry["name"] for entry in (*models, *tasks)]
    keys: Entry = {}
    baselines = ["majority"]
    if space:
        file = space_file.find(space, Path.cwd())
        keys["extends"] = space if space in space_file.built_in() else str(file)
        baselines = [m.name for m in space_file.load(file).models if m.is_baseline]
        names.insert(0, file.stem)
    if models:
        keys["models"] = [*models, *(name for name in baselines if {"name": name} not in models)]
    return keys | ({"tasks": tasks} if tasks else {}), names


def _defaults(models: Sequence[Entry], traits: Sequence[Traits]) -> Entry:
    keys = dict(EVERY_LAYER)
    if len(models) > 1 or any(each.base for each in traits):
        keys["format"] = "plain"
    return keys


def _seal(asked: Entry, body: bytes) -> bytes:
    checksum = hashlib.sha256(yaml_text.dump(asked).encode() + body).hexdigest()[:12]
    return f"# The same question uses this file again, unless it is edited ({checksum}).\n".encode()


def _holds(content: bytes, asked: Entry) -> bool:
    body = content.partition(b"\n")[2]
    return content in (_seal(asked, body) + body, yaml_text.dump(asked | UNSEALED).encode())


def name_for(names: Iterable[str]) -> str:
    """A name for a space, made of the names of its models and tasks."""
    return re.sub(r"\W+", "-", "-".join(names))[:LONGEST_NAME].strip("-") or "question"


def model_entry(given: str) -> Entry:
    path = Path(given).expanduser()
    if given in catalogue.entries() and not path.is_dir():
        return {"name": given}
    on_disk = path.exists() or given.startswith((".", "~", "/"))
    name = path.resolve().name
    # Under a catalogue name, it would be given that model's fine-tuning.
    name += "-own" if name in catalogue.entries() else ""
    return {"name": name, "path": str(path.resolve()) if on_disk else given}


def _tasks(given: Sequence[str], test_on: Sequence[str], reading: Mapping[str, Any]) -> list[Entry]:
    """What is named in `test_on` alone is not trained on."""
    trained, tested = ([_task(each, reading) for each in part] for part in (given, test_on))
    every = [*trained, *(entry for entry in tested if entry not in trained)]
    named = _apart(every)
    for number, entry in enumerate(named):
        others = [named[every.index(other)]["name"] for other in tested if other != every[number]]
        if number >= len(trained):
            named[number] = entry | {"test_only": True}
        elif test_on:
            named[number] = entry | {"test_on": others}
    return named


def _task(given: str, reading: Mapping[str, Any]) -> Entry:
    path = Path(given).expanduser().resolve()
    if given in TASKS and not path.is_file():
        return {"name": given}
    return {"name": uncompressed(path).stem, "file": str(path), **reading}


def _apart(entries: list[Entry]) -> list[Entry]:
    """Number the names that repeat, as those of `a/checkpoint` and `b/checkpoint` do."""
    names = [entry["name"] for entry in entries]
    return [
        entry | {"name": f"{name}-{number}"} if names.count(name) > 1 else entry
        for number, (entry, name) in enumerate(zip(entries, names, strict=True), 1)
    ]
