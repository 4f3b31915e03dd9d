"""Pinning a pretrained model, and checking that it works."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sweeper.errors import BadInput
from sweeper.inputs import file_faults, parts, places
from sweeper.inputs.parts import Checkpoint, Counts, Folders
from sweeper.inputs.pins import Pins
from sweeper.inputs.places import Files, files_of
from sweeper.space.cells import decoder_cuts
from sweeper.space.schema import ModelSpec, Space
from trainables.jobs import digest
from trainables.models.checkpoint.checkpoint_files import (
    CheckpointError,
    files_that_matter,
    weight_files,
)
from trainables.models.checkpoint.identity import verified
from trainables.models.families import FAMILIES, family_of

PROOF_VERSION = 2  # raise it when the proof asks for more, or can find a new correction
EVERYTHING = frozenset({"weights", "tokenizer"})  # what a proof checks, besides config.json
_one_at_a_time = threading.Lock()  # shared by the threads that check models concurrently


class Proof(BaseModel):
    """The findings on a checkpoint that has passed, kept in the pins to avoid loading it again."""

    cannot_write: str
    corrections: tuple[str, ...]
    implied: dict[str, Any]
    counts: Counts


def resolve(
    model: ModelSpec, pins: Pins, space: Space | None = None, *, dry_run: bool = False
) -> Checkpoint:
    """Check all that can be checked without downloading weights.

    `space` tells whether a perplexity or a decoder probe will need the model's output layer.
    For a `dry_run`, a folder needs no more than its configuration.
    """
    with _about(model):
        found, folders = parts.find(model, pins)
    has_decoder_probes = space and decoder_cuts(space, model, found.config)
    found.writes = bool(model.finetune or has_decoder_probes or (space and space.corpus))
    at_hand = _at_hand(found, folders)
    if dry_run and not found.on_hub and _is_only_configured(folders):
        at_hand -= {"weights"} if _has_tokenizer(folders) else EVERYTHING
        found.lacks = " and no ".join(sorted(EVERYTHING - at_hand, reverse=True))
    problems = []
    try:
        found = _checked(model, found, folders, pins, at_hand)
        for layers in sorted(decoder_cuts(space, model, found.config) if space else (), key=str):
            _check_decoder(model, found, folders, pins, layers)
    except BadInput as error:
        problems += error.problems
    if model.finetune and not (family := family_of(found.config)).generates:
        lacking = "decoder" if family.has_head else "output layer"
        problems.insert(
            0,
            f"The model `{model.name}` has no {lacking}, so it cannot learn to write responses. "
            f"Probe it as it is with --set models.{model.name}.finetune=null",
        )
    if problems:
        raise BadInput(*problems)
    return found


def fetch(model: ModelSpec, checkpoint: Checkpoint, pins: Pins) -> Checkpoint:
    """Download what is on the Hub, check the model, and pin the revisions if it passes."""
    if not any(files.on_hub for files in checkpoint.parts.values()):
        return checkpoint
    with _about(model):
        whole = places.fetched(checkpoint, "model")
        others = {p: places.fetched(f, p) for p, f in checkpoint.parts.items() if p != "model"}
        whole = whole.model_copy(update={str(part): files for part, files in others.items()})
        whole = _checked(model, whole, _folders_of(whole), pins, EVERYTHING)
    for files in whole.parts.values():
        if files.pin:
            pins.set(files.pin, files.model_dump(include=set(Files.model_fields)))
    return whole


def check_layout(model: ModelSpec, checkpoint: Checkpoint) -> None:
    """Check that a fetched model's tokenizer loads, fits the model and can mark turn ends.

    Only programs of the first release call it: `resolve` and `fetch` include this check.
    """
    with _about(model):
        _prove(model, checkpoint, _folders_of(checkpoint), frozenset({"tokenizer"}))


def tokenizer_folder(checkpoint: Checkpoint) -> Path | None:
    """The folder of a resolved model's tokenizer, if it has one. The weights are not needed."""
    source = checkpoint.tokenizer or checkpoint
    folder = places.folder_of(source)
    return folder if file_faults.has_tokenizer(folder) else None


def _folders_of(checkpoint: Checkpoint) -> Folders:
    return {part: files_of(files, part)[0].parent for part, files in checkpoint.parts.items()}


def _at_hand(checkpoint: Checkpoint, folders: Folders) -> frozenset[str]:
    """Which of `weights` and `tokenizer` can be checked now.

    What a user's folder lacks is a fault, but what the Hub's cache lacks is checked once it has
    been downloaded.
    """
    awaited = set()
    for part, files in checkpoint.parts.items():
        if files.on_hub and not places.has_weights(folders[part], part):
            awaited.add("weights")
    if (checkpoint.tokenizer or checkpoint).on_hub and not _has_tokenizer(folders):
        awaited.add("tokenizer")
    return EVERYTHING - awaited


def _has_tokenizer(folders: Folders) -> bool:
    folder = folders.get("tokenizer", folders["model"])
    return file_faults.has_tokenizer(folder)


def _is_only_configured(folders: Folders) -> bool:
    """Whether the folder has no weight file, not even one shard.

    A shard index does not count, since it comes with the configuration.
    """
    try:
        return not any((folders["model"] / n).exists() for n in weight_files(folders["model"]))
    except CheckpointError:
        return False


def _checked(
    model: ModelSpec, checkpoint: Checkpoint, folders: Folders, pins: Pins, at_hand: frozenset[str]
) -> Checkpoint:
    """The checkpoint with what the proof has found. A proof that has passed is not repeated."""
    names = [files_that_matter(folder, part) for part, folder in folders.items()]
    asked = [checkpoint.identities, names, sorted(at_hand), model.layout]
    name = "proof:" + digest(
        [*asked, model.trust_remote_code, PROOF_VERSION, version("transformers")]
    )
    try:
        proof = Proof.model_validate(pins.get(name))
    except ValidationError:
        proof = _prove(model, checkpoint, folders, at_hand)
        pins.set(name, proof.model_dump())
    if checkpoint.writes and proof.cannot_write:
        raise _problem(model, _cannot_write(model, proof.cannot_write))
    found = {"corrections": proof.corrections, "counts": proof.counts}
    return checkpoint.model_copy(update=found | {"config": checkpoint.config | proof.implied})


def _prove(
    model: ModelSpec, checkpoint: Checkpoint, folders: Folders, at_hand: frozenset[str]
) -> Proof:
    if faults := list(file_faults.faults_of(folders, at_hand, model.name)):
        raise _problem(model, *faults)
    _check_type(model, checkpoint)
    try:
        with ExitStack() as watched, _one_at_a_time:
            from sweeper.inputs.proof import prove

            for part, identity in checkpoint.identities.items():
                watched.enter_context(verified(folders[part], identity, part))
            found = prove(model, folders, at_hand)
    except CheckpointError as error:
        raise _problem(model, f"cannot be checked.\n{error}") from error
    if found.faults:
        if checkpoint.writes and found.cannot_write:
            found.faults.append(_cannot_write(model, found.cannot_write))
        raise _problem(model, *found.faults)
    return Proof.model_validate(found, from_attributes=True)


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
    model: ModelSpec, checkpoint: Checkpoint, folders: Folders, pins: Pins, layers: int | None
) -> None:
    """Check that in a decoder probe each soft token would attend only to its own source.

    The listed families are known to pass.
    """
    name = "decoder:" + digest(
        [checkpoint.identity, layers, PROOF_VERSION, version("transformers")]
    )
    if family_of(checkpoint.config).cross_attention or pins.get(name):
        return
    with _one_at_a_time:
        from sweeper.inputs.proof import decoder_fault

        fault = decoder_fault(model, folders["model"], layers)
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


@contextmanager
def _about(model: ModelSpec) -> Iterator[None]:
    try:
        yield
    except CheckpointError as error:
        raise _problem(model, str(error)) from error


def _problem(model: ModelSpec, *faults: str) -> BadInput:
    other = f"Use another Hub id or a folder with --set models.{model.name}.path=ID_OR_FOLDER"
    texts = [f"The model `{model.name}` ({model.path}) {fault}" for fault in faults]
    return BadInput(*texts[:-1], f"{texts[-1]}\n{other}")
