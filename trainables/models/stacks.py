"""Finding the stack of blocks in a network of any architecture, and copying its first blocks."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from trainables.models.checkpoint.files import first_line


class NoDecoder(Exception):
    """A model cannot serve as a probe's decoder. `reason` says why."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"this model can have no decoder probe, since {self.reason}"


@contextmanager
def refusing(reason: str) -> Iterator[None]:
    """Turn an error into `NoDecoder`.

    A model's own code can raise anything when it is used in a way that it did not expect.
    """
    try:
        yield
    except (NoDecoder, MemoryError):
        raise
    except Exception as error:
        if re.search("out of memory|allocate memory", str(error)):  # no fault of the architecture
            raise
        raise NoDecoder(f"{reason} ({type(error).__name__}: {first_line(error)})") from error


def stack_of(network: Any) -> Any:
    """The decoder of an encoder-decoder; otherwise the innermost model that reads the words."""
    if network.config.is_encoder_decoder:
        holder = network.get_decoder()
        table = holder.get_input_embeddings()
    else:
        holder, table = network.base_model, network.get_input_embeddings()
    models = [part for part in holder.modules() if isinstance(part, PreTrainedModel)]
    readers = [model for model in models if table.weight in set(model.parameters())]
    readers = [model for model in readers if _lists_in(model)]
    return readers[-1] if readers else holder


def blocks_of(stack: nn.Module) -> nn.ModuleList:
    """The list of modules that holds the most weights."""
    if not (lists := _lists_in(stack)):
        raise NoDecoder("it has no list of blocks")
    blocks = max(lists, key=weights_in)
    beside = (
        other for other in lists if len(other) == len(blocks) and other not in blocks.modules()
    )
    if any(4 * weights_in(other) > weights_in(blocks) for other in beside):  # as in XLM
        raise NoDecoder("the parts of its blocks lie in separate lists")
    return blocks


def weights_in(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def copied(stack: Any, layers: int | None, tables: Mapping[nn.Module, nn.Module | None]) -> Any:
    """A copy with only the first `layers` blocks, no pooler, and stand-ins for these `tables`.

    What is left out is never copied, so the copy of a large model needs little memory.
    """
    stand_ins: dict[int, Any] = {id(table): other for table, other in tables.items()}
    if pooler := getattr(stack, "pooler", None):
        stand_ins[id(pooler)] = nn.Identity()
    if layers:
        blocks = blocks_of(stack)
        stand_ins[id(blocks)] = copy.deepcopy(blocks[:layers], stand_ins)
    return copy.deepcopy(stack, stand_ins)


def _lists_in(module: nn.Module) -> list[nn.ModuleList]:
    return [part for part in module.modules() if isinstance(part, nn.ModuleList) and len(part)]
