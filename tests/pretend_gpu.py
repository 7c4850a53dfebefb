"""A stand-in for a CUDA card, so that the `cuda` branches run on every machine.

Tensors stay in host memory. Those whose storage is tagged answer that they are on `cuda:0`, and
torch's rules for devices are enforced on them. It shows nothing of a card's speed or kernels.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
# The host has to wait for the card's results in these.
WAITING = {"item", "tolist", "cpu", "nonzero", "bincount"}
WAITING |= {f"__{name}__" for name in ("bool", "float", "int", "index")}
INDEXING = {"__getitem__", "__setitem__", "index_put_"}


def is_tagged(tensor):
    return getattr(tensor.untyped_storage(), "on_pretend_gpu", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()  # on tensors of the card, by name
        self.largest_allocation = self.largest_pinned = 0  # bytes
        self.failure = None  # an exception for the next allocation on the card to raise
        self.free_bytes = 1 << 34
        self.stream = mock.Mock()  # stands for every stream, and records the calls on it

    @property
    def waits(self):
        return sum(self.calls[name] for name in WAITING)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            attribute = getattr(function.__self__, "__name__", None)
            return (
                answers[attribute]
                if attribute in answers and is_tagged(args[0])
                else function(*args)
            )
        if name == "pin_memory":
            return self._pinned(args[0])
        if name in ("to", "cpu", "cuda"):
            return self._transferred(name, args[0], [*args[1:], *kwargs.values()])
        given = tensors_in(args, kwargs)
        is_on_gpu = any(map(is_tagged, given))
        if kwargs.get("device") is not None:
            is_on_gpu = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if is_on_gpu else kwargs["device"]
        elif name in ("copy_", "_parse_to"):
            is_on_gpu = False
        elif is_on_gpu:
            self._check(name, args, kwargs)
        result = function(*args, **kwargs)
        if is_on_gpu:
            self.calls[name] += 1
            for tensor in tensors_in(result):
                self._tag(tensor)
        return result

    def _check(self, name, args, kwargs):
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on cuda:0 cannot become a NumPy array.")
        operands = tensors_in(args, kwargs)
        if name in INDEXING:  # indices may be on the host, and assigning copies between devices
            is_copy = name == "__setitem__" and not tensors_in(args[1])
            operands = [] if is_copy else tensors_in(args[0], args[2:])
        is_written = name in INDEXING or (name.endswith("_") and not name.endswith("__"))
        for position, tensor in enumerate(operands):
            if not is_tagged(tensor) and (tensor.ndim or (is_written and not position)):
                raise RuntimeError(f"{name} mixes tensors on cuda:0 and on the CPU.")
        is_weighted = name == "bincount" and len(tensors_in(args, kwargs)) > 1
        if is_weighted or name in ("index_add_", "scatter_add_"):
            raise AssertionError(f"On a card, {name} adds in a new order each run.")
        if name == "linalg_svd":
            assert kwargs.pop("driver", None) == "gesvd", "the default driver loses digits"

    def _tag(self, tensor):
        storage = tensor.untyped_storage()
        if not is_tagged(tensor):
            if self.failure:
                raise self.failure
            self.largest_allocation = max(self.largest_allocation, storage.nbytes())
            storage.on_pretend_gpu = True
        return tensor

    def _pinned(self, tensor):
        """torch keeps the strides, and so pins everything from the first element to the last."""
        assert not is_tagged(tensor)
        pinned = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(
            tensor
        )
        self.largest_pinned = max(self.largest_pinned, pinned.untyped_storage().nbytes())
        return pinned

    def _transferred(self, name, tensor, options):
        source = is_tagged(tensor)
        target, dtype = {"to": source, "cpu": False, "cuda": True}[name], tensor.dtype
        for option in options:
            if isinstance(option, torch.Tensor):
                target, dtype = is_tagged(option), option.dtype
            elif isinstance(option, torch.dtype):
                dtype = option
            elif isinstance(option, torch.device | str):
                target = torch.device(option).type == "cuda"
        self.calls["cpu"] += source and not target
        result = tensor.to(dtype, copy=source != target)
        return self._tag(result) if target else result


@contextmanager
def pretend_gpu():
    from gdlib.core import devices
    from gdlib.core.fast.gpu import cuda_graphs, verification

    gpu = PretendGpu()
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "is_current_stream_capturing": lambda: False,
        "get_device_capability": lambda _: (7, 5),  # too old for the Triton kernels
        "Stream": lambda _: gpu.stream,
        "current_stream": lambda _: gpu.stream,
        "stream": lambda _: nullcontext(),
        "mem_get_info": lambda _: (gpu.free_bytes, gpu.free_bytes),
        "memory_allocated": lambda _: 0,
        "memory_reserved": lambda _: 0,
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **answers))
        # torch.optim asks the accelerator's current stream whether a graph is being captured.
        stream = mock.Mock(**{"is_capturing.return_value": False})
        stack.enter_context(mock.patch("torch.accelerator.current_stream", return_value=stream))
        stack.enter_context(mock.patch.object(torch.Tensor, "record_stream", create=True))
        # A mock graph records nothing, and runs its work on every call.
        stack.enter_context(mock.patch.object(cuda_graphs, "record_graph", lambda work: work))
        stack.enter_context(mock.patch.object(verification, "_results", {}))
        for cached in (devices.why_unusable, devices._get_transfer_queue):
            cached.cache_clear()
            stack.callback(cached.cache_clear)
        yield stack.enter_context(gpu)
