"""From a checkpoint's configuration to its network: first without weights, and then filled."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
)
from transformers.models.auto import modeling_auto as auto

from trainables.models import lstm  # noqa: F401 (registers the LSTM with transformers)
from trainables.models.families import (
    CAUSAL,
    FAMILIES,
    family_of,
    names_a_causal_model,
    reads_both_ways,
    t5_encoder,
)
from trainables.models.stacks import blocks_of, stack_of

LOADERS = {
    "encoder-decoder": AutoModelForSeq2SeqLM,
    "lstm": AutoModelForSeq2SeqLM,
    "decoder": AutoModelForCausalLM,
    "encoder": AutoModel,
}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def implied(config: Any) -> dict[str, Any]:
    """What transformers knows of a model that the top level of its config.json does not say.

    A model that also reads images keeps its text model's sizes in `text_config`. And only the type
    tells that such a model, a reward model or a bare one is causal.
    """
    if config.is_encoder_decoder or config.model_type in FAMILIES:
        return {}
    found: dict[str, Any] = {}
    if text := getattr(config, "text_config", None):
        found = {k: v for k, v in text.to_dict().items() if isinstance(v, int | float)}
        if reads_both_ways(text.to_dict()):
            found["is_causal"] = False
        if for_images := getattr(text, "cross_attention_layers", None):  # they need an image
            found["num_hidden_layers"] -= len(for_images)
    if not names_a_causal_model(config.to_dict()) and _is_causal(config, text or config):
        names = config.architectures or ()
        has_head = not names or any(name.endswith("Generation") for name in names)
        found[CAUSAL] = "with head" if has_head else "without head"
    return found


def _is_causal(config: Any, text: Any) -> bool:
    """Encoders such as RoBERTa and XLNet have a class for causal use too."""
    can_be = (
        text.model_type in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        or config.model_type in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    )
    encoders = (*auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "xlnet", "bert-generation")
    return can_be and text.model_type not in encoders and not reads_both_ways(text.to_dict())


def settings_of(config: Any) -> dict[str, Any]:
    """The configuration as `family_of` and `position_limit` need it."""
    return config.to_dict() | implied(config)


def empty(folder: Path, trust_remote_code: bool, dropout: float | None = None) -> Any:
    """The checkpoint's network on the meta device, where its weights take no memory."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    family, text = family_of(settings_of(config)), getattr(config, "text_config", None)
    if dropout is not None:  # before the layers are built, which is when they read it
        for holder in filter(None, (config, text)):
            holder.update({name: dropout for name in family.dropouts if hasattr(holder, name)})
    loader = LOADERS[family.kind] if family.has_head else AutoModel
    if text and family.generates and type(config) in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        loader = AutoModelForImageTextToText
    with torch.device("meta"):
        if encoder := t5_encoder(config.to_dict()):
            config.is_encoder_decoder = False
            return getattr(transformers, encoder)(config)
        return loader.from_config(config, trust_remote_code=trust_remote_code)


def filled(
    network: Any,
    tensors: Mapping[str, Any],
    dtype: str = "fp32",
    layers: int | None = None,
    **placement: Any,
) -> tuple[Any, dict[str, Any]]:
    """A network like the empty one with these weights, and transformers' report of the loading.

    Of the stack that a decoder probe copies, only the first `layers` blocks are built and read.
    """
    kind = type(network)
    loaded, report = (_cut(kind, layers) if layers else kind).from_pretrained(
        None,
        config=network.config,
        state_dict=tensors,
        dtype=DTYPES[dtype],
        **placement,
        use_kernels=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # they go into the report, so all faults are named together
    )
    if layers:
        loaded.__class__ = kind
        report["unexpected_keys"] = ()
    return loaded, report


def _cut(kind: Any, layers: int) -> Any:
    """A subclass that builds only `layers` blocks.

    It keeps the class's name and module, since transformers looks a class up by them.
    """

    def build(self: Any, config: Any, **options: Any) -> None:
        kind.__init__(self, config, **options)
        del blocks_of(stack_of(self))[layers:]

    return type(kind.__name__, (kind,), {"__init__": build, "__module__": kind.__module__})
