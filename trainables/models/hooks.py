"""Reading and editing what passes through a network's modules, for as long as a context is open."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

Hook = Callable[[Any], Tensor | None]  # it returns a replacement, or None if it only reads


class Input(NamedTuple):
    """A module's first argument, or the argument that is passed under `keyword`."""

    module: nn.Module
    keyword: str = ""


class Output(NamedTuple):
    """What a module returns, or the first of several values."""

    module: nn.Module


class Call(NamedTuple):
    """A call of a module. Its hook gets a function that repeats it on another first argument."""

    module: nn.Module


@contextmanager
def hooked(*hooks: tuple[Input | Output | Call, Hook]) -> Iterator[None]:
    """Call each function with the tensor at its place, whenever that module runs."""
    with ExitStack() as handles:
        for place, hook in hooks:
            if isinstance(place, Input):
                before = partial(_on_input, hook, place.keyword)
                handle = place.module.register_forward_pre_hook(before, with_kwargs=True)
            elif isinstance(place, Call):
                before = partial(_on_call, hook)
                handle = place.module.register_forward_pre_hook(before, with_kwargs=True)
            else:
                handle = place.module.register_forward_hook(partial(_on_output, hook))
            handles.enter_context(handle)
        yield


def _on_input(hook: Hook, keyword: str, _: nn.Module, arguments: Any, named: Any) -> Any:
    if arguments and not keyword:
        edited = hook(arguments[0])
        return None if edited is None else ((edited, *arguments[1:]), named)
    keyword = keyword or "hidden_states"  # transformers' name for a block's first argument
    edited = hook(named.get(keyword))
    return None if edited is None else (arguments, named | {keyword: edited})


def _on_call(hook: Hook, module: nn.Module, arguments: Any, named: Any) -> None:
    """The function does not keep the first argument, which may be large."""
    has_first, rest = bool(arguments), arguments[1:]
    others = {name: value for name, value in named.items() if name != "hidden_states"}

    def again(states: Tensor) -> Tensor:
        first, given = ([states], others) if has_first else ([], others | {"hidden_states": states})
        output = module(*first, *rest, **given)
        return output if isinstance(output, Tensor) else output[0]

    hook(again)


def _on_output(hook: Hook, _: nn.Module, arguments: Any, output: Any) -> Any:
    if isinstance(output, Tensor):
        return hook(output)
    if (edited := hook(output[0])) is None:
        return None
    if isinstance(output, Mapping):  # a `ModelOutput` of transformers
        return type(output)(**{**output, next(iter(output)): edited})
    return type(output)([edited, *output[1:]])
