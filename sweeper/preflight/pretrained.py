"""Finding a pretrained model, in a folder or on the Hub, and fixing which weights it has."""

import json
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from pydantic import BaseModel

from sweeper.config.space import ModelSpec
from sweeper.errors import BadInput
from sweeper.preflight.pins import Pins
from trainables.data.download import digest
from trainables.models.families import FAMILIES, family_of
from trainables.models.tokens import layout_of

SECONDS_TO_ANSWER = 5
SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.py")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # the first kind that it has
TOKENIZERS = ("tokenizer.json", "vocab.*", "*.model")


class Checkpoint(BaseModel):
    path: str
    identity: str  # the Hub revision, or a hash of the folder's files
    config: dict[str, Any]
    on_hub: bool
    files: tuple[str, ...] = ()  # of a Hub model, once they are downloaded
    corrections: tuple[str, ...] = ()  # see `trainables.jobs.Pretrained`


def resolve(model: ModelSpec, pins: Pins) -> Checkpoint:
    """Downloads nothing but the configuration."""
    path = str(model.path)
    found = _in_folder(model, Path(path)) if Path(path).is_absolute() else _on_hub(model, pins)
    kind = found.config.get("model_type")
    if kind not in FAMILIES and not model.trust_remote_code:
        from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

        if kind not in CONFIG_MAPPING_NAMES:
            raise _problem(
                model,
                f"has a type that transformers does not know, `{kind}`. To run the repository's "
                f"own code, --set models.{model.name}.trust_remote_code=true",
            )
    if model.finetune and not family_of(found.config).generates:
        raise BadInput(
            f"The model `{model.name}` has no decoder, so it cannot learn to write responses. "
            f"Probe it as it is with --set models.{model.name}.finetune=null"
        )
    return found


def fetch(model: ModelSpec, checkpoint: Checkpoint, pins: Pins) -> Checkpoint:
    if not checkpoint.on_hub:
        return checkpoint
    try:
        files = checkpoint.files or _download(checkpoint)
        for name in files:  # no request, unless the cache has been emptied
            hub.hf_hub_download(checkpoint.path, name, revision=checkpoint.identity)
    except Exception as error:  # the Hub's client raises its own, httpx's and the system's
        raise _problem(model, f"could not be downloaded: {_first_line(error)}") from error
    _check_complete(model, files)
    fetched = checkpoint.model_copy(update={"files": files})
    pins.set(_pin_name(model), fetched.model_dump())
    return fetched


def files_of(checkpoint: Checkpoint) -> list[Path]:
    """Of a fetched model, on this machine."""
    if not checkpoint.on_hub:
        return [Path(checkpoint.path, name) for name in _files_that_matter(Path(checkpoint.path))]
    path, revision = checkpoint.path, checkpoint.identity
    return [Path(hub.hf_hub_download(path, name, revision=revision)) for name in checkpoint.files]


def check_layout(model: ModelSpec, checkpoint: Checkpoint) -> None:
    """That the tokenizer of a fetched model loads, and can mark where its turns end."""
    from transformers import AutoTokenizer

    folder = files_of(checkpoint)[0].parent
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=model.trust_remote_code)
        layout_of(tokenizer, family_of(checkpoint.config), 0, model.separator)
    except Exception as error:  # a template may raise anything
        raise BadInput(
            f"The tokenizer of `{model.name}` cannot mark where turns end: {_first_line(error)}\n"
            f"Name the text between turns with --set models.{model.name}.separator=TEXT"
        ) from error


def _download(checkpoint: Checkpoint) -> tuple[str, ...]:
    for weights in WEIGHTS:
        folder = hub.snapshot_download(
            checkpoint.path,
            revision=checkpoint.identity,
            allow_patterns=[*SMALL_FILES, weights],
            ignore_patterns=["*/*"],
        )
        if any(Path(folder).glob(weights)):
            break
    return _files_that_matter(Path(folder))


def _files_that_matter(folder: Path) -> tuple[str, ...]:
    names = sorted(file.name for file in folder.iterdir() if file.is_file())
    weights = next((kind for kind in WEIGHTS if any(folder.glob(kind))), WEIGHTS[0])
    return tuple(n for n in names if any(fnmatch(n, kind) for kind in (*SMALL_FILES, weights)))


def _in_folder(model: ModelSpec, folder: Path) -> Checkpoint:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise _problem(model, f"has no readable config.json: {error}") from error
    files = _files_that_matter(folder)
    _check_complete(model, files)
    identity = digest([folder / name for name in files])
    return Checkpoint(path=str(folder), identity=identity, config=config, on_hub=False)


def _on_hub(model: ModelSpec, pins: Pins) -> Checkpoint:
    if pinned := pins.get(_pin_name(model)):
        return Checkpoint.model_validate(pinned)
    path = str(model.path)
    try:
        try:
            url = hub.hf_hub_url(path, "config.json", revision=model.revision)
            revision = hub.get_hf_file_metadata(url, timeout=SECONDS_TO_ANSWER).commit_hash
            file = hub.hf_hub_download(path, "config.json", revision=revision)
        except Exception:  # with no answer from the Hub, a copy in its cache will do
            cached = hub.try_to_load_from_cache(path, "config.json", revision=model.revision)
            if not isinstance(cached, str):
                raise
            file = cached
    except Exception as error:
        raise _problem(model, f"is no folder, and the Hub said: {_first_line(error)}") from error
    config = json.loads(Path(file).read_bytes())
    return Checkpoint(path=path, identity=Path(file).parent.name, config=config, on_hub=True)


def _check_complete(model: ModelSpec, files: tuple[str, ...]) -> None:
    for what, kinds in (("weights", WEIGHTS), ("tokenizer", TOKENIZERS)):
        if not any(fnmatch(name, kind) for name in files for kind in kinds):
            raise _problem(model, f"has no {what}: no file is named {' or '.join(kinds)}")


def _pin_name(model: ModelSpec) -> str:
    return f"{model.path}@{model.revision or 'main'}"


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def _problem(model: ModelSpec, what: str) -> BadInput:
    return BadInput(
        f"The model `{model.name}` ({model.path}) {what}\n"
        f"Use another Hub id or a folder with --set models.{model.name}.path=ID_OR_FOLDER"
    )
