"""Which cells a space has, and why the others are left out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice, product
from typing import Any, NamedTuple

from sweeper.errors import BadInput
from sweeper.space.coordinates import Coordinates
from sweeper.space.schema import Method, ModelSpec, Space
from sweeper.space.settings import suggestion
from trainables.models.families import family_of, t5_encoder
from trainables.models.readout import Readout
from trainables.probes.methods import METHODS, method_named

MOST_CELLS = 100_000
TF_IDF = "tf-idf"  # the one representation of a bag of words
QUESTION = "question"  # and that of a method that asks the model

Config = Mapping[str, Any]  # a model's config.json


@dataclass(frozen=True)
class Selection:
    cells: list[Coordinates]
    left_out: list[str]  # a line for each reason
    unmatched: list[str]  # names in `exclude` that the space does not have


def own_config(model: ModelSpec) -> Config | None:
    """A minimal configuration for planning, for a model that has no checkpoint."""
    if model.scratch:
        shape = model.scratch
        kind = "bart" if shape.architecture == "transformer" else "dialog-lstm"
        return {
            "model_type": kind,
            "hidden_size": shape.width,
            "num_hidden_layers": shape.layers,
            "intermediate_size": shape.feed_forward if kind == "bart" else 4 * shape.width,
            "vocab_size": model.vocabulary,
            "attention": shape.architecture != "rnn",
        }
    return {"model_type": "word-vectors", "hidden_size": 300} if model.vectors else None


def layers_of(config: Config) -> int:
    """How many layers the encoder has."""
    names = ("encoder_layers", "num_hidden_layers", "num_layers", "n_layer", "n_layers")
    return next((config[name] for name in names if config.get(name)), 0)


def decoder_depth(config: Config) -> int:
    """How many blocks a decoder probe would copy if it were not cut; 0 if that is not known."""
    parts = (config.get("decoder"), config.get("text_config"), config)
    part = next(part for part in parts if isinstance(part, Mapping))
    own = part.get("decoder_layers") or part.get("num_decoder_layers")
    # The configuration of a T5 encoder still counts the blocks of the decoder that it has lost.
    return own if own and not t5_encoder(config) else layers_of(part)


def decoder_cut(space: Space, model: ModelSpec, method: Method, config: Config) -> int | None:
    """The `decoder_layers` setting, or None if it would not shorten this method's decoder."""
    if not method_named(method.name).needs_decoder:
        return None
    layers = space.probe.under(method.probe, model.probe).decoder_layers
    return None if layers is None or 0 < decoder_depth(config) <= layers else layers


def decoder_cuts(space: Space, model: ModelSpec, config: Config) -> set[int | None]:
    """The decoder depths that the model's cells need. None stands for the whole decoder."""
    cells = islice(_combinations(space, model, layers_of(config)), MOST_CELLS)
    used = {
        at.method
        for at in cells
        if not (_excluded(at, space, model) or _meaningless(at, space, config))
    }
    methods = (m for m in space.methods if m.name in used and method_named(m.name).needs_decoder)
    return {decoder_cut(space, model, method, config) for method in methods}


class Variant(NamedTuple):
    """What the `model` of a cell names: a model of the space, or a snapshot of its training."""

    name: str
    model: ModelSpec
    epochs: float | None


def variants(model: ModelSpec) -> list[Variant]:
    moments = sorted(model.finetune.snapshots or ()) if model.finetune else []
    snapshots = [Variant(f"{model.name}@{epochs:g}", model, epochs) for epochs in moments]
    return [Variant(model.name, model, None), *snapshots]


def trainings(model: ModelSpec) -> list[str]:
    return list(model.finetune.order) if model.finetune else ["none"]


def possible(space: Space, configs: Mapping[str, Config]) -> Selection:
    """The cells that may exist, while configurations are still being fetched.

    Unlike in `select`, a model of unknown depth is assumed to have a layer that `exclude` does not
    name.
    """
    names = (name for rule in space.exclude for name in rule.representation or ())
    excluded = {Readout.of(name).layer for name in names}
    return select(space, configs, next(n for n in count() if n not in excluded))


def select(space: Space, configs: Mapping[str, Config], assumed_depth: int = 0) -> Selection:
    """The cells of a space. A checkpoint without a configuration is taken to support everything."""
    cells: list[Coordinates] = []
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    everything: list[Coordinates] = []
    for model in space.models:
        config = own_config(model) or configs.get(model.name)
        for cell in _combinations(space, model, layers_of(config) if config else assumed_depth):
            everything.append(cell)
            if len(everything) > MOST_CELLS:
                raise BadInput(f"The space has over {MOST_CELLS:,} cells. Split it into several.")
            if _excluded(cell, space, model):
                continue
            if not model.is_baseline and (reason := _meaningless(cell, space, config)):
                reasons[reason][model.name] = None
            else:
                cells.append(cell)
    left_out = [f"{', '.join(models)}: {reason}" for reason, models in reasons.items()]
    if not cells:
        raise BadInput("The space has no cell left: each is excluded or has no meaning.", *left_out)
    return Selection(cells, left_out, list(dict.fromkeys(_unmatched(space, everything))))


def _combinations(space: Space, model: ModelSpec, depth: int) -> Iterator[Coordinates]:
    asked = (_expanded(name, depth) for name in space.representations)
    representations = list(dict.fromkeys(chain.from_iterable(asked)))
    methods = [method.name for method in space.methods]
    axes: list[Sequence[str]] = [
        trainings(model),
        list(space.trained_on),
        methods,
        representations,
        space.perturbations,
    ]
    if model.is_baseline:
        baseline = METHODS[model.name]
        method, representation = baseline.shown_as or (model.name, "none")
        has_control = baseline.reads == "text" and "no-history" in space.perturbations
        axes[2:] = [[method], [representation], ["none", "no-history"] if has_control else ["none"]]
    names = [variant.name for variant in variants(model)]
    for at in map(Coordinates._make, product(names, *axes)):
        if method_named(at.method).reads != "answers":
            yield at
        elif (at.representation, at.perturbation) == (representations[0], space.perturbations[0]):
            yield at._replace(representation=QUESTION, perturbation="none")


def _expanded(name: str, depth: int) -> list[str]:
    """Expand `layers` to `layer-0` up to `layer-{depth}`. Any other name stays as it is."""
    readout = Readout.of(name)
    if readout.vectors != "layers":
        return [name]
    return [readout.with_vectors(f"layer-{n}") for n in range(depth + 1)]


def _excluded(cell: Coordinates, space: Space, model: ModelSpec) -> bool:
    """A model covers its snapshots, and a task its transfers."""
    tasks = {cell.task, space.trained_on[cell.task].name}
    names = product({cell.model, model.name}, tasks, _called(cell))
    cells = [cell._replace(model=m, task=task, representation=read) for m, task, read in names]
    return any(_matches(rule, each) for rule in space.exclude for each in cells)


def _called(cell: Coordinates) -> list[str]:
    """The names that match the cell's representation: its own, and `layers` for any layer."""
    readout = Readout.of(cell.representation)
    return [readout.name, *([] if readout.layer is None else [readout.with_vectors("layers")])]


def _matches(rule: Any, cell: Coordinates) -> bool:
    return all(values is None or getattr(cell, axis) in values for axis, values in rule)


def _unmatched(space: Space, cells: list[Coordinates]) -> Iterator[str]:
    """A note for each name in `exclude` that matches no cell.

    Such a name is not an error, since a space may inherit exclusions for models that it has
    replaced.
    """
    known = {axis: dict.fromkeys(getattr(c, axis) for c in cells) for axis in Coordinates._fields}
    known["representation"] = dict.fromkeys(name for cell in cells for name in _called(cell))
    for rule in space.exclude:
        for axis, values in rule:
            for value in values or ():
                if value not in known[axis]:
                    yield f"`exclude` names no {axis} `{value}`; {suggestion(value, known[axis])}"


def _meaningless(cell: Coordinates, space: Space, config: Config | None) -> str | None:
    method, readout = method_named(cell.method), Readout.of(cell.representation)
    reader = "decoder probe" if method.needs_decoder else f"`{cell.method}`"
    if method.reads == "tokens" and readout.vectors == "combined":
        return f"no {reader} of `combined`, which exists only as a pooled vector"
    if method.reads == "tokens" and readout.pooling:
        return f"no {reader} of a pooling such as `:last`, since it reads every token"
    if method.reads == "answers" and space.trained_on[cell.task].target == "number":
        return f"no {reader} for a number, which has no words to choose among"
    if config is None:
        return None
    family = family_of(config)
    if method.reads == "answers":
        return None if family.generates else f"no {reader}, which needs a model that generates"
    if method.needs_decoder and family.kind in ("lstm", "vectors"):
        return (
            "no decoder probe and no `mlp-deep`, which need a Transformer; "
            "`linear` and `mlp` are available"
        )
    if method.reads == "tokens" and family.kind == "lstm" and readout.vectors == "states":
        return f"no {reader} of `states`, which an LSTM pools itself"
    if family.kind == "vectors" and readout.vectors != "embeddings":
        return "only `embeddings`, since word vectors have no states"
    if family.kind == "vectors" and cell.perturbation == "random-weights":
        return "no `random-weights`, which for word vectors is `random-embeddings`"
    if readout.layer is not None:
        if family.kind == "lstm":
            return "no `layer-N`, which is defined for Transformers"
        if readout.layer > (layers := layers_of(config)):
            return f"no layer above `layer-{layers}`, the encoder's last"
    is_plain_lstm = family.kind == "lstm" and not config.get("attention")
    if is_plain_lstm and readout.pooling in ("whole", "cumulative") and readout.vectors == "states":
        return "no pooling of `states`, which without attention are the LSTM's last ones"
    by_word = readout.pooling in ("words", "last")
    if family.kind == "lstm" and by_word and readout.vectors != "embeddings":
        return "`:words` and `:last` only of `embeddings`, since an LSTM pools its own states"
    return None
