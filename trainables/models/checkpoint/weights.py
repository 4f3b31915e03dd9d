"""Whether a checkpoint's weights fill its network, judged from transformers' own loading report."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict

from trainables.models.checkpoint.files import CheckpointError, reading, weight_files

NAMES_SHOWN = 3
# No representation reads the pooler, and the others are computed from the configuration.
NOT_NEEDED = re.compile(r"(^|\.)(pooler\.|(position_ids|inv_freq)$)")
WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_(checkpoint|fsdp)_wrapped_module)\.")
OWN_CONFIG = "Give it the config.json that these weights were saved with."


def headers(folder: Path) -> dict[str, Tensor]:
    """Every tensor of a checkpoint on the meta device: its name, shape and type, but no data."""
    tensors: dict[str, Tensor] = {}
    for name in weight_files(folder):
        with reading(name):
            found = load_state_dict(folder / name, map_location="meta")
            if not all(isinstance(value, Tensor) for value in found.values()):
                raise ValueError(f"it holds {listed(found)}, and not weights alone")
        tensors |= found
    return tensors


@contextmanager
def opened(folder: Path) -> Iterator[dict[str, Any]]:
    """Every tensor of a checkpoint, to be read when it is needed, where the format allows that.

    Nothing is memory-mapped: such a weight would change along with its file, and a copy of it
    would take the memory twice.
    """
    tensors: dict[str, Any] = {}
    with ExitStack() as files:
        for name in weight_files(folder):
            if name.endswith(".safetensors"):
                file = files.enter_context(safe_open(folder / name, "pt", backend="pread"))
                tensors |= {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
            else:
                tensors |= torch.load(folder / name, map_location="cpu", weights_only=True)
        yield tensors


def judge(network: Any, report: Mapping[str, Any], folder: Path) -> set[str]:
    """Raise the faults in the report that `from_pretrained` gives with `output_loading_info`.

    It returns the weights that the output layer lacks, which only predicting words needs.
    """
    missing = {name for name in report["missing_keys"] if _is_needed(network, name)}
    head, unused = _missing_head(network, missing, folder), report["unexpected_keys"]
    misshapen = [
        f"{name} is {list(found)} and should be {list(wanted)}"
        for name, found, wanted in report["mismatched_keys"]
        if _is_needed(network, name)
    ]
    unfit = {
        "has weights that do not fit its config.json": misshapen,
        "has weights in its layers that its config.json leaves out": [*_surplus(network, unused)],
    }
    faults = [f"{fault}: {listed(names)}\n{OWN_CONFIG}" for fault, names in unfit.items() if names]
    if missing := missing - head:
        remedy = _remedy_for(network, missing, unused)
        faults.insert(0, f"lacks weights that would be left random: {listed(missing)}\n{remedy}")
    if faults:
        raise CheckpointError(*faults)
    return head


def listed(names: Collection[str]) -> str:
    more = f", and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(sorted(map(str, names))[:NAMES_SHOWN]) + more


class _AbsentHead(nn.Module):
    """Takes the place of an output layer that the checkpoint lacks, and fails on any use."""

    @property
    def weight(self) -> NoReturn:
        raise CheckpointError(
            "The checkpoint has no output layer, which a perplexity, fine-tuning and decoder "
            "probes need. Use one that was saved with its language-model head."
        )

    def forward(self, states: Tensor) -> Tensor:
        return self.weight


def remove_head(network: Any) -> None:
    network.set_submodule(_name_of(network, network.get_output_embeddings()), _AbsentHead())


def _is_needed(network: Any, name: str) -> bool:
    owner = network.get_submodule(name.rpartition(".")[0])
    return not NOT_NEEDED.search(name) and "Sinusoidal" not in type(owner).__name__


def _name_of(network: Any, module: nn.Module) -> str:
    return next(name for name, other in network.named_modules() if other is module)


def _missing_head(network: Any, missing: set[str], folder: Path) -> set[str]:
    output = network.get_output_embeddings()
    if output is None:
        return set()
    head = _name_of(network, output)
    found = {name for name in missing if name.startswith(f"{head}.")}
    # transformers ties T5 and its kin whatever they ask for, and then reports nothing missing.
    is_tied = output.weight is network.get_input_embeddings().weight
    if is_tied and _was_untied(folder) and f"{head}.weight" not in headers(folder):
        found.add(f"{head}.weight")
    return found


def _was_untied(folder: Path) -> bool:
    config = json.loads((folder / "config.json").read_bytes())
    saved_bare = any(name.endswith("Model") for name in config.get("architectures") or ())
    # When transformers saves an untied T5, this field is the only trace of it.
    unscaled = config.get("scale_decoder_outputs") is False
    return config.get("tie_word_embeddings") is False or (unscaled and saved_bare)


def _surplus(network: Any, unexpected: Collection[str]) -> Iterator[str]:
    """Unused weights inside a stack of layers. Those outside one are heads, which do no harm."""
    base = f"{network.base_model_prefix}."
    modules = {name.removeprefix(base): module for name, module in network.named_modules()}
    stacks = {f"{name}.": len(m) for name, m in modules.items() if isinstance(m, nn.ModuleList)}
    # Some models keep layers for predicting further tokens at the end of the stack.
    further = getattr(network.config, "num_nextn_predict_layers", None) or 0
    spare = tuple(f"{stack}{size + n}." for stack, size in stacks.items() for n in range(further))
    for name in unexpected:
        owner, _, kind = name.removeprefix(base).rpartition(".")
        # Old checkpoints hold causal masks under the name `bias`.
        is_weight = kind == "weight" or (kind == "bias" and hasattr(modules.get(owner), "weight"))
        if is_weight and owner.startswith(tuple(stacks)) and not f"{owner}.".startswith(spare):
            yield name


def _remedy_for(network: Any, missing: Collection[str], unexpected: Collection[str]) -> str:
    if extra := _extra_part(network, missing, unexpected):
        return (
            f"The names in its files have `{extra}` in them, as when a wrapped or compiled model "
            "is saved. Remove that from the names, or save the model inside the wrapper."
        )
    decoder = {name for name, _ in network.named_parameters() if name.startswith("decoder.block")}
    if decoder and decoder <= set(missing) and not any("encoder.block" in n for n in missing):
        encoder = type(network).__name__.replace("ForConditionalGeneration", "EncoderModel")
        return f'If it is an encoder alone, set "architectures": ["{encoder}"] in its config.json.'
    return "Save the whole model again, or give it the config.json that it was saved with."


def _extra_part(network: Any, missing: Collection[str], unexpected: Collection[str]) -> str | None:
    """What a wrapper has added to the names of the missing weights."""
    wanted = min(missing).removeprefix(f"{network.base_model_prefix}.")
    for name in sorted(unexpected):
        if wrapper := WRAPPERS.search(name):
            return wrapper[0]
        if name.endswith(f".{wanted}"):
            prefix = name.removesuffix(wanted)
            return prefix.removesuffix(f"{network.base_model_prefix}.") or prefix
    return None
