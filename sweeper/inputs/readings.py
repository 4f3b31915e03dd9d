"""How each model reads the tasks: an example for the plan, and how much of them is lost."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.inputs import pretrained
from sweeper.inputs.datasets import Prepared
from sweeper.inputs.model_files import Checkpoint
from sweeper.inputs.pinned import Reading, SweepInputs
from sweeper.inputs.pins import Pins
from sweeper.space.cells import layers_of
from sweeper.space.question import Traits
from sweeper.space.schema import ModelSpec, Space
from trainables.data.records import Dialog, turns_of
from trainables.models.checkpoint.files import has_tokenizer
from trainables.models.families import family_of
from trainables.models.shapes import WORD, WORD_POSITIONS
from trainables.store import examples
from trainables.store.entries import Store

CANDIDATES = 200  # of each task's training examples
TURNS = 3  # enough to show what follows each speaker
# The most examples of a task, and the most words, that are read to count its losses.
SAMPLE, SAMPLE_WORDS = 2000, 300_000


class Losses(BaseModel):
    """Of the examples in a sample: how many are cut, and how many lose a part to a template."""

    positions: int
    cut: int
    omitted: int = 0


class Seen(NamedTuple):
    reading: Reading | None
    losses: list[Losses]  # by task


def fill_in(inputs: SweepInputs, store: Store, pins: Pins) -> None:
    """Add the readings and the losses. They are pinned, so a resumed sweep loads no tokenizer."""
    tasks = [task for task in inputs.prepared.values() if task.chunks]
    dialog = _example(tasks, store)
    for model in inputs.space.models:
        checkpoint = inputs.checkpoints.get(model.name)
        if not (model.scratch or model.vectors or checkpoint):
            continue
        if checkpoint and not has_tokenizer(checkpoint.tokenizer_folder):
            continue
        question = [
            pretrained.CHECK_VERSION,
            model.model_dump(include={*pretrained.CHECKED, "tokenizer", "scratch"}),
            checkpoint and checkpoint.identities,
            [task.data.key for task in tasks],
        ]
        look = partial(_look, model, checkpoint, dialog, tasks, store)
        reading, losses = pins.remembered(Seen, question, look)
        if reading:
            inputs.readings[model.name] = reading
        for task, own in zip(tasks, losses, strict=True):
            inputs.losses += _in_words(own, task, model.name)


def _look(
    model: ModelSpec,
    checkpoint: Checkpoint | None,
    dialog: Dialog,
    tasks: Sequence[Prepared],
    store: Store,
) -> Seen:
    samples = (_sample(task, store) for task in tasks)
    if checkpoint is None:
        positions = model.scratch.positions if model.scratch else WORD_POSITIONS
        return Seen(None, [_word_losses(positions, dialogs) for dialogs in samples])
    reader = _reader(model, checkpoint)
    try:
        losses = [_losses(reader, dialogs) for dialogs in samples]
    except ValueError as error:
        raise BadInput(
            f"The model `{model.name}` cannot read a task: {error}\n"
            f"Use --set models.{model.name}.format=plain"
        ) from error
    return Seen(_reading(reader, checkpoint, dialog), losses)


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
            found.append(Traits(causal, checkpoint.is_base, layers_of(checkpoint.config)))
    if problems:
        raise BadInput(*problems)
    return found


def _example(tasks: Sequence[Prepared], store: Store) -> Dialog:
    """A short training example, with a history if any task has one."""
    dialogs = (d for t in tasks for d in islice(examples.dialogs(store, t.data.train), CANDIDATES))

    def rank(dialog: Dialog) -> tuple[int, ...]:
        turns = turns_of(dialog)
        return -min(len(turns), TURNS), len(turns), len("".join(turns))

    return min(dialogs, key=rank)


def _sample(task: Prepared, store: Store) -> list[Dialog]:
    dialogs = (
        d for split in task.words for d in examples.dialogs(store, getattr(task.data, split))
    )
    return list(islice(dialogs, 0, None, _step(task)))


def _step(task: Prepared) -> int:
    return math.ceil(max(task.size / SAMPLE, sum(task.words.values()) / SAMPLE_WORDS))


def _reader(model: ModelSpec, checkpoint: Checkpoint) -> Any:
    from transformers import AutoTokenizer

    from trainables.models.text.reader import Reader

    folder, plain = checkpoint.tokenizer_folder, checkpoint.reads_plain(model)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=model.trust_remote_code)
    config, positions = checkpoint.config, checkpoint.positions
    return Reader(tokenizer, config, model.separator, plain=plain, positions=positions)


def _reading(reader: Any, checkpoint: Checkpoint, dialog: Dialog) -> Reading:
    [(layout, turns)] = reader.read([dialog])
    text = partial(reader.tokenizer.decode, clean_up_tokenization_spaces=False)
    unusual = "a chat template" if reader.template and checkpoint.is_base else ""
    if not (reader.template or reader.plain) and (mark := text(reader.layout.separator(0)).strip()):
        unusual = f"`{mark}` after each turn"
    marks = (layout.opening, *map(layout.separator, range(len(turns) - 1)), layout.closing)
    return Reading(
        text=text([*layout.opening, *layout.source(turns).ids]),
        marks=() if reader.plain else tuple(map(text, marks)),
        unusual=unusual,
    )


def _losses(reader: Any, dialogs: Sequence[Dialog]) -> Losses:
    found = Losses(positions=reader.layout.positions, cut=0)
    for layout, turns in reader.read(dialogs):
        found.cut += layout.source(turns).truncated
        found.omitted += layout.omits
    return found


def _word_losses(positions: int, dialogs: Sequence[Dialog]) -> Losses:
    lengths = (sum(len(WORD.findall(m.text)) + 1 for m in dialog) for dialog in dialogs)
    return Losses(positions=positions, cut=sum(length > positions for length in lengths))


def _in_words(losses: Losses, task: Prepared, model: str) -> Iterator[str]:
    total, step = task.size, _step(task)
    faults = [
        (
            losses.cut,
            f"are longer than the {losses.positions:,} positions of {model}, and lose their start",
        ),
        (
            losses.omitted,
            f"have a part that the chat template of {model} leaves out, such as a system message "
            "or the current turn's reasoning. With `format: plain` it is read",
        ),
    ]
    for count, fault in faults:
        if count:
            number = f"{'about ' * (step > 1)}{min(count * step, total):,}"
            yield f"{number} of the {total:,} examples of {task.name} {fault}."
