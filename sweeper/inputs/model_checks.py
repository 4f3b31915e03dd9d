"""Whether a checkpoint can be used: it is loaded as a job would load it, but without its data.

transformers does the loading, on the meta device, so that its own renaming, tying and merging of
weights apply. Each check raises a `CheckpointError`.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from torch import nn
from transformers import CONFIG_MAPPING, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from sweeper.inputs.model_files import Checkpoint, Counts, Findings
from sweeper.space import catalogue, settings
from sweeper.space.schema import ModelSpec
from trainables.data.records import dialog_of
from trainables.models.checkpoint import adapters, files, networks, weights
from trainables.models.checkpoint.files import CheckpointError, failing
from trainables.models.checkpoint.weights import listed
from trainables.models.dialog_model import DialogModel
from trainables.models.families import (
    NO_LIMIT,
    family_of,
    has_unusual_limit,
    named_limit,
    position_limit,
)
from trainables.models.stacks import weights_in
from trainables.models.text.template import Template
from trainables.models.text.tokens import tokenize
from trainables.probes.msp.isolation import fault_of_shape

CHAT = ("Hi", "<think>Who?</think> Hello", "Me", "OK", "Bye")
QUANTIZED = "has quantized weights ({}), which cannot be loaded exactly\nUse the unquantized model."
OWN_TOKENIZER = "Save the model's own tokenizer there with `save_pretrained`."
RESIZE = "call `model.resize_token_embeddings(len(tokenizer))` and save the model again."


def check(model: ModelSpec, checkpoint: Checkpoint, absent: Collection[str]) -> Findings:
    """Check the network, the weights and the tokenizer, and raise the faults of all together."""
    network, faults = _empty_network(model, checkpoint), list[str]()
    config = checkpoint.config | networks.implied(network.config)
    found, limit = Findings(config=config, counts=_counts(network)), position_limit(config)
    found.positions = model.positions or (limit if has_unusual_limit(config) else None)
    if model.positions and model.positions > limit and named_limit(config):
        faults.append(f"has {limit:,} positions, not {model.positions:,}\nLower its `positions`.")

    @contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except CheckpointError as error:
            faults.extend(error.args)

    if model.finetune and not (family := family_of(config)).generates:
        faults.append(
            f"has no {'decoder' if family.has_head else 'output layer'}, so it cannot learn to "
            f"write responses\nProbe it as it is with --set models.{model.name}.finetune=null"
        )
    if "weights" not in absent:
        with noted():
            _check_weights(model, checkpoint, network)
    if "tokenizer" not in absent:
        with noted():
            tokenizer = _fitting_tokenizer(model, checkpoint.tokenizer_folder, network)
            if family_of(config).kind == "decoder":
                found.has_template = bool(tokenizer.chat_template)
                found.is_base = not _knows_dialogs(model, checkpoint, tokenizer)
            form: dict[str, Any] = {"plain": found.reads_plain(model), "positions": model.positions}
            whole = DialogModel(network, tokenizer, model.separator, **form)
            _check_layout(model, whole)
            if checkpoint.writes:
                _check_ends(model, whole)
    if faults:
        raise CheckpointError(*faults)
    return found


def check_decoder(model: ModelSpec, checkpoint: Checkpoint, layers: int | None) -> None:
    """Check that in a decoder probe each soft token would attend only to its own source."""
    if fault := fault_of_shape(_empty_network(model, checkpoint), layers):
        cut = f" with `decoder_layers: {layers}`" if layers else ""
        raise CheckpointError(
            f"can have no decoder probe and no `mlp-deep`{cut}, since {fault}\n"
            "Leave those methods out for it with `exclude`, or use --set 'methods=[mlp]'"
        )


def _empty_network(model: ModelSpec, checkpoint: Checkpoint) -> Any:
    kind = checkpoint.config.get("model_type")
    if kind not in CONFIG_MAPPING and not model.trust_remote_code:
        raise CheckpointError(
            f"has a type that transformers does not know, `{kind}`. To run the repository's "
            f"own code, --set models.{model.name}.trust_remote_code=true"
        )
    with failing("cannot be built as a text model from its config.json"):
        network = networks.empty(checkpoint.folder, model.trust_remote_code)
        if network.get_input_embeddings().weight.dim() != 2:
            raise ValueError("it has no table of word embeddings")
    if getattr(network.config, "quantization_config", None):
        raise CheckpointError(QUANTIZED.format("config.json has a `quantization_config`"))
    return network


def _counts(network: Any) -> Counts:
    head = network.get_output_embeddings()
    linear = [m for m in network.modules() if isinstance(m, nn.Linear | Conv1D) and m is not head]
    sides = sum(sum(layer.weight.shape) for layer in linear)
    return Counts(weights=weights_in(network), linear_sides=sides)


def _check_weights(model: ModelSpec, checkpoint: Checkpoint, empty: Any) -> None:
    for part, source in checkpoint.parts.items():
        files.check_weight_files(source.folder, part)
    tensors = weights.headers(checkpoint.folder)
    # transformers would cast them to floats, without their scales.
    coarse = [n for n, t in tensors.items() if t.element_size() == 1 or not t.is_floating_point()]
    if quantized := [name for name in coarse if name.endswith("weight")]:
        raise CheckpointError(QUANTIZED.format(listed(quantized)))
    # That fails when experts of different shapes cannot be stacked.
    with failing("has weights that transformers cannot convert", "Download or save it again."):
        network, report = networks.filled(empty, tensors, device_map="meta")
    missing_head = weights.judge(network, report, checkpoint.folder)
    if checkpoint.adapter:
        adapters.apply(network, checkpoint.adapter.folder, merge=False)
    if missing_head and checkpoint.writes:
        raise _cannot_write(model, f"its output layer ({listed(missing_head)})")


def _check_ends(model: ModelSpec, whole: DialogModel) -> None:
    """An encoder-decoder needs a token to start a response with, and one to end it."""
    start = getattr(whole.network.config, "decoder_start_token_id", None)
    rows = range(len(whole.word_table.weight))
    has_both = start in rows and whole.tokenizer.eos_token_id in rows
    if whole.family.kind in ("encoder-decoder", "lstm") and not has_both:
        raise _cannot_write(model, "an end token or the `decoder_start_token_id` of config.json")


def _cannot_write(model: ModelSpec, missing: str) -> CheckpointError:
    untrained = f"--set models.{model.name}.finetune=null " if model.finetune else ""
    return CheckpointError(
        f"lacks {missing}, so it cannot predict words\nTo probe it with no perplexity, fine-tuning "
        f"or decoder probe, use {untrained}--set corpus=null --set 'methods=[mlp]'"
    )


def _fitting_tokenizer(model: ModelSpec, folder: Path, network: Any) -> Any:
    if not files.has_tokenizer(folder):
        # A trainer saves its checkpoints in subfolders, and often the tokenizer only above them.
        is_above = any(any(folder.parent.glob(pattern)) for pattern in files.TOKENIZERS)
        raise CheckpointError(
            f"has no tokenizer: no file in {folder} is named {' or '.join(files.TOKENIZERS)}\n"
            f"{OWN_TOKENIZER} Or name it with "
            f"--set models.{model.name}.tokenizer={folder.parent if is_above else 'ID_OR_FOLDER'}"
        )
    files.check_tokenizer_files(folder)
    with failing("has a tokenizer that does not work", OWN_TOKENIZER):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=model.trust_remote_code)
        _check_vocabulary(tokenizer, network)
        if (folder / "merges.txt").exists() and not (folder / "tokenizer.json").exists():
            _check_merges(tokenizer)
    return tokenizer


def _check_vocabulary(tokenizer: Any, network: Any) -> None:
    """Look for the signs that a tokenizer does not belong to a network."""
    vocabulary, added = tokenizer.get_vocab(), tokenizer.added_tokens_decoder
    size = max(vocabulary.values(), default=-1) + 1
    rows = len(network.get_input_embeddings().weight)
    sizes = _sizes(size, rows)
    # transformers builds a tokenizer from nothing, without an error.
    if len(vocabulary.keys() - set(tokenizer.all_special_tokens)) <= 2 and size < rows:
        raise CheckpointError(
            f"has a tokenizer that loads without its vocabulary: {sizes}\n{OWN_TOKENIZER}"
        )

    # An added special token, such as a new pad token, needs no embedding if no text produces it.
    special = {id for id, token in added.items() if token.special and id >= tokenizer.vocab_size}
    [turns] = tokenize(tokenizer, [["Hello, world 42!", *map(str, added.values())]])
    _check_embedded(set(vocabulary.values()) - (special - set(chain(*turns))), tokenizer, rows)

    # A table is often padded to a round size. Any other size was counted from a vocabulary.
    is_round = rows % 8 == 0 or rows % 100 == 0
    foreign = f"seems to have the tokenizer of another model: {sizes}"
    if rows - size > (max(1024, rows // 10) if is_round else min(256, rows // 4)):
        raise CheckpointError(f"{foreign}\n{OWN_TOKENIZER} If this is its own, {RESIZE}")
    ends = settings.listed(getattr(network.config, "eos_token_id", None))
    ends = [id for id in ends if id in range(rows)]
    if size < rows and ends and set(ends).isdisjoint([*tokenizer.all_special_ids, *added]):
        raise CheckpointError(
            f"{foreign}; config.json ends a text with the id {ends[0]}, which is not a special "
            f"token of the tokenizer\n{OWN_TOKENIZER} If this is its own, correct `eos_token_id` "
            "in config.json."
        )


def _check_embedded(ids: set[int], tokenizer: Any, rows: int, use: str = "") -> None:
    if beyond := tokenizer.convert_ids_to_tokens([id for id in ids if id >= rows]):
        raise CheckpointError(
            f"has no embedding for {listed([*map(repr, beyond)])}{use}: "
            f"{_sizes(len(tokenizer), rows)}\n{OWN_TOKENIZER} If tokens were added on purpose, "
            + RESIZE
        )


def _sizes(tokens: int, rows: int) -> str:
    return f"the tokenizer has {tokens:,} tokens, and the embedding table has {rows:,} rows"


def _check_merges(tokenizer: Any) -> None:
    """A truncated merges.txt still loads. Nearly every token of several letters needs a merge."""
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"] if tokenizer.is_fast else {}
    suffix = model.get("end_of_word_suffix") or ""
    pieces = model["vocab"].keys() - tokenizer.get_added_vocab().keys() if "merges" in model else ()
    needed = sum(len(piece.removesuffix(suffix)) > 1 for piece in pieces)
    with files.reading("merges.txt"):
        if len(model.get("merges", ())) < 0.9 * needed:
            raise ValueError("it has too few lines for the vocabulary")


def _knows_dialogs(model: ModelSpec, checkpoint: Checkpoint, tokenizer: Any) -> bool:
    """Whether a decoder was trained on dialogs, as far as we can tell.

    A base model may have a template too, or borrow one, but it does not stop where an answer ends.
    """
    if not tokenizer.chat_template or checkpoint.adapter:
        return bool(tokenizer.chat_template) or catalogue.is_dialog_model(model.path, model.name)
    configs = [checkpoint.config, checkpoint.config.get("text_config") or {}]
    with suppress(OSError, ValueError):
        configs.append(json.loads((checkpoint.folder / "generation_config.json").read_bytes()))
    stops = {id for config in configs for id in settings.listed(config.get("eos_token_id"))}
    if not model.tokenizer:
        stops.add(tokenizer.eos_token_id)
    with suppress(Exception):  # the template's fault is reported if the model is to read it
        closing = Template(tokenizer, NO_LIMIT).usual_layout().closing
        marks = tokenizer.added_tokens_decoder.keys() & closing
        return not marks or bool(marks & stops)
    return True


def _check_layout(model: ModelSpec, whole: DialogModel) -> None:
    remedy = (
        f"Use `format: plain`, or name the text between turns with "
        f"--set models.{model.name}.separator=TEXT"
    )
    with failing("has a tokenizer that cannot mark where turns end", remedy):
        layout = whole.layout
        list(whole.read(map(dialog_of, [CHAT[:1], CHAT])))
    if model.format == "chat" and not whole.reader.template:
        raise CheckpointError(
            "has `format: chat`, but is not a causal model with a chat template\n"
            "Use `format: plain`, or lend it a template with "
            f"--set models.{model.name}.tokenizer=ID_OR_FOLDER"
        )
    if layout.room <= len(layout.closing):
        raise CheckpointError(
            f"has {layout.positions} positions, which leave no room for a word between the "
            f"tokens that open and close a dialog\n{remedy}"
        )
    marks = set(chain(layout.opening, *layout.separators, layout.closing))
    _check_embedded(marks, whole.tokenizer, len(whole.word_table.weight), ", which marks its turns")
