"""One example of a sweep's tasks, exactly as each pretrained model reads it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from itertools import islice

from pydantic import ValidationError

from sweeper.inputs import places, pretrained
from sweeper.inputs.parts import Checkpoint
from sweeper.inputs.pinned import Reading, SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.space.schema import ModelSpec
from sweeper.space.settings import listed
from trainables.data.records import Dialog, turns_of
from trainables.jobs import digest
from trainables.store import examples
from trainables.store.entries import Store

CANDIDATES = 200  # of each task's training examples
TURNS = 3  # enough to show what follows each speaker


def of_models(inputs: SweepInputs, store: Store, pins: Pins) -> dict[str, Reading]:
    """Each model's reading. Readings are pinned, so that a resumed sweep loads no tokenizer."""
    dialog, found = _example(inputs, store), {}
    for model in inputs.space.models:
        checkpoint = inputs.checkpoints.get(model.name)
        if not checkpoint or "tokenizer" in checkpoint.lacks:
            continue
        asked = [checkpoint.identities, model.layout, dialog, version("transformers")]
        name = f"reading:{digest([*asked, bool(model.tokenizer)])}"
        try:
            found[model.name] = Reading.model_validate(pins.get(name))
        except ValidationError:
            if reading := of_model(model, checkpoint, dialog):
                found[model.name] = reading
                pins.set(name, reading.model_dump())
    return found


def _example(inputs: SweepInputs, store: Store) -> Dialog:
    """A short training example, with a history if any task has one."""
    tasks = (data for data in inputs.prepared.values() if data.majority is not None)
    dialogs = (d for t in tasks for d in islice(examples.dialogs(store, t.data.train), CANDIDATES))

    def rank(dialog: Dialog) -> tuple[int, ...]:
        turns = turns_of(dialog)
        return -min(len(turns), TURNS), len(turns), len("".join(turns))

    return min(dialogs, key=rank)


def of_model(model: ModelSpec, checkpoint: Checkpoint, dialog: Dialog) -> Reading | None:
    """How the model reads `dialog`, or None if its tokenizer is not available."""
    if (folder := pretrained.tokenizer_folder(checkpoint)) is None:
        return None

    from transformers import AutoTokenizer

    from trainables.models.text.reader import Reader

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
    file = places.folder_of(checkpoint) / "generation_config.json"
    configs = [checkpoint.config, checkpoint.config.get("text_config") or {}]
    with suppress(OSError, ValueError):
        configs.append(json.loads(file.read_bytes()))
    return {id for config in configs for id in listed(config.get("eos_token_id"))}
