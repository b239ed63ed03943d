"""A pretend cuda:0 for a torch without one. Tensors stay on the CPU, and a mark on their storage says where they are.

It sees the calls that Python makes in this thread, and no faults in backward passes, kernels, memory or rounding.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

PROPERTIES = {Tensor.device: torch.device("cuda", 0), Tensor.is_cuda: True, Tensor.is_cpu: False}
MOVES = {"to", "cpu", "cuda", "type_as"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
MAY_MIX = {"copy_", "expand_as", "view_as", "reshape_as", "is_same_size", "_has_compatible_shallow_copy_type"}
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "dot"}


class DeviceError(Exception):
    """No RuntimeError, so that nothing under test takes it for its own."""


def memory_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def on_gpu(value):
    if isinstance(value, Tensor):
        return getattr(memory_of(value), "on_gpu", False)
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def really(values):
    """With the CPU wherever the GPU is named."""
    return tree_map(lambda value: "cpu" if not isinstance(value, Tensor) and on_gpu(value) else value, values)


def moved(name, tensor, args, kwargs):
    places = [value for value in (*args, *kwargs.values()) if isinstance(value, str | torch.device | Tensor)]
    if name in ("cpu", "cuda"):
        result, to_gpu = tensor, name == "cuda"
    else:
        result, to_gpu = getattr(tensor, name)(*really(args), **really(kwargs)), on_gpu([*places, tensor][0])
    if to_gpu != on_gpu(tensor):
        result = result.clone()
    memory_of(result).on_gpu = to_gpu
    return result


def fault_of(name, args, kwargs, runs_on_gpu):
    """What CUDA would refuse. A tensor without dimensions may stay on the CPU."""
    tensors = tensors_in((args, kwargs))
    if name in INDEXING:
        indices = [index for index in tensors_in(args[1]) if index.ndim]
        if not runs_on_gpu and any(map(on_gpu, indices)):
            return "takes indices from the GPU into a tensor on the CPU"
        are_elsewhere = any(values.ndim and on_gpu(values) != runs_on_gpu for values in tensors_in(args[2:3]))
        return "writes values from another device" if indices and are_elsewhere else None
    if not runs_on_gpu:
        return None
    if name in ("numpy", "__array__"):
        return "makes an array of a tensor on the GPU"
    if kwargs.get("generator") is not None:
        return "draws on the GPU with a generator of the CPU"
    if name in PRODUCTS and not tensors[0].is_floating_point():
        return "multiplies integers"
    may_mix = name in MAY_MIX or name.startswith(("new_", "__set__")) or "device" in kwargs
    return "mixes devices" if not may_mix and any(own.ndim and not on_gpu(own) for own in tensors) else None


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__" and function.__self__ in PROPERTIES and on_gpu(args[0]):
            return PROPERTIES[function.__self__]
        if name in MOVES:
            return moved(name, args[0], args[1:], kwargs)
        if kwargs.get("device") is not None:
            runs_on_gpu, kwargs = on_gpu(kwargs["device"]), kwargs | {"device": "cpu"}
        else:
            runs_on_gpu = any(map(on_gpu, tensors_in(args[0] if name in MAY_MIX | INDEXING else (args, kwargs))))
        if fault := fault_of(name, args, kwargs, runs_on_gpu):
            raise DeviceError(f"{name} {fault}")
        result = function(*args, **kwargs)
        if name in ("as_tensor", "asarray") and runs_on_gpu != on_gpu(result):
            result = result.clone()
        if runs_on_gpu:
            for tensor in tensors_in(result):
                memory_of(tensor).on_gpu = True
        return result


@contextmanager
def pretend_gpu():
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda *_: "pretend",
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda *_: torch.get_rng_state(),
    }
    # A CUDA build of torch would ask the driver, which is not there.
    no_accelerator = mock.patch.object(torch.accelerator, "current_accelerator", return_value=None)
    with mock.patch.multiple(torch.cuda, **answers), no_accelerator, PretendGpu():
        yield
