"""How each pretrained model reads a dialog: an example for the plan, and the model's kind."""

import json
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.inputs import pretrained
from sweeper.inputs.model_files import Checkpoint
from sweeper.inputs.pinned import Reading, SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.space import catalogue
from sweeper.space.cells import layers_of
from sweeper.space.question import Traits
from sweeper.space.schema import ModelSpec, Space
from sweeper.space.settings import listed
from trainables.data.records import Dialog, dialog_of, turns_of
from trainables.models.checkpoint.files import has_tokenizer
from trainables.models.families import family_of
from trainables.store import examples
from trainables.store.entries import Store

CANDIDATES = 200  # of each task's training examples
TURNS = 3  # enough to show what follows each speaker


def of_models(inputs: SweepInputs, store: Store, pins: Pins) -> dict[str, Reading]:
    """Each model's reading. Readings are pinned, so that a resumed sweep loads no tokenizer."""
    dialog, found = _example(inputs, store), {}
    for model in inputs.space.models:
        checkpoint = inputs.checkpoints.get(model.name)
        if checkpoint and has_tokenizer(checkpoint.tokenizer_folder):
            question = [checkpoint.identities, model.layout, dialog, model.tokenizer]
            read = partial(of_model, model, checkpoint, dialog)
            found[model.name] = pins.remembered(Reading, question, read)
    return found


def traits_of(space: Space) -> list[Traits]:
    """The traits of the space's models that have a checkpoint. No weights are downloaded."""
    found, problems = [], []
    # The output folder's pins may be in use by a sweep, since it is not locked yet.
    with tempfile.TemporaryDirectory() as folder, quiet():
        for model in (model for model in space.models if model.path):
            as_text = model.model_copy(update={"format": "plain", "separator": None})
            try:
                checkpoint = pretrained.resolve(as_text, Pins(Path(folder)), dry_run=True)
            except BadInput as error:
                problems += error.problems
                continue
            causal = family_of(checkpoint.config).kind == "decoder"
            base = causal and not _knows_dialogs(as_text, checkpoint)
            found.append(Traits(causal, base, layers_of(checkpoint.config)))
    if problems:
        raise BadInput(*problems)
    return found


def _knows_dialogs(model: ModelSpec, checkpoint: Checkpoint) -> bool:
    if catalogue.is_dialog_model(model.path):
        return True
    usual = model.model_copy(update={"format": "auto"})
    try:
        return not of_model(usual, checkpoint, dialog_of(["Hi"])).unusual
    except Exception:  # a template may raise anything, and then only plain text can be read
        return False


def _example(inputs: SweepInputs, store: Store) -> Dialog:
    """A short training example, with a history if any task has one."""
    tasks = (data for data in inputs.prepared.values() if data.chunks)
    dialogs = (d for t in tasks for d in islice(examples.dialogs(store, t.data.train), CANDIDATES))

    def rank(dialog: Dialog) -> tuple[int, ...]:
        turns = turns_of(dialog)
        return -min(len(turns), TURNS), len(turns), len("".join(turns))

    return min(dialogs, key=rank)


def of_model(model: ModelSpec, checkpoint: Checkpoint, dialog: Dialog) -> Reading:
    from transformers import AutoTokenizer

    from trainables.models.text.reader import Reader

    folder = checkpoint.tokenizer_folder
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=model.trust_remote_code)
    reader = Reader(tokenizer, checkpoint.config, model.separator, plain=model.format == "plain")
    [(layout, turns)] = reader.read([dialog])

    def text(ids: Sequence[int]) -> str:
        return tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    if reader.uses_template:
        # A base model may have a template, or borrow one, but does not stop at its end token.
        [end] = reader.layout.closing
        stops = _stop_tokens(checkpoint) | (
            {tokenizer.eos_token_id} if not model.tokenizer else set()
        )
        is_known = end in stops or end not in tokenizer.added_tokens_decoder
        separator = "" if is_known or checkpoint.adapter else "a chat template"
    else:
        separator = "" if reader.plain else text(reader.layout.separator(0)).strip()
        separator = separator and f"`{separator}` after each turn"
    marks = (layout.opening, *map(layout.separator, range(len(turns) - 1)), layout.closing)
    return Reading(
        text=text([*layout.opening, *layout.source(turns).ids]),
        marks=() if reader.plain else tuple(map(text, marks)),
        unusual=separator,
    )


def _stop_tokens(checkpoint: Checkpoint) -> set[int]:
    file = checkpoint.folder / "generation_config.json"
    configs = [checkpoint.config, checkpoint.config.get("text_config") or {}]
    with suppress(OSError, ValueError):
        configs.append(json.loads(file.read_bytes()))
    return {id for config in configs for id in listed(config.get("eos_token_id"))}
