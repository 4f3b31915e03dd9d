"""Finding a model's files, with those of its adapter and tokenizer, in folders or on the Hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub as hub
from huggingface_hub import errors
from pydantic import BaseModel, Field

from sweeper.inputs.pins import Pins
from sweeper.space.schema import ModelSpec
from trainables.jobs import Dtype
from trainables.models.checkpoint import files
from trainables.models.checkpoint.files import ADAPTER_CONFIG, CheckpointError, Part, failing
from trainables.models.checkpoint.identity import folder_identity, folder_of

SECONDS_TO_ANSWER = 5
HALVES: dict[str, Dtype] = {"bfloat16": "bf16", "float16": "fp16"}
# The first line of such an error has only a status and a request id.
HUB_ERRORS = {
    errors.GatedRepoError: "it is gated. Accept its licence on its page at huggingface.co, and "
    "log in with `hf auth login` or by setting HF_TOKEN",
    errors.RepositoryNotFoundError: "it does not exist. Check the spelling, or if it is private, "
    "log in with `hf auth login`",
    errors.RevisionNotFoundError: "it has no such `revision`",
}


class Files(BaseModel):
    path: str
    identity: str  # the Hub revision, or a hash of the folder's files
    on_hub: bool
    files: tuple[str, ...] = ()  # from the Hub, once they are all downloaded
    pin: str = Field("", exclude=True)  # the name under which a Hub revision is to be kept

    @property
    def folder(self) -> Path:
        return folder_of(self.path, self.identity, on_hub=self.on_hub)


AnyFiles = TypeVar("AnyFiles", bound=Files)


class Counts(BaseModel):
    """The sizes of a network."""

    weights: int
    linear_sides: int  # the inputs and outputs of linear layers; LoRA has `rank` weights for each


class Findings(BaseModel):
    """What is known of a model. The check adds to what its config.json says."""

    config: dict[str, Any]
    counts: Counts | None = None
    positions: int | None = None  # its limit, unless config.json has that under a usual name
    has_template: bool = False
    is_base: bool = False  # a decoder that was not trained on dialogs, as far as we can tell

    def reads_plain(self, model: ModelSpec) -> bool:
        return model.format == "plain" or (self.is_base and model.layout == (None, "auto"))

    def reads_template(self, model: ModelSpec) -> bool:
        return self.has_template and model.separator is None and not self.reads_plain(model)


class Checkpoint(Files, Findings):
    """A model's files and findings. For an adapter, `path` and `identity` are its base's."""

    adapter: Files | None = None
    tokenizer: Files | None = None  # in place of its own
    writes: bool = Field(False, exclude=True)  # whether this sweep uses its output layer
    lacks: str = Field("", exclude=True)  # the parts that a dry run found missing
    keeps_its_type: bool = False  # whether `dtype: auto` means the type that it was saved in

    @property
    def saved_as(self) -> Dtype:
        holders = self.config, self.config.get("text_config") or {}
        names = (holder.get(key) for holder in holders for key in ("dtype", "torch_dtype"))
        return HALVES.get(str(next(filter(None, names), "")), "fp32")

    def dtype_for(self, model: ModelSpec) -> Dtype:
        """Training needs fp32, except that an adapter can be trained on bf16."""
        if model.dtype != "auto":
            return model.dtype
        is_trained = not all(s.lora and self.saved_as == "bf16" for s in model.stages.values())
        return self.saved_as if self.keeps_its_type and not is_trained else "fp32"

    @property
    def parts(self) -> dict[Part, Files]:
        others: dict[Part, Files | None] = {"adapter": self.adapter, "tokenizer": self.tokenizer}
        return {"model": self, **{part: source for part, source in others.items() if source}}

    @property
    def identities(self) -> dict[Part, str]:
        return {part: source.identity for part, source in self.parts.items()}

    @property
    def is_awaited(self) -> bool:
        """Whether weights have yet to come from the Hub."""
        return any(source.on_hub and not source.files for source in self.parts.values())

    @property
    def tokenizer_folder(self) -> Path:
        return (self.tokenizer or self).folder


def find(model: ModelSpec, pins: Pins) -> Checkpoint:
    """The model's checkpoint. From the Hub, everything but the weights is downloaded."""
    named = locate(str(model.path), model.revision, pins)
    parts: dict[Part, Files] = {"model": named}
    with failing("has no readable config.json and weights"):
        if (named.folder / ADAPTER_CONFIG).is_file():
            parts = {"model": _base_of(named, model, pins), "adapter": named}
            if parts["model"] != named and files.has_tokenizer(named.folder):
                parts["tokenizer"] = named
        elif model.base:
            raise CheckpointError(
                f"has a `base`, but is not an adapter: it has no {ADAPTER_CONFIG}"
            )
        if model.tokenizer:
            with _concerning(f"has a `tokenizer`, {model.tokenizer}, that", "Correct that key."):
                parts["tokenizer"] = locate(model.tokenizer, None, pins)
                if not parts["tokenizer"].folder.is_dir():
                    raise CheckpointError("is not a folder")
        found = {part: _identified(source, part) for part, source in parts.items()}
    config = _settings(parts["model"].folder / "config.json")
    return Checkpoint.model_validate({**dict(found.pop("model")), **found, "config": config})


def locate(path: str, revision: str | None, pins: Pins) -> Files:
    """A folder, if the path is absolute; otherwise a Hub id at its pinned or current commit."""
    if Path(path).is_absolute():
        return Files(path=path, identity="", on_hub=False)
    pin = f"{path}@{revision or 'main'}"
    for name in (pin, f"{pin} (adapter)", f"{pin} (tokenizer)"):  # format 1 has all three
        if pinned := pins.get(name, Files):
            _restore(pinned)
            return Files(path=path, identity=pinned.identity, on_hub=True, pin=pin)
    with failing("is not a folder, and the Hub said", reason=_reason):
        try:
            found = Files(path=path, identity=commit_of(path, revision), on_hub=True, pin=pin)
            _download(found)
        except Exception:  # with no answer from the Hub, a copy in its cache will do
            found = Files(path=path, identity=last_commit(path, revision), on_hub=True, pin=pin)
            if not found.identity or not any(found.folder.glob("*")):
                raise
    return found


def fetched(source: AnyFiles, part: Part) -> AnyFiles:
    """`source` with all its files in the Hub's cache. While they are there, no request is made."""
    if not source.on_hub:
        return source
    _restore(source)
    with failing("could not be downloaded", reason=_reason):
        for weights in files.WEIGHTS[part]:
            if not files.has_weights(source.folder, part):
                _download(source, weights)
        return source.model_copy(update={"files": files.files_that_matter(source.folder, part)})


def commit_of(path: str, revision: str | None, kind: str = "model") -> str:
    """The commit that a revision names on the Hub. The cache keeps it, for when the Hub is gone."""
    # `resolve_revision` would wait for a silent Hub without a limit.
    hub.repo_info(path, repo_type=kind, revision=revision, timeout=SECONDS_TO_ANSWER)
    return hub.resolve_revision(path, repo_type=kind, revision=revision).resolved


def last_commit(path: str, revision: str | None, kind: str = "model") -> str:
    """The commit that the Hub named last for a revision, or nothing. No request is made."""
    with suppress(errors.RevisionResolutionError):
        found = hub.resolve_revision(path, repo_type=kind, revision=revision, local_files_only=True)
        return found.resolved
    return ""


def _download(source: Files, *weights: str) -> None:
    wanted = [*files.SMALL_FILES, *weights]
    hub.snapshot_download(
        source.path, revision=source.identity, allow_patterns=wanted, ignore_patterns="*/*"
    )


def _restore(source: Files) -> None:
    """Download again those small files that the cache has lost. They decide the results' keys."""
    with failing("could not be downloaded", reason=_reason):
        for name in source.files:
            if files.matches(name, *files.SMALL_FILES):
                hub.hf_hub_download(source.path, name, revision=source.identity)


def _reason(error: Exception) -> str:
    known = (reason for kind, reason in HUB_ERRORS.items() if isinstance(error, kind))
    return next(known, files.first_line(error))


def _identified(source: Files, part: Part) -> Files:
    """A folder with the hash of its files, or a Hub id with their names if none is awaited."""
    if not source.on_hub:
        return source.model_copy(update={"identity": folder_identity(source.folder, part)})
    return fetched(source, part) if files.has_weights(source.folder, part) else source


def _base_of(adapter: Files, model: ModelSpec, pins: Pins) -> Files:
    """An adapter's base: the key `base`, else a model in its folder, else the one it names."""
    settings = _settings(adapter.folder / ADAPTER_CONFIG)
    remedy = f"Name its base model with --set models.{model.name}.base=ID_OR_FOLDER"
    path, revision = model.base, None
    if not path and not adapter.on_hub and files.weight_files(adapter.folder):
        return adapter
    if not path:
        path, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if not path or not isinstance(path, str):
        raise CheckpointError(f"is an adapter that names no base model\n{remedy}")
    with _concerning(f"is an adapter whose base model, {path},", remedy):
        base = locate(str(Path(path).resolve()) if Path(path).is_dir() else path, revision, pins)
        _settings(base.folder / "config.json")
        if base != adapter and (base.folder / ADAPTER_CONFIG).is_file():
            raise CheckpointError("has an adapter of its own")
    return base


def _settings(file: Path) -> dict[str, Any]:
    with failing(f"has no readable {file.name}"):
        files.check_file(file)
        found = json.loads(file.read_bytes())
        if not isinstance(found, dict) or not isinstance(found.get("model_type", ""), str):
            raise ValueError("it is not the configuration of a model")
    return found


@contextmanager
def _concerning(subject: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (CheckpointError, OSError) as error:
        raise CheckpointError(f"{subject} {error}\n{remedy}") from error
