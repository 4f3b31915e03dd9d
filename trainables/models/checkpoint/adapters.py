"""LoRA through peft: applying a saved adapter, and adding a new one to be trained.

peft is imported only where an adapter is met, since that takes most of a second.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from trainables.models import placing
from trainables.models.checkpoint.files import CheckpointError, first_line, weight_files
from trainables.models.checkpoint.weights import NOT_NEEDED, listed
from trainables.models.shapes import Lora
from trainables.models.stacks import stack_of

WRAPPER = "base_model.model."  # what peft puts before each name
MERGE_IT = "merge it with `merge_and_unload()`, and save the whole model."
OWN_BASE = "Name the model that it was trained on with the key `base`."


def apply(network: Any, folder: Path, *, merge: bool, is_cut: bool = False) -> None:
    """Apply a saved adapter in place. Unless it is merged, it stays beside the weights, in fp32.

    Each of its weights must find its place, except those of heads that the network lacks, and of
    the blocks that it has lost if it `is_cut`.
    """
    import peft

    try:
        config = _lora_config(folder, network)
        [name] = weight_files(folder, "adapter")
        saved = load_state_dict(folder / name, map_location=placing.device_of(network).type)
        tensors, is_offloaded = _renamed(saved, network), placing.is_offloaded(network)
        if is_offloaded and (merge or config.modules_to_save or _reads_weights(config)):
            raise CheckpointError(
                f"is too large for its adapter to be applied here\nElsewhere, {MERGE_IT}"
            )
        wrapped = peft.PeftModel(network, config)
        if is_offloaded:
            _keep_on_the_device(network)
        with warnings.catch_warnings(action="ignore"):
            report: Any = peft.set_peft_model_state_dict(wrapped, tensors)
    except CheckpointError:
        raise
    except Exception as error:  # peft and torch raise errors of many kinds
        if is_cut and isinstance(error, peft.utils.error.NoMatchingPeftModuleError):
            return
        lines = str(error).splitlines()
        reason = next((line for line in lines if "size mismatch" in line), error)
        raise CheckpointError(
            f"has an adapter that does not fit its base model: {first_line(reason):.300}\n"
            f"{OWN_BASE} If tokens were added for it, {MERGE_IT}"
        ) from error
    missing = [n for n in report.missing_keys if ".lora_" in n and not NOT_NEEDED.search(n)]
    if missing:
        raise CheckpointError(
            f"has an adapter that lacks weights: {listed(_plain(missing))}\n"
            f"Save the adapter again. {OWN_BASE}"
        )
    if not is_cut and (surplus := list(_surplus(network, report.unexpected_keys))):
        raise CheckpointError(
            f"has an adapter with weights that its base model has no place for: "
            f"{listed(surplus)}\n{OWN_BASE}"
        )
    if merge:
        _untie(network)
        # peft would say that nothing is tied any longer, though BART's two word tables still are.
        tying = {"tie_word_embeddings": getattr(network.config, "tie_word_embeddings", False)}
        wrapped.merge_and_unload()
        network.config.update(tying)
    network.requires_grad_().eval()


def _reads_weights(config: Any) -> bool:
    """Whether the adapter needs its layers' weights to be set up, as DoRA and PiSSA do."""
    return config.use_dora or config.init_lora_weights not in (True, False, "gaussian")


def _keep_on_the_device(network: Any) -> None:
    """peft puts an adapter beside its layer's weights, which is nowhere if they are offloaded."""
    for layer in (module for module in network.modules() if hasattr(module, "base_layer")):
        for name, part in layer.named_children():
            if name.startswith("lora_"):
                part.to_empty(device=placing.device_of(layer.base_layer))


def add(network: Any, lora: Lora, dropout: float, base: str | None) -> Any:
    """Freeze the network and give the linear layers of its text model an adapter, in place.

    It returns peft's wrapper, which saves the adapter and names `base` in it.
    """
    import peft

    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        lora_dropout=dropout,
        target_modules="|".join(map(re.escape, _linear_layers(network))),
    )
    wrapped = peft.get_peft_model(network, config)
    wrapped.peft_config["default"].base_model_name_or_path = base
    if network.supports_gradient_checkpointing:
        network.activation_checkpointing_enable({"use_reentrant": False})
    return wrapped


def _linear_layers(network: Any) -> list[str]:
    """The names of the linear layers to adapt.

    That excludes the output layer, and what peft cannot wrap: routers, experts and Mamba's output.
    """
    inside = set((network if network.config.is_encoder_decoder else stack_of(network)).modules())
    inside.discard(network.get_output_embeddings())
    unfit = ("router", "gate", *(["out_proj"] if "mamba" in network.config.model_type else []))
    return [
        name
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear | Conv1D)
        and module in inside
        and name.rpartition(".")[2] not in unfit
    ]


def _lora_config(folder: Path, network: Any) -> Any:
    import peft

    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    if not isinstance(config, peft.LoraConfig) or config.peft_type != "LORA":
        raise CheckpointError(
            f"has an adapter of the type {config.peft_type.value}, and only LoRA is read\n"
            f"If it can be merged, {MERGE_IT}"
        )
    if config.alora_invocation_tokens:
        raise CheckpointError(
            "has an activated LoRA, which acts only after certain tokens\nUse another adapter."
        )
    parts = {name.rpartition(".")[2] for name, _ in network.named_modules()}
    heads = [name for name in config.modules_to_save or () if name.rpartition(".")[2] in parts]
    config.modules_to_save, config.task_type, config.inference_mode = heads or None, None, True
    if network.base_model is network:  # and it may have been trained with a head
        prefix = f"{network.base_model_prefix}."
        if not isinstance(config.target_modules, str):
            config.target_modules = [n.removeprefix(prefix) for n in config.target_modules or ()]
        for pattern in filter(None, (config.rank_pattern, config.alpha_pattern)):
            pattern |= {name.removeprefix(prefix): value for name, value in pattern.items()}
    if placing.device_of(network).type == "meta":  # PiSSA and its kin would decompose no data
        config.init_lora_weights = True
    return config


def _renamed(tensors: Mapping[str, Tensor], network: Any) -> dict[str, Tensor]:
    """The adapter's tensors under this network's names.

    The adapter may have been trained with a head where we load none, or the other way round.
    """
    prefix, parts = f"{network.base_model_prefix}.", dict(network.named_children())
    inner = dict(network.base_model.named_children())

    def ours(name: str) -> str:
        first = name.partition(".")[0]
        if first in parts:
            return name
        return prefix + name if first in inner else name.removeprefix(prefix)

    return {WRAPPER + ours(name.removeprefix(WRAPPER)): t for name, t in tensors.items()}


def _plain(names: list[str]) -> list[str]:
    return [name.removeprefix(WRAPPER).replace(".default", "") for name in names]


def _surplus(network: Any, unexpected: list[str]) -> Iterator[str]:
    """Unused weights in a part of the network or in a block. The others are heads."""
    parts = dict(network.named_children())
    for name in _plain(unexpected):
        steps = name.split(".")
        if steps[0] in parts or any(map(str.isdecimal, steps)):
            yield name


def _untie(network: Any) -> None:
    """Untie adapted weights, so that merging into the word table cannot change the output layer."""
    uses = Counter(id(weight) for _, weight in network.named_parameters(remove_duplicate=False))
    for module in network.modules():
        layer = getattr(module, "base_layer", None)
        if layer is not None and uses[id(getattr(layer, "weight", None))] > 1:
            layer.weight = nn.Parameter(layer.weight.detach().clone())
