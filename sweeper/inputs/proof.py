"""The proof that a checkpoint can be used: it is loaded as a job would load it, but without data.

transformers does the loading, on the meta device, so that its own renaming, tying and merging of
weights apply.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoTokenizer
from transformers.pytorch_utils import Conv1D

from sweeper.inputs import tokenizer_faults
from sweeper.inputs.parts import Counts, Folders
from sweeper.space.schema import ModelSpec
from trainables.data.records import dialog_of
from trainables.models.checkpoint import adapters, networks, weights
from trainables.models.checkpoint.checkpoint_files import CheckpointError, first_line
from trainables.models.dialog_model import DialogModel
from trainables.models.stacks import NoDecoder, blocks_of, refusing, stack_of, weights_in
from trainables.models.text.tokens import (
    DATE_STRING,
    TURN,
    Ids,
    Layout,
    rendered,
    tokenize,
    words_with_a_role,
)
from trainables.probes.msp.isolation import fault_of_shape

CHAT = ("Hi", "<think>Who?</think> Hello", "Me", "OK", "Bye")
QUANTIZED = "has quantized weights ({}), which cannot be loaded exactly\nUse the unquantized model."


@dataclass
class Findings:
    """What `prove` found. Each text continues a sentence that begins with the model's name."""

    faults: list[str] = field(default_factory=list)
    cannot_write: str = ""  # why it can have no perplexity and no fine-tuning
    corrections: tuple[str, ...] = ()
    implied: dict[str, Any] = field(default_factory=dict)  # overrides of its config.json
    counts: Counts | None = None


def prove(model: ModelSpec, folders: Folders, at_hand: Collection[str]) -> Findings:
    """Load the model without its data, and report what is wrong.

    This changes global state of torch and transformers, so only one thread may run it at a time.
    """
    try:
        network = _empty_network(model, folders["model"])
    except CheckpointError as error:
        return Findings([str(error)])
    found = Findings(implied=networks.implied(network.config), counts=_counts(network))
    if found.implied:  # it used to be read as an encoder, or with default sizes
        found.corrections += ("implied-configuration",)
    if "weights" in at_hand:
        _prove_weights(network, folders, found)
    if "tokenizer" in at_hand:
        _prove_tokenizer(model, network, folders.get("tokenizer", folders["model"]), found)
    return found


def decoder_fault(model: ModelSpec, folder: Path, layers: int | None) -> str:
    """Why a model that has passed `prove` can have no decoder probe, as far as its shape tells."""
    return fault_of_shape(_empty_network(model, folder), layers)


def _empty_network(model: ModelSpec, folder: Path) -> Any:
    try:
        network = networks.empty(folder, model.trust_remote_code)
        is_text = network.get_input_embeddings().weight.dim() == 2
    except Exception as error:  # a configuration can make a model's own code raise anything
        raise CheckpointError(
            f"cannot be built as a text model from its config.json: {first_line(error)}"
        ) from error
    if not is_text:
        raise CheckpointError("has no table of word embeddings, so it is not a text model")
    if getattr(network.config, "quantization_config", None):
        raise CheckpointError(QUANTIZED.format("config.json has a `quantization_config`"))
    return network


def _counts(network: Any) -> Counts:
    blocks: tuple[int, ...] = ()
    with suppress(NoDecoder), refusing("it has no stack"):
        blocks = tuple(map(weights_in, blocks_of(stack_of(network))))
    head = network.get_output_embeddings()
    linear = [m for m in network.modules() if isinstance(m, nn.Linear | Conv1D) and m is not head]
    words, width = network.get_input_embeddings().weight.shape
    return Counts(
        weights=weights_in(network),
        blocks=blocks,
        width=width,
        widest=max((max(layer.weight.shape) for layer in linear), default=width),
        words=words,
        linear_sides=sum(sum(layer.weight.shape) for layer in linear),
    )


def _prove_weights(empty: Any, folders: Folders, found: Findings) -> None:
    folder = folders["model"]
    try:
        tensors = weights.headers(folder)
    except CheckpointError as error:
        found.faults.append(str(error))
        return
    # transformers would cast them to floats, without their scales.
    if coarse := [name for name, tensor in tensors.items() if _is_quantized(name, tensor)]:
        found.faults.append(QUANTIZED.format(weights.listed(coarse)))
        return
    try:
        network, report = networks.filled(empty, tensors, device="meta")
    except Exception as error:  # as when experts of different shapes cannot be stacked
        found.faults.append(
            f"has weights that transformers cannot convert to its layout: {first_line(error)}\n"
            "Download or save the model again."
        )
        return
    faults, missing_head = weights.judge(network, report, folder)
    found.faults += faults
    if "adapter" in folders and not faults:
        try:
            adapters.apply(network, folders["adapter"], merge=False)
        except CheckpointError as error:
            found.faults.append(str(error))
    if missing_head:
        found.cannot_write = f"lacks its output layer ({weights.listed(missing_head)})"


def _is_quantized(name: str, tensor: torch.Tensor) -> bool:
    is_coarse = tensor.element_size() == 1 or not tensor.is_floating_point()
    return is_coarse and name.endswith("weight")


def _prove_tokenizer(model: ModelSpec, network: Any, folder: Path, found: Findings) -> None:
    rows = len(network.get_input_embeddings().weight)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=model.trust_remote_code)
        faults = list(tokenizer_faults.faults_of(tokenizer, network.config, rows, folder))
    except Exception as error:  # the tokenizers library raises plain exceptions
        found.faults.append(
            f"has a tokenizer that does not work: {first_line(error)}\n"
            + tokenizer_faults.OWN_TOKENIZER
        )
        return
    whole = DialogModel(network, tokenizer, model.separator, plain=model.format == "plain")
    found.faults += faults or _layout_faults(model, whole, rows)
    if not found.faults and _reads_otherwise(whole):
        found.corrections += ("own-template",)
    if whole.family.kind in ("encoder-decoder", "lstm") and not found.cannot_write:
        ends = getattr(network.config, "decoder_start_token_id", None), tokenizer.eos_token_id
        if not all(id is not None and id < rows for id in ends):
            found.cannot_write = "lacks an end token or the `decoder_start_token_id` of config.json"
    # Such a word used to be read as the unknown token.
    words = {id for id in words_with_a_role(tokenizer) if id < tokenizer.vocab_size}
    if tokenizer.unk_token_id is not None and words - {tokenizer.unk_token_id}:
        found.corrections += ("word-with-a-role",)


def _reads_otherwise(whole: DialogModel) -> bool:
    """Whether its template does more than put the same tokens after each speaker's turns."""
    if not whole.reader.uses_template:
        return False
    first = [{"role": "user", "content": TURN}]
    dated = whole.tokenizer.apply_chat_template(first, tokenize=False, date_string=DATE_STRING)
    if dated != rendered(whole.tokenizer, [("user", TURN)]):
        return True
    dialogs = [CHAT[:count] for count in range(1, len(CHAT) + 1)]
    usual, plain = whole.layout, tokenize(whole.tokenizer, dialogs)

    def tokens(layout: Layout, turns: Sequence[Ids]) -> list[Ids]:
        ending = layout.separator(len(turns) - 1)[:1]
        return [layout.opening, layout.source(turns).ids, ending]

    pairs = zip(whole.read(map(dialog_of, dialogs)), plain, strict=True)
    return any(tokens(*reading) != tokens(usual, turns) for reading, turns in pairs)


def _layout_faults(model: ModelSpec, whole: DialogModel, rows: int) -> Iterator[str]:
    remedy = f"Name the text between turns with --set models.{model.name}.separator=TEXT"
    try:
        layout = whole.layout
        list(whole.read(map(dialog_of, [CHAT[:1], CHAT])))
    except Exception as error:  # a template may raise anything
        yield f"has a tokenizer that cannot mark where turns end: {first_line(error)}\n{remedy}"
        return
    if model.format == "chat" and not whole.reader.uses_template:
        yield (
            "has `format: chat`, but is not a causal model with a chat template\n"
            "Use `format: plain`, or lend it a template with "
            f"--set models.{model.name}.tokenizer=ID_OR_FOLDER"
        )
    if layout.room <= len(layout.closing):
        yield (
            f"has {layout.positions} positions, which leave no room for a word between the "
            f"tokens that open and close a dialog\n{remedy}"
        )
    yield from tokenizer_faults.layout_faults(layout, whole.tokenizer, rows)
