"""Which MLflow experiment is a sweep's own. Names prove nothing, since a server is shared."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from sweeper.tracking.destination import Destination
from sweeper.tracking.views import CELLS, PREFIX
from sweeper.writing import write_whole

SPACE, OWNER = "sweeper.space", "sweeper.folder"  # tags, which outlast a change of name
IDENTITY = ".tracking-id"


def everything(search: Callable[..., Any]) -> Iterator[Any]:
    """All pages of one of the client's searches."""
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


def find(client: MlflowClient, folder: Path, destination: Destination) -> Experiment | None:
    """The newest experiment that this folder has made, even if it was renamed or deleted."""
    owner = _identity(folder.parent) if destination.uri else None
    search = partial(client.search_experiments, ViewType.ALL, order_by=["creation_time DESC"])
    for each in everything(search):
        is_named_so = each.artifact_location.endswith(f"/artifacts/{quote(folder.name)}")
        is_untagged = is_named_so and PREFIX + CELLS in each.tags  # older ones have no SPACE
        is_of_space = each.tags[SPACE] == folder.name if SPACE in each.tags else is_untagged
        if is_of_space and (each.tags.get(OWNER) == owner or is_at_home(each, folder)):
            return each
    return None


def create(client: MlflowClient, folder: Path, destination: Destination, name: str) -> str:
    artifacts = None if destination.is_server else _artifacts(folder).as_uri()
    tags = tags_of(folder, destination)
    return client.create_experiment(free_name(client, name), artifacts, tags)


def tags_of(folder: Path, destination: Destination) -> dict[str, str]:
    kind = {"mlflow.experimentKind": "custom_model_development"}  # or it opens on GenAI's traces
    owner = {OWNER: _identity(folder.parent)} if destination.uri else {}
    return {SPACE: folder.name, **owner, **kind}


def free_name(client: MlflowClient, wanted: str) -> str:
    names = (f"{wanted} ({number})" if number > 1 else wanted for number in count(1))
    return next(name for name in names if not client.get_experiment_by_name(name))


def is_at_home(experiment: Experiment, folder: Path) -> bool:
    """Whether the experiment keeps its artifacts in this output folder."""
    path = Path(unquote(experiment.artifact_location.removeprefix("file://")))
    return path.resolve() == _artifacts(folder).resolve()


def _artifacts(folder: Path) -> Path:
    return folder.parent / "artifacts" / folder.name


def _identity(out: Path) -> str:
    """A random name that an output folder keeps when it is moved. A copy of it gets a new one."""
    file = out.resolve() / IDENTITY
    name, origin = _recorded(file)
    if origin != str(file):
        if not name or _recorded(Path(origin))[0] == name:
            name = uuid.uuid4().hex
        write_whole(file, f"{name} {file}")
    return name


def _recorded(file: Path) -> tuple[str, str]:
    """The name that a file holds, and where the file was when it was written."""
    with suppress(OSError):
        name, _, origin = file.read_text(encoding="utf-8", errors="replace").partition(" ")
        return name, origin
    return "", ""
