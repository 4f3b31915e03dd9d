"""The check of a pretrained model: find its files, check them, and pin what came from the Hub."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sweeper.errors import BadInput
from sweeper.inputs import model_files
from sweeper.inputs.model_files import Checkpoint, Files, Findings
from sweeper.inputs.pins import Pins
from sweeper.space.cells import decoder_cuts
from sweeper.space.schema import ModelSpec, Space
from trainables.models.checkpoint import files
from trainables.models.checkpoint.files import CheckpointError
from trainables.models.checkpoint.identity import verified
from trainables.models.families import family_of

CHECK_VERSION = 4  # raise it when the check asks for more
CHECKED = {"name", "separator", "format", "positions", "trust_remote_code"}  # of a model's keys
# Loading changes global state of torch and transformers, and threads check the models side by side.
_one_at_a_time = threading.Lock()


def resolve(
    model: ModelSpec, pins: Pins, space: Space | None = None, *, dry_run: bool = False
) -> Checkpoint:
    """Check all that can be checked without downloading weights.

    `space` tells whether a perplexity, a reply or a decoder probe needs the model's output layer.
    For a `dry_run`, a folder needs no more than its configuration.
    """
    with _about(model):
        found = model_files.find(model, pins)
        has_decoder_probes = space and decoder_cuts(space, model, found.config)
        replies = space and (
            space.corpus or space.use or "zero-shot" in [m.name for m in space.methods]
        )
        found.writes = bool(model.finetune or has_decoder_probes or replies)
        absent = _absent(found, dry_run=dry_run)
        if not found.is_awaited:
            found.lacks = " and no ".join(absent)
        found = _checked(model, found, pins, absent)
        for layers in sorted(decoder_cuts(space, model, found.config) if space else (), key=str):
            _check_decoder(model, found, pins, layers)
    return found


def fetch(model: ModelSpec, checkpoint: Checkpoint, pins: Pins) -> Checkpoint:
    """Download what is on the Hub, check the model, and pin the revisions if it passes."""
    if not any(source.on_hub for source in checkpoint.parts.values()):
        return checkpoint
    with _about(model):
        parts = {str(p): model_files.fetched(source, p) for p, source in checkpoint.parts.items()}
        whole = checkpoint.model_copy(update={"files": parts.pop("model").files, **parts})
        whole = _checked(model, whole, pins, [])
    for source in whole.parts.values():
        if source.pin:
            pins.set(source.pin, source.model_dump(include=set(Files.model_fields)))
    return whole


def _absent(checkpoint: Checkpoint, *, dry_run: bool) -> list[str]:
    """Which of the weights and the tokenizer are not there, and need not be yet."""
    # An index of shards counts for nothing, since it comes with the configuration.
    weights = (checkpoint.folder / name for name in files.weight_files(checkpoint.folder))
    if not checkpoint.is_awaited and (not dry_run or any(file.exists() for file in weights)):
        return []
    if dry_run and not files.has_tokenizer(checkpoint.tokenizer_folder):
        return ["weights", "tokenizer"]
    return ["weights"]


def _checked(model: ModelSpec, checkpoint: Checkpoint, pins: Pins, absent: list[str]) -> Checkpoint:
    """The checkpoint with what the check has found. A check that has passed is not repeated."""

    def check() -> Findings:
        with _one_at_a_time, ExitStack() as watched:
            from sweeper.inputs import model_checks

            for part, source in checkpoint.parts.items():
                watched.enter_context(verified(source.folder, source.identity, part))
            return model_checks.check(model, checkpoint, absent)

    names = [files.files_that_matter(source.folder, p) for p, source in checkpoint.parts.items()]
    uses = [model.model_dump(include=CHECKED), checkpoint.writes, bool(model.finetune)]
    question = [CHECK_VERSION, checkpoint.identities, names, absent, uses]
    return checkpoint.model_copy(update=dict(pins.remembered(Findings, question, check)))


def _check_decoder(
    model: ModelSpec, checkpoint: Checkpoint, pins: Pins, layers: int | None
) -> None:
    def check() -> bool:
        with _one_at_a_time:
            from sweeper.inputs import model_checks

            model_checks.check_decoder(model, checkpoint, layers)
        return True

    if not family_of(checkpoint.config).cross_attention:  # the listed families are known to pass
        pins.remembered(bool, [CHECK_VERSION, checkpoint.identity, layers], check)


@contextmanager
def _about(model: ModelSpec) -> Iterator[None]:
    try:
        yield
    except CheckpointError as error:
        other = f"Use another Hub id or a folder with --set models.{model.name}.path=ID_OR_FOLDER"
        *first, last = (f"The model `{model.name}` ({model.path}) {fault}" for fault in error.args)
        raise BadInput(*first, f"{last}\n{other}") from error
