"""Writing a sweep's probe to one file, and `sweeper.load_probe`, which needs only that file."""

import os
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from sweeper.api import export_file
from sweeper.api.export_file import MOMENTS, WEIGHTS, Header, ModelFields
from sweeper.api.plain import PathLike, absolute
from sweeper.api.trained import TrainedProbe
from sweeper.environment import quiet
from sweeper.errors import BadInput
from sweeper.inputs import pretrained
from sweeper.inputs.model_files import Checkpoint
from sweeper.inputs.pinned import pretrained_of
from sweeper.inputs.pins import Pins
from sweeper.run.inline import borrowed_torch
from sweeper.space import question
from sweeper.space.schema import ModelSpec
from sweeper.writing import write_whole
from trainables.data.files.new_rows import TaskReading
from trainables.data.files.speakers import hashed
from trainables.jobs import Features, Pretrained
from trainables.models.checkpoint.files import Part
from trainables.models.checkpoint.identity import folder_identity
from trainables.permissions import allowed_in
from trainables.probes.calibration import Calibration
from trainables.probes.methods import METHODS
from trainables.probes.problem import Problem, Trial
from trainables.probes.target import TARGETS
from trainables.stages import loading
from trainables.stages.inference import Predictor
from trainables.store.entries import Store
from trainables.training.device import accelerator

if TYPE_CHECKING:
    from sweeper.api.stored import StoredCell


def export(cell: "StoredCell", seed: int, to: Path) -> None:
    job, model = cell.replicate(0, seed), cell.model
    if model is None or not isinstance(job.features, Features):
        raise BadInput("A baseline is not exported, since it would hold the words of its task.")
    if job.code:
        raise BadInput("A probe of your own is not exported, since the file holds no code.")
    if not (model.checkpoint and isinstance(job.features.model, Pretrained)):
        where = f" Copy {model.weights}, and probe the copy with --model." if model.weights else ""
        raise BadInput(
            f"`{model.name}` exists only in this sweep's store, and an exported probe must name "
            f"its model.{where}"
        )
    if to.suffix != ".safetensors":
        raise BadInput(f"The name of an exported probe ends in .safetensors, and {to} does not.")
    if to.exists() and not export_file.is_export(to):
        raise BadInput(f"{to} exists and is no exported probe. Choose another file.")
    predictor, checkpoint = cell.trained(0, seed)._predictor, model.checkpoint
    target, reading = predictor.problem.target, asdict(cell.reading)
    named = checkpoint.adapter or checkpoint
    fields = {name: model.spec.get(name) for name in ModelFields.model_fields} | {
        "revision": named.identity if named.on_hub else None,
        "dtype": job.features.model.dtype,  # what `auto` came to, which depends on the hardware
        "hashes": _hashes(checkpoint),
        "layout": job.features.model.layout,
    }
    not_kept: Any = {"model": True, "entry": True, "question": {"entry"}}
    header = {
        "model": fields,
        "features": job.features.model_dump(exclude=not_kept),
        "reading": reading | {"roles": {hashed(n): role for n, role in reading["roles"].items()}},
        **job.model_dump(include={"method", "settings", "seed", "batch_size", "target"}),
        "classes": target.names,
        "positive": target.positive,
        "standardized_by": {k: v for k, v in asdict(target).items() if k in ("centre", "spread")},
        **{k: v for k, v in asdict(predictor.calibration).items() if k != "negatives"},
    }
    tensors = {WEIGHTS + name: weight for name, weight in predictor.weights.items()}
    tensors |= {} if predictor.moments is None else {MOMENTS: predictor.moments}
    content = export_file.dumped(Header.model_validate(header), tensors)
    write_whole(to, content, allowed_in(cell.sweep.folder))


def load_probe(
    file: PathLike, model: PathLike | None = None, *, trust_code: bool = False
) -> TrainedProbe:
    """The probe that `export` wrote. It needs no sweep, and fetches its model if that is absent.

    Parameters
    ----------
    model
        A folder or a Hub id in place of the one that the file names. It must have the same files.
    trust_code
        Consent to running the model's own code, if the sweep set `trust_remote_code`.
    """
    header, tensors = export_file.read(path := absolute(file))
    if header.method not in METHODS:
        raise BadInput(f"{path} has the method `{header.method}`, which this release lacks.")
    frozen = _model_of(header.model, path, model, trust_code)
    features = Features.model_validate({"model": frozen, **header.features.model_dump()})
    numbers: Any = header.standardized_by
    target = TARGETS[header.target](header.classes, positive=header.positive, **numbers)
    store = Store(f"memory://{frozen.key}")  # it stays empty

    def load_model(dropout: float, layers: int | None) -> Any:
        return loading.load(frozen, store, dropout, layers)

    with quiet(), borrowed_torch():
        on = accelerator(features.precision)
    predictor = Predictor(
        METHODS[header.method],
        Problem(target, header.settings, header.batch_size, on, load_model, _untrainable),
        features,
        store,
        features.precision,
        moments=tensors.pop(MOMENTS, None),
        calibration=Calibration(header.scale, header.bias, header.threshold),
        trial=Trial(0, 0, header.seed),
        weights={name.removeprefix(WEIGHTS): weight for name, weight in tensors.items()},
    )
    return TrainedProbe(predictor, TaskReading(**header.reading.model_dump()), "Export it again")


def _model_of(
    fields: ModelFields, file: Path, instead: PathLike | None, trust_code: bool
) -> Pretrained:
    if fields.trust_remote_code and not trust_code:
        raise BadInput(
            f"The model of {file} needs `trust_remote_code`, so loading it may run its own code. "
            "If you trust both, give --trust-code, or in Python trust_code=True."
        )
    keys = fields.model_dump(exclude={"hashes", "layout"})
    if instead and (path := question.model_entry(os.fspath(instead)).get("path")) != fields.path:
        keys |= {"path": path or os.fspath(instead), "revision": None}
    if Path(keys["path"]).is_absolute() and not Path(keys["path"]).is_dir():
        raise BadInput(f"{keys['path']}, the model of {file}, is not there. Name it with --model.")
    spec = ModelSpec(name="model", **keys)
    with tempfile.TemporaryDirectory() as folder, quiet():
        pins = Pins(Path(folder))
        checkpoint = pretrained.fetch(spec, pretrained.resolve(spec, pins), pins)
    if _hashes(checkpoint) != fields.hashes:
        raise BadInput(
            f"{spec.path} has other files than the model that {file} was trained on, so the "
            f"probe's scores would mean nothing. That was {fields.path}"
            + (f" at {fields.revision}." if fields.revision else ".")
        )
    if (frozen := pretrained_of(spec, checkpoint)).layout != fields.layout:
        raise BadInput(f"This release would lay a dialog out otherwise than {file} was trained on.")
    return frozen


def _hashes(checkpoint: Checkpoint) -> dict[Part, str]:
    """By the files' content, so a copy of a model of the Hub has the same."""
    return {part: folder_identity(files.folder, part) for part, files in checkpoint.parts.items()}


def _untrainable(*_: object) -> NoReturn:
    raise TypeError("an exported probe is not trained further")
