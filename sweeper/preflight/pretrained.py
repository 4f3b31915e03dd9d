"""Finding a pretrained model, in a folder or on the Hub, pinning it, and checking that it works."""

import json
import threading
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from pydantic import BaseModel, Field, ValidationError

from sweeper.config.cells import decoder_cuts
from sweeper.config.space import ModelSpec, Space
from sweeper.errors import BadInput
from sweeper.preflight import file_faults
from sweeper.preflight.pins import Pins
from trainables.jobs import digest
from trainables.models.checkpoint_files import (
    SMALL_FILES,
    TOKENIZERS,  # noqa: F401 (a released name)
    WEIGHTS,
    CheckpointError,
    files_that_matter,
    first_line,
    matches,
    weight_files,
)
from trainables.models.families import FAMILIES, family_of
from trainables.models.identity import identity_of, verified

SECONDS_TO_ANSWER = 5
PROOF_VERSION = 1  # raise it when the proof asks for more, or can find a new correction
_one_at_a_time = threading.Lock()  # of the threads that check models side by side
_laid_out: set[tuple[str, str | None]] = set()  # identities and separators that have passed


class Checkpoint(BaseModel):
    path: str
    identity: str  # the Hub revision, or a hash of the folder's files
    config: dict[str, Any]
    on_hub: bool
    files: tuple[str, ...] = ()  # of a Hub model, once they are downloaded
    corrections: tuple[str, ...] = ()  # see `trainables.jobs.Pretrained`
    writes: bool = Field(False, exclude=True)  # whether this sweep uses its output layer


class Proof(BaseModel):
    """What is kept in the pins of a checkpoint that has passed, so that it is not loaded again."""

    cannot_write: str
    corrections: tuple[str, ...]


def resolve(model: ModelSpec, pins: Pins, space: Space | None = None) -> Checkpoint:
    """Check all that can be checked without downloading weights.

    `space` tells whether a perplexity or a decoder probe will need the model's output layer.
    """
    path = str(model.path)
    folder: Path | None
    if Path(path).is_absolute():
        found, folder = _in_folder(model, Path(path)), Path(path)
    else:
        found, folder = _on_hub(model, pins)
    cuts = decoder_cuts(space, model, found.config) if space else set()
    found.writes = bool(model.finetune or cuts or (space and space.corpus))
    problems = []
    if model.finetune and not family_of(found.config).generates:
        problems.append(
            f"The model `{model.name}` has no decoder, so it cannot learn to write responses. "
            f"Probe it as it is with --set models.{model.name}.finetune=null"
        )
    try:
        if folder:
            with_weights = not found.on_hub or _has_weights(folder)
            found = _checked(model, found, folder, pins, with_weights=with_weights)
            for layers in sorted(cuts, key=str):
                _check_decoder(model, found, folder, pins, layers)
        else:
            _check_type(model, found)
    except BadInput as error:
        problems += error.problems
    if problems:
        raise BadInput(*problems)
    return found


def fetch(model: ModelSpec, checkpoint: Checkpoint, pins: Pins) -> Checkpoint:
    """Download a Hub model, check it, and pin its revision if it passes."""
    if not checkpoint.on_hub:
        return checkpoint
    try:
        fetched = checkpoint.model_copy(update={"files": checkpoint.files or _download(checkpoint)})
        folder = files_of(fetched)[0].parent  # no request, unless the cache has been emptied
    except Exception as error:  # the Hub's client raises its own, httpx's and the system's
        raise _problem(model, f"could not be downloaded: {first_line(error)}") from error
    fetched = _checked(model, fetched, folder, pins, with_weights=True)
    pins.set(_pin_name(model), fetched.model_dump(exclude={"corrections"}))
    return fetched


def files_of(checkpoint: Checkpoint) -> list[Path]:
    """Of a fetched model, on this machine."""
    if not checkpoint.on_hub:
        return [Path(checkpoint.path, name) for name in files_that_matter(Path(checkpoint.path))]
    return [_cached(checkpoint, name) for name in checkpoint.files]


def check_layout(model: ModelSpec, checkpoint: Checkpoint) -> None:
    """That the tokenizer of a fetched model loads, fits it, and can mark where its turns end."""
    if (checkpoint.identity, model.separator) not in _laid_out:
        _prove(model, checkpoint, files_of(checkpoint)[0].parent, with_weights=False)


def _checked(
    model: ModelSpec, checkpoint: Checkpoint, folder: Path, pins: Pins, *, with_weights: bool
) -> Checkpoint:
    """The checkpoint with its corrections. A proof that has passed is not repeated."""
    asked = [checkpoint.identity, files_that_matter(folder), with_weights, model.separator]
    name = "proof:" + digest(
        [*asked, model.trust_remote_code, PROOF_VERSION, version("transformers")]
    )
    try:
        proof = Proof.model_validate(pins.get(name))
    except ValidationError:
        proof = _prove(model, checkpoint, folder, with_weights=with_weights)
        pins.set(name, proof.model_dump())
    if checkpoint.writes and proof.cannot_write:
        raise _problem(model, _cannot_write(model, proof.cannot_write))
    _laid_out.add((checkpoint.identity, model.separator))
    return checkpoint.model_copy(update={"corrections": proof.corrections})


def _prove(model: ModelSpec, checkpoint: Checkpoint, folder: Path, *, with_weights: bool) -> Proof:
    faults = file_faults.faults_of(folder, files_that_matter(folder), with_weights=with_weights)
    if faults:
        raise _problem(model, *faults)
    _check_type(model, checkpoint)
    try:
        with verified(folder, checkpoint.identity), _one_at_a_time:
            from sweeper.preflight.proof import prove

            found = prove(model, folder, with_weights=with_weights)
    except CheckpointError as error:
        raise _problem(model, f"cannot be checked.\n{error}") from error
    if found.faults:
        if checkpoint.writes and found.cannot_write:
            found.faults.append(_cannot_write(model, found.cannot_write))
        raise _problem(model, *found.faults)
    return Proof(cannot_write=found.cannot_write, corrections=found.corrections)


def _check_type(model: ModelSpec, checkpoint: Checkpoint) -> None:
    kind = checkpoint.config.get("model_type")
    if kind in FAMILIES or model.trust_remote_code:
        return
    with _one_at_a_time:
        from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    if kind not in CONFIG_MAPPING_NAMES:
        raise _problem(
            model,
            f"has a type that transformers does not know, `{kind}`. To run the repository's "
            f"own code, --set models.{model.name}.trust_remote_code=true",
        )


def _check_decoder(
    model: ModelSpec, checkpoint: Checkpoint, folder: Path, pins: Pins, layers: int | None
) -> None:
    """That each soft token would read only its own source. The listed families are known to."""
    name = "decoder:" + digest(
        [checkpoint.identity, layers, PROOF_VERSION, version("transformers")]
    )
    if family_of(checkpoint.config).cross_attention or pins.get(name):
        return
    with _one_at_a_time:
        from sweeper.preflight.proof import decoder_fault

        fault = decoder_fault(model, folder, layers)
    if fault:
        cut = f" with `decoder_layers: {layers}`" if layers else ""
        raise _problem(
            model,
            f"can have no decoder probe and no `mlp-deep`{cut}, since {fault}\n"
            "Leave those methods out for it with `exclude`, or use --set 'methods=[mlp]'",
        )
    pins.set(name, True)


def _cannot_write(model: ModelSpec, reason: str) -> str:
    untrained = f"--set models.{model.name}.finetune=null " if model.finetune else ""
    return (
        f"{reason}, so it cannot predict words\nTo probe it with no perplexity, fine-tuning or "
        f"decoder probe, use {untrained}--set corpus=null --set 'methods=[mlp]'"
    )


def _in_folder(model: ModelSpec, folder: Path) -> Checkpoint:
    try:
        identity = identity_of(folder / name for name in files_that_matter(folder))
    except OSError as error:
        raise _problem(model, f"has no readable config.json and weights: {error}") from error
    config = _config(model, folder / "config.json")
    return Checkpoint(path=str(folder), identity=identity, config=config, on_hub=False)


def _on_hub(model: ModelSpec, pins: Pins) -> tuple[Checkpoint, Path | None]:
    """With its folder in the Hub's cache, if at least its tokenizer is there."""
    if found := pins.get(_pin_name(model), Checkpoint):
        try:  # its tokenizer decides the keys of its results
            small = [_cached(found, name) for name in found.files if matches(name, *SMALL_FILES)]
        except Exception as error:
            raise _problem(model, f"could not be downloaded: {first_line(error)}") from error
        return found, small[0].parent if small else None
    path = str(model.path)
    try:
        try:
            url = hub.hf_hub_url(path, "config.json", revision=model.revision)
            revision = hub.get_hf_file_metadata(url, timeout=SECONDS_TO_ANSWER).commit_hash
            folder = _snapshot(path, revision, *SMALL_FILES)
        except Exception:  # with no answer from the Hub, a copy in its cache will do
            cached = hub.try_to_load_from_cache(path, "config.json", revision=model.revision)
            if not isinstance(cached, str):
                raise
            folder = Path(cached).parent
    except Exception as error:
        raise _problem(model, f"is no folder, and the Hub said: {first_line(error)}") from error
    config = _config(model, folder / "config.json")
    found = Checkpoint(path=path, identity=folder.name, config=config, on_hub=True)
    return found, folder if file_faults.has_tokenizer(files_that_matter(folder)) else None


def _config(model: ModelSpec, file: Path) -> dict[str, Any]:
    try:
        if pointer := file_faults.pointer_fault(file.parent, [file.name]):
            raise _problem(model, pointer)
        config = json.loads(file.read_bytes())
        if not isinstance(config, dict) or not isinstance(config.get("model_type", ""), str):
            raise ValueError("it is not the configuration of a model")
    except (OSError, ValueError) as error:
        raise _problem(model, f"has no readable config.json: {error}") from error
    return config


def _download(checkpoint: Checkpoint) -> tuple[str, ...]:
    for weights in WEIGHTS:
        folder = _snapshot(checkpoint.path, checkpoint.identity, *SMALL_FILES, weights)
        if _has_weights(folder):
            break
    return files_that_matter(folder)


def _snapshot(path: str, revision: str | None, *patterns: str) -> Path:
    return Path(
        hub.snapshot_download(
            path,
            revision=revision,
            allow_patterns=list(patterns),
            ignore_patterns=["*/*"],
        )
    )


def _cached(checkpoint: Checkpoint, name: str) -> Path:
    return Path(hub.hf_hub_download(checkpoint.path, name, revision=checkpoint.identity))


def _has_weights(folder: Path) -> bool:
    with suppress(CheckpointError):  # a damaged index, which the check goes on to report
        names = weight_files(folder)
        return bool(names) and all((folder / name).is_file() for name in names)
    return True


def _pin_name(model: ModelSpec) -> str:
    return f"{model.path}@{model.revision or 'main'}"


def _problem(model: ModelSpec, *faults: str) -> BadInput:
    other = f"Use another Hub id or a folder with --set models.{model.name}.path=ID_OR_FOLDER"
    texts = [f"The model `{model.name}` ({model.path}) {fault}" for fault in faults]
    return BadInput(*texts[:-1], f"{texts[-1]}\n{other}")
