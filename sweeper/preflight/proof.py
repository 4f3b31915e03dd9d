"""The proof that a checkpoint can be used: it is loaded as a job would load it, but without data.

transformers does the loading, on the meta device, so that its own renaming, tying and merging of
weights apply.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from sweeper.config.space import ModelSpec
from sweeper.preflight import tokenizer_faults
from trainables.models import weights
from trainables.models.checkpoint_files import CheckpointError, first_line
from trainables.models.dialog_model import REPORTING, DialogModel, configuration
from trainables.models.tokens import words_with_a_role
from trainables.probes import rehearsal

QUANTIZED = "has quantized weights ({}), which cannot be loaded exactly\nUse the unquantized model."


@dataclass
class Findings:
    """Each text continues a sentence that begins with the model's name."""

    faults: list[str] = field(default_factory=list)
    cannot_write: str = ""  # why it can have no perplexity and no fine-tuning
    corrections: tuple[str, ...] = ()


def prove(model: ModelSpec, folder: Path, *, with_weights: bool) -> Findings:
    """It changes global state of torch and transformers, so only one thread may be in it."""
    found = Findings()
    try:
        network = _empty_network(model, folder)
    except CheckpointError as error:
        return Findings([str(error)])
    if with_weights:
        _prove_weights(network, folder, found)
    _prove_tokenizer(model, network, folder, found)
    return found


def decoder_fault(model: ModelSpec, folder: Path, layers: int | None) -> str:
    """Why a model that has passed `prove` can have no decoder probe, as far as its shape tells."""
    return rehearsal.fault_of(_empty_network(model, folder), layers)


def _empty_network(model: ModelSpec, folder: Path) -> Any:
    try:
        config, loader = configuration(folder, model.trust_remote_code)
        with torch.device("meta"):
            if hasattr(loader, "from_config"):
                network = loader.from_config(config, trust_remote_code=model.trust_remote_code)
            else:
                network = loader(config)
        is_text = network.get_input_embeddings().weight.dim() == 2
    except Exception as error:  # a configuration can make a model's own code raise anything
        raise CheckpointError(
            f"cannot be built as a text model from its config.json: {first_line(error)}"
        ) from error
    if not is_text:
        raise CheckpointError("has no table of word embeddings, so it is not a text model")
    if getattr(config, "quantization_config", None):
        raise CheckpointError(QUANTIZED.format("config.json has a `quantization_config`"))
    return network


def _prove_weights(empty: Any, folder: Path, found: Findings) -> None:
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
        network, report = type(empty).from_pretrained(
            None,
            config=empty.config,
            state_dict=tensors,
            device_map="meta",
            use_kernels=False,
            **REPORTING,
        )
    except Exception as error:  # as when experts of different shapes cannot be stacked
        found.faults.append(
            f"has weights that transformers cannot convert to its layout: {first_line(error)}\n"
            "Download or save the model again."
        )
        return
    faults, missing_head = weights.judge(network, report, folder)
    found.faults += faults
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
    whole = DialogModel(network, tokenizer, model.separator)
    found.faults += faults or _layout_faults(model, whole, rows)
    if whole.family.kind in ("encoder-decoder", "lstm") and not found.cannot_write:
        ends = getattr(network.config, "decoder_start_token_id", None), tokenizer.eos_token_id
        if not all(id is not None and id < rows for id in ends):
            found.cannot_write = "lacks an end token or the `decoder_start_token_id` of config.json"
    # Such a word used to be read as the unknown token.
    words = {id for id in words_with_a_role(tokenizer) if id < tokenizer.vocab_size}
    if tokenizer.unk_token_id is not None and words - {tokenizer.unk_token_id}:
        found.corrections += ("word-with-a-role",)


def _layout_faults(model: ModelSpec, whole: DialogModel, rows: int) -> Iterator[str]:
    remedy = f"Name the text between turns with --set models.{model.name}.separator=TEXT"
    try:
        layout = whole.layout
    except Exception as error:  # a template may raise anything
        yield f"has a tokenizer that cannot mark where turns end: {first_line(error)}\n{remedy}"
        return
    if layout.room <= len(layout.closing):
        yield (
            f"has {layout.positions} positions, which leave no room for a word between the "
            f"tokens that open and close a dialog\n{remedy}"
        )
    yield from tokenizer_faults.layout_faults(layout, whole.tokenizer, rows)
