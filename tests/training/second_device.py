"""A device that is not the CPU as far as our code can tell, with the rules of a GPU.

Its tensors are CPU tensors whose storage carries a mark. They report `cpu:1` as their device, and
an operation that CUDA would refuse raises.
"""

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
INDEXING = {"__getitem__", "__setitem__"}  # a GPU's tensor takes indices from the CPU
# These only look at a tensor's properties, or take the CPU's by design.
MIXING = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type", "__set__", "lstm"}
MIXING |= {"view_as", "expand_as", "_pack_padded_sequence", "_pad_packed_sequence"}


def storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_there(tensor):
    return getattr(storage(tensor), "on_second_device", False)


def tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor) and not leaf.is_meta]


def marked(result):
    for tensor in tensors(result):
        storage(tensor).on_second_device = True
    return result


def target_of(name, args, kwargs):
    """Whether the call asks for the second device, for the CPU, or for neither (None)."""
    if name == "cpu":
        return False
    for each in [kwargs.get("device"), *(args[1:] if name in ("to", "type_as") else ())]:
        if isinstance(each, Tensor):
            return is_there(each)
        if isinstance(each, str | torch.device):
            return torch.device(each) == DEVICE
    return None


class SecondDevice(TorchFunctionMode):
    calls = 0  # that had a tensor of the device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if function == Tensor.device.__get__:
            return DEVICE if not args[0].is_meta and is_there(args[0]) else function(*args)
        given = tensors(args, kwargs)
        there = [tensor for tensor in given if is_there(tensor)]
        self.calls += bool(there)
        if (target := target_of(name, args, kwargs)) is not None:
            if name == "to" and isinstance(args[1:2] and args[1], str | torch.device):
                args = args[0], "cpu", *args[2:]  # torch would copy a tensor that is there already
            result = function(*args, **kwargs)
            if not isinstance(result, Tensor):
                return result
            if any(storage(result) is storage(t) for t in given) and is_there(result) != target:
                result = result.clone()
            return marked(result) if target else result
        if not there:
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor of the second device cannot be converted to NumPy")
        left_behind = [tensor for tensor in given if tensor.ndim and not is_there(tensor)]
        is_allowed = name in MIXING or (name in INDEXING and is_there(args[0]))
        if left_behind and not is_allowed:
            raise RuntimeError(f"{name} got tensors of two devices")
        result = function(*args, **kwargs)
        if name in ("_pack_padded_sequence", "_pad_packed_sequence"):  # the sizes stay behind
            return marked(result[0]), result[1]
        keeps_its_place = name in ("copy_", "view_as", "expand_as") and not is_there(args[0])
        return result if keeps_its_place else marked(result)
