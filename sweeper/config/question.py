"""`--model` and `--task`: the space that answers one question, written out so that it can grow."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from sweeper.config import catalogue, yaml_text
from trainables.data.catalogue import TASKS

LONGEST_NAME = 60

# Quick and sound: pooled probes beside their baselines, with no corpus to download.
DEFAULTS: dict[str, Any] = {
    "corpus": None,
    "methods": ["mlp"],
    "representations": ["embeddings", "states"],
    "search": {"learning_rate": [3e-4, 1e-3, 3e-3], "dropout": [0.1, 0.3, 0.5]},
    "seeds": 5,
}


def save(models: Sequence[str], tasks: Sequence[str], out: Path) -> Path:
    """A file that the user has edited since, or that holds another question, is left alone."""
    named = _apart([model_entry(each) for each in models]), _apart([_task(each) for each in tasks])
    baseline = [] if {"name": "majority"} in named[0] else ["majority"]
    space: dict[str, Any] = {"models": [*named[0], *baseline], "tasks": named[1], **DEFAULTS}
    content = yaml_text.dump(space).encode()

    stem = name_for(entry["name"] for entries in named for entry in entries)
    files = (out / "spaces" / f"{stem}{f'-{n}' if n > 1 else ''}.yaml" for n in count(1))
    file = next(file for file in files if not file.exists() or file.read_bytes() == content)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file


def name_for(names: Iterable[str]) -> str:
    """A name for a space, made of the names of its models and tasks."""
    return re.sub(r"\W+", "-", "-".join(names))[:LONGEST_NAME].strip("-") or "question"


def model_entry(given: str) -> dict[str, str]:
    path = Path(given).expanduser()
    if given in catalogue.entries() and not path.is_dir():
        return {"name": given}
    on_disk = path.exists() or given.startswith((".", "~", "/"))
    name = path.resolve().name
    # Under a catalogue name, it would be given that model's fine-tuning.
    name += "-own" if name in catalogue.entries() else ""
    return {"name": name, "path": str(path.resolve()) if on_disk else given}


def _task(given: str) -> dict[str, str]:
    path = Path(given).expanduser().resolve()
    if given in TASKS and not path.is_file():
        return {"name": given}
    return {"name": path.stem, "file": str(path)}


def _apart(entries: list[dict[str, str]]) -> list[dict[str, str]]:
    """Number the names that repeat, as those of `a/checkpoint` and `b/checkpoint` do."""
    names = [entry["name"] for entry in entries]
    return [
        entry | {"name": f"{name}-{number}"} if names.count(name) > 1 else entry
        for number, (entry, name) in enumerate(zip(entries, names, strict=True), 1)
    ]
