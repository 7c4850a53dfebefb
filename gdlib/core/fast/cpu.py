"""Hands tensors to the Numba loops."""

import math

import numpy as np
import torch
from torch import Tensor

from gdlib.core import threads as pools
from gdlib.core.fast import block_kernels
from gdlib.core.fast.compiler import row_loop
from gdlib.core.fast.kernels import Parts, kernels_for
from gdlib.core.fast.layout import LANES, Table
from gdlib.core.losses.base import Loss

_LINE = 8  # floats in a cache line


def loss_sums(table: Table, loss: Loss, coefficients: Tensor) -> tuple[Tensor, Tensor] | None:
    """The summed loss (B,) and its gradient (B, k, q) in one read of X, if the loss compiles."""
    if (loop := row_loop(loss)) is None:
        return None
    model, threads = _split(table, coefficients), torch.get_num_threads()
    values = np.zeros((threads, len(coefficients)))
    gradients = Parts(*(_aligned(threads, *part.shape) for part in model))
    full_pass, _ = kernels_for(*loop)
    with pools.numba_pool:
        full_pass(table, model, values, gradients)
    gradient = _joined(table, Parts(*(part.sum(0) for part in gradients)))
    return torch.from_numpy(values.sum(0)), gradient.view(coefficients.shape)


def sgd_epoch(
    table: Table,
    loss: Loss,
    coefficients: Tensor,
    total: Tensor,
    step: tuple[int, float, float],
    order: Tensor,
    first_kept: int,
) -> float:
    """One epoch, updating `coefficients` and their running `total` (k, q) in place.

    `step` is the batch size, the rate, and each row's share of alpha. NaN if it cannot be compiled.
    """
    if (loop := row_loop(loss)) is None:
        return np.nan
    model, totals = _split(table, coefficients), _split(table, total)
    _, epoch = kernels_for(*loop)
    value, _ = epoch(table, model, totals, order.numpy(), (*step, first_kept))
    coefficients.copy_(_joined(table, model))
    total.copy_(_joined(table, totals))
    return float(value)


def centre(out: Tensor, dense: Tensor, rows: Tensor, shift: Tensor) -> None:
    arrays = out.numpy(), dense.numpy(), _array(rows), _array(shift)
    with pools.numba_pool:
        block_kernels.centre(*arrays, torch.get_num_threads())


def add_dense_gram(out: Tensor, dense: Tensor, weights: Tensor | None) -> None:
    threads, width = torch.get_num_threads(), dense.shape[1]
    padded = _padded(width, 2 * LANES)
    grams = np.zeros((threads, len(out), padded, padded))
    work = np.zeros((threads, 2, block_kernels.GRAM_ROWS, padded))
    columns = np.empty((len(dense), 0)) if weights is None else _array(weights)
    with pools.numba_pool:
        block_kernels.add_dense_gram(grams, _array(dense), columns, work)
    for gram in grams:
        out.numpy()[:, :width, :width] += gram[:, :width, :width]


def add_sparse_gram(
    out: Tensor, dense: Tensor, sparse: tuple[Tensor, ...], weights: Tensor
) -> None:
    arrays = map(_array, (dense.double(), *sparse, weights.double()))
    with pools.numba_pool:
        block_kernels.add_sparse_gram(out.numpy(), *arrays, torch.get_num_threads())


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy()


def _split(table: Table, coefficients: Tensor) -> Parts:
    """In the kernels' layout, padded so that vector loops leave no remainder."""
    flat = coefficients.numpy().reshape(-1, coefficients.shape[-1])
    first, left, outputs = table.intercept, table.intercept + table.dense.shape[1], len(flat)
    dense = np.zeros((outputs, _padded(left)))
    dense[:, : left - first], dense[:, left - first : left] = flat[:, first:left], flat[:, :first]
    sparse = _aligned(flat.shape[1] - left, 1 if outputs == 1 else _padded(outputs))
    sparse[:, :outputs] = flat[:, left:].T
    return Parts(dense, sparse)


def _aligned(*shape: int) -> np.ndarray:
    """Zeros from the start of a cache line, so that a row of eight lies in one line and not two."""
    size = math.prod(shape)
    buffer = np.zeros(size + _LINE)
    start = -buffer.ctypes.data // buffer.itemsize % _LINE
    return buffer[start : start + size].reshape(shape)


def _padded(size: int, multiple: int = LANES) -> int:
    return -(-size // multiple) * multiple


def _joined(table: Table, parts: Parts) -> Tensor:
    dense, numbers = parts.dense, table.dense.shape[1]
    intercept = dense[:, numbers : numbers + table.intercept]
    columns = [intercept, dense[:, :numbers], parts.sparse.T[: len(dense)]]
    return torch.from_numpy(np.ascontiguousarray(np.concatenate(columns, axis=1)))
