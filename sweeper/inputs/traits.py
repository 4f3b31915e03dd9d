"""What kind of model `--model` names, which decides the space that is written for it."""

import tempfile
from pathlib import Path

from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.inputs import pretrained, readings
from sweeper.inputs.parts import Checkpoint
from sweeper.inputs.pins import Pins
from sweeper.space import catalogue
from sweeper.space.cells import layers_of
from sweeper.space.question import Traits
from sweeper.space.schema import ModelSpec, Space
from trainables.data.records import dialog_of
from trainables.models.families import family_of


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
    try:
        usual = model.model_copy(update={"format": "auto"})
        reading = readings.of_model(usual, checkpoint, dialog_of(["Hi"]))
    except Exception:  # a template may raise anything, and then only plain text can be read
        return False
    return reading is not None and not reading.unusual
