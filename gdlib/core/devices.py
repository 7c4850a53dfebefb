"""Choosing a device, and getting arrays onto it."""

import math
import os
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from gdlib.console import log
from gdlib.core import threads  # noqa: F401  (it makes forks safe)
from gdlib.errors import GdlibError

CPU = torch.device("cpu")
# The cost model of `auto`. The CPU's time per entry is measured; the rest are estimates.
_CPU_SECONDS_PER_ENTRY = 0.44e-9  # one thread, one pass
_MAX_USEFUL_THREADS = 16  # beyond this, memory bandwidth limits a pass
_GPU_SECONDS_PER_PASS = 1e-3  # launching the small operations of one iteration
_TRANSFER_SECONDS_PER_ENTRY = 0.8e-9  # float64, through pinned memory at 10 GB/s
FIT_PASSES, SWEEP_PASSES = 12, 100  # typical costs, in gradient passes

_MIN_TRITON_CAPABILITY = (8, 0)
_STAGED_BYTES = 1 << 26  # of one pinned buffer
_MIN_STAGED_BYTES = 1 << 20  # a smaller transfer is not worth a second stream
_BUFFERS_IN_FLIGHT = 2
_MAX_MASKED_GROUPS = 32


def resolve_device(
    name: str | torch.device, exact_entries: int | None = None, pass_count: int = SWEEP_PASSES
) -> torch.device:
    """`auto` takes the GPU if there is one that works; asking for any other is an error.

    It keeps an exact fit on the CPU if `pass_count` passes over the `exact_entries` entries of an
    X in host memory take less time there than the transfer and the GPU's launches would.
    """
    kind, _, number = str(name).partition(":")
    is_small = exact_entries is not None and _is_faster_on_cpu(exact_entries, pass_count)
    if kind == "cpu" or (kind == "auto" and (is_small or not torch.cuda.is_available())):
        return CPU
    if kind not in ("auto", "cuda") or not (number or "0").isdigit():
        raise GdlibError(f"device must be auto, cpu or cuda, not {name!r}.")
    if int(number or 0) >= torch.cuda.device_count():
        raise GdlibError(f"device is {name}, but torch finds no such GPU. Use device auto or cpu.")
    index = int(number) if number else -1  # torch's number for the current one
    if (reason := why_unusable(index, os.getpid())) is None:
        return torch.device("cuda", torch.cuda.current_device() if index < 0 else index)
    if kind == "cuda":
        raise GdlibError(f"device is {name}, but torch cannot use it: {reason} Use device cpu.")
    log.warning("Using the CPU, as torch cannot use the GPU: %s", reason)
    return CPU


def _is_faster_on_cpu(entry_count: int, pass_count: int) -> bool:
    # Ranks must all choose the same kind of device, whatever their machines' core counts.
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    thread_count = 1 if is_distributed else min(torch.get_num_threads(), _MAX_USEFUL_THREADS)
    cpu_seconds = pass_count * entry_count * _CPU_SECONDS_PER_ENTRY / thread_count
    gpu_seconds = entry_count * _TRANSFER_SECONDS_PER_ENTRY + pass_count * _GPU_SECONDS_PER_PASS
    return cpu_seconds <= gpu_seconds


@cache
def why_unusable(index: int, process: int) -> str | None:
    """Tries one operation, once in each `process`: a forked one cannot use its parent's GPU."""
    try:
        ones = torch.ones(
            2, 2, dtype=torch.float64, device="cuda" if index < 0 else f"cuda:{index}"
        )
        float((ones @ ones).sum())
    except RuntimeError as error:  # a card or driver that this build of torch does not support
        return _first_line(error)
    return None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".") + "."


def supports_triton(device: torch.device) -> bool:
    """Whether Triton is installed, and `device` is a GPU that it compiles for."""
    if device.type != "cuda" or find_spec("triton") is None:
        return False
    return torch.cuda.get_device_capability(device) >= _MIN_TRITON_CAPABILITY


def as_tensor(array: np.ndarray | Tensor) -> Tensor:
    """A view of the caller's array, copied only if torch cannot describe its strides."""
    if isinstance(array, Tensor):
        return array.detach()
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy()
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():  # torch warns that writes would be unsafe; we never write
        warnings.simplefilter("ignore", UserWarning)
        return torch.from_numpy(array)


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device`. Host to GPU goes through pinned memory, so the host does not wait."""
    if not (tensor.is_cpu and device.type == "cuda"):
        return tensor.to(device)
    if tensor.nbytes < _MIN_STAGED_BYTES:
        return _pin(tensor).to(device, non_blocking=True)
    if tensor.ndim == 2 and tensor.stride(0) < tensor.stride(1):  # column-major stays so
        return _upload(tensor.T, device).T
    return _upload(tensor, device)


def _pin(tensor: Tensor) -> Tensor:
    # Pinning keeps strides, and would take in every cell between those of a strided block.
    return tensor.contiguous().pin_memory()


@cache
def _get_transfer_queue(device: torch.device) -> tuple[torch.cuda.Stream, deque[torch.cuda.Event]]:
    """Return the stream that copies to `device`, and an event for each buffer in flight."""
    return torch.cuda.Stream(device), deque()


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy through pinned buffers on a second stream, which overlaps with kernels already queued.

    The host fills one buffer while the last is in flight, and runs no further ahead of the GPU.
    """
    copy_stream, in_flight = _get_transfer_queue(device)
    compute_stream = torch.cuda.current_stream(device)
    with torch.cuda.stream(copy_stream):
        result = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    result.record_stream(compute_stream)
    for target, source in _split_for_staging(result, tensor):
        while len(in_flight) >= _BUFFERS_IN_FLIGHT:
            in_flight.popleft().synchronize()
        with torch.cuda.stream(copy_stream):
            target.copy_(_pin(source), non_blocking=True)
        compute_stream.wait_stream(copy_stream)
        in_flight.append(compute_stream.record_event())
    return result


def _split_for_staging(target: Tensor, source: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield matching parts of at most _STAGED_BYTES, contiguous in `target`."""
    row_count = _STAGED_BYTES // source[0].nbytes
    if row_count:
        yield from zip(target.split(row_count), source.split(row_count), strict=True)
    else:
        for target_row, source_row in zip(target, source, strict=True):
            yield from _split_for_staging(target_row, source_row)


def fetch_values(*tensors: Tensor) -> list[list[float]]:
    """Return the values of these vectors. From a GPU, the host waits once for all of them."""
    if not tensors[0].is_cuda:
        return [tensor.tolist() for tensor in tensors]
    values = iter(torch.cat(tensors).tolist())
    return [list(islice(values, len(tensor))) for tensor in tensors]


def svd(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The thin SVD. CUDA's default driver is iterative, and loses the small singular values."""
    driver = {"driver": "gesvd"} if matrix.is_cuda else {}
    return torch.linalg.svd(matrix, full_matrices=False, **driver)


def sums_by(groups: Tensor, weights: Tensor | None, count: int) -> Tensor:
    """The total weight of each group. A GPU's weighted `bincount` adds in a new order each run."""
    if weights is None:
        return groups.bincount(minlength=count).double()
    if groups.is_cuda and count <= _MAX_MASKED_GROUPS:
        return torch.stack([weights.where(groups == group, 0).sum() for group in range(count)])
    totals = groups.cpu().bincount(weights.cpu(), count)
    return totals.to(groups.device, torch.float64)


def free_bytes(device: torch.device) -> int:
    """GPU memory that a new tensor could take, counting what torch has cached but is not using."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


@contextmanager
def within_gpu_memory() -> Iterator[None]:
    """Turns the failures of a GPU into errors that a user can act on."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise GdlibError(
            "The GPU ran out of memory, though rows that do not fit are streamed. Free the card of "
            "other work, or use device cpu."
        ) from None
    except torch.AcceleratorError as error:
        raise GdlibError(
            f"The GPU failed: {_first_line(error)} Free the card of other work, or use device cpu."
        ) from None


def large_empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """NumPy asks for huge pages, which are far quicker to fill for the first time."""
    if device.type == "cpu" and math.prod(shape) >= 1 << 19:
        return torch.from_numpy(np.empty(shape, f"f{dtype.itemsize}"))
    return torch.empty(*shape, dtype=dtype, device=device)
