"""A stand-in for a GPU, which checks where tensors are without needing one.

Tensors that are sent to "cuda" stay on the CPU, but their memory is marked, and so is all that is
computed from them, gradients too. They report the device, and are refused wherever CUDA's are.
"""

from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
CUDA = torch.device("cuda:0")


def _tensors(*trees):
    return [x for x in tree_leaves(trees) if isinstance(x, torch.Tensor)]


def _is_device(value):
    return isinstance(value, str | torch.device)


class PretendGpu(TorchFunctionMode):
    """Sees Python's calls. After `capacity` operators on the GPU, it is out of memory."""

    def __init__(self, capacity=float("inf")):
        super().__init__()
        self.capacity, self.operators = capacity, []
        self.storages, self.creating = WeakSet(), False
        self.kernels = _Kernels(self)

    def __enter__(self):
        self.kernels.__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.kernels.__exit__(*error)

    def holds(self, x):
        return x.untyped_storage() in self.storages

    def mark(self, result):
        self.storages.update(x.untyped_storage() for x in _tensors(result))
        return result

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, tensors = dict(kwargs or {}), _tensors(args, kwargs)
        held = bool(tensors) and self.holds(tensors[0])
        if held and func == torch.Tensor.device.__get__:
            return CUDA
        if held and func in (torch.Tensor.numpy, torch.Tensor.__array__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        target = "cpu" if func is torch.Tensor.cpu else kwargs.get("device")
        if func is torch.Tensor.to:
            target = next(filter(_is_device, args), target)
            target = (CUDA if self.holds(tensors[1]) else "cpu") if tensors[1:] else target
            args = ["cpu" if _is_device(each) else each for each in args]
        if target is None:
            # Operators and their gradients make helper tensors on their arguments' device.
            return self._call(func, args, kwargs, any(map(self.holds, tensors)))
        to_gpu = torch.device(target).type == "cuda"
        kwargs |= {"device": "cpu"} if "device" in kwargs else {}
        if func is torch.Tensor.to and tensors[1:]:
            args = [tensors[0], tensors[1].dtype]
        result = self._call(func, args, kwargs, to_gpu)
        if self.holds(result) == to_gpu:
            return result
        moved = result.clone()
        self.storages.discard(moved.untyped_storage())
        return self.mark(moved) if to_gpu else moved

    def _call(self, func, args, kwargs, creating):
        self.creating = creating
        try:
            return func(*args, **kwargs)
        finally:
            self.creating = False


class _Kernels(TorchDispatchMode):
    """Sees each operator. Unlike CUDA, it takes not even a scalar or an index from the CPU."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        gpu, kwargs = self.gpu, kwargs or {}
        places = {gpu.holds(x) for x in _tensors(args, kwargs)}
        if len(places) > 1:
            raise RuntimeError(f"{func}: expected all tensors to be on the same device")
        # A number that is assigned to a slice arrives as a fresh scalar.
        scalar = func is aten.lift_fresh.default and not args[0].ndim
        if not (True in places or (gpu.creating and (not places or scalar))):
            return func(*args, **kwargs)
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        gpu.operators.append(func.overloadpacket.__name__)
        if len(gpu.operators) > gpu.capacity:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return gpu.mark(func(*args, **kwargs))
