"""Reading a probe of the user's own, and trying it before any training."""

import ast
from collections.abc import Iterator
from importlib.util import decode_source, find_spec
from pathlib import Path

from pydantic import BaseModel

from sweeper.errors import BadInput
from trainables.jobs import Code

TRIAL_BATCH, TRIAL_FEATURES, TRIAL_CLASSES = 5, 96, 3


class ProbeFile(BaseModel):
    """The file's text as the sweep read it, so that later edits change no stored probe."""

    file: str
    name: str  # of the class
    source: str

    def record(self) -> Code:
        return Code(**self.model_dump())


def read(code: str) -> ProbeFile:
    """Read and try the probe that `code` names as FILE:CLASS."""
    path, _, name = code.rpartition(":")
    try:
        source = decode_source(Path(path).read_bytes())
        imported = set(_imports(ast.parse(source, path)))
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f"The probe {code} cannot be read: {error}") from error
    for module in sorted(imported - {"sweeper", "trainables"}):
        beside = Path(path).parent / module
        # A folder without __init__.py is imported too, unless a package of its name is installed.
        is_loose = beside.is_dir() and not getattr(find_spec(module), "origin", None)
        if is_loose or beside.with_suffix(".py").is_file() or (beside / "__init__.py").is_file():
            raise BadInput(
                f"The probe {code} imports `{module}` from beside it. Only the probe's own file "
                "reaches the workers and counts in its results' keys, so move that code into it."
            )
    return tried(ProbeFile(file=path, name=name, source=source))


def tried(probe: ProbeFile) -> ProbeFile:
    """Take one step of training on random vectors."""
    import torch

    from trainables.probes.own import OwnProbe, class_in

    try:
        with torch.random.fork_rng([]), torch.enable_grad():
            kind = class_in(probe.source, probe.name, probe.file)
            module = OwnProbe(kind, TRIAL_FEATURES, TRIAL_CLASSES, 0.1)
            module(torch.randn(TRIAL_BATCH, TRIAL_FEATURES)).sum().backward()
    except Exception as error:  # the user's code may raise anything
        raise BadInput(
            f"The probe {probe.file}:{probe.name} failed its trial: {type(error).__name__}: {error}"
            f"\nIt is built as {probe.name}(features, classes, dropout), for any number of "
            "features and classes, and must have weights to train."
        ) from error
    return probe


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.split(".")[0]
