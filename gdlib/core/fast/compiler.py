"""Numba's settings, and each loss as a loop over rows, generated from its scalar formulas."""

import hashlib
import inspect
import math
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import torch
from numba.core.caching import FunctionCache
from numba.extending import overload, register_jitable

from gdlib.core.fast import layout, scalars, vectors
from gdlib.core.fast.layout import SCALAR_FUNCTIONS, Formula, formulas_of
from gdlib.core.losses import elementwise
from gdlib.core.losses.base import Loss

# On Linux, Numba and torch share one OpenMP pool. Elsewhere each brings its own OpenMP library,
# and two in one process can crash it, so Numba gets its built-in pool unless the user chose.
if sys.platform != "linux" and numba.config.THREADING_LAYER == "default":
    numba.config.THREADING_LAYER = "workqueue"

# Starting Numba's pool resets the OpenMP thread count that it shares with torch.
_callers_threads = torch.get_num_threads()
numba.get_num_threads()
torch.set_num_threads(_callers_threads)

# Not "nnan" or "ninf": a NaN in X must reach the gradient, where the solver looks for it.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_IN_ORDER: Any = _OPTIONS | {"fastmath": {"contract"}, "forceinline": True}
# No reference counting: inner loops allocate nothing, and threads would fight over the counts.
inner_loop = register_jitable(_nrt=False, forceinline=True, **_OPTIONS)
# One thread's part of a parallel loop. A lone thread calls it directly, without entering Numba's
# pool, which a forked process cannot.
thread_part: Callable[[Any], Callable[..., None]] = register_jitable(**_OPTIONS)
compilable = cache(register_jitable(**_IN_ORDER))


def _stand_in(name: str) -> None:
    scalar = getattr(scalars, name)
    overload(getattr(elementwise, name), _IN_ORDER, strict=False)(lambda x: scalar)


for _name in SCALAR_FUNCTIONS:
    _stand_in(_name)
compilable(scalars.exp_negative)
compilable(scalars.log1p_unit)


class _RecoveringCache(FunctionCache):
    """Numba's disk cache, in which a truncated or corrupt file is a miss and is overwritten."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except (EOFError, pickle.UnpicklingError):
            self.flush()  # empties the index, which saving the new entry would read again
            return None


def kernel(function: Formula, parallel: bool = False) -> Formula:
    """`function`, compiled on first use; and cached on disk, if Numba finds a writable folder."""
    dispatcher: Any = numba.njit(parallel=parallel, nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no directory is writable
        dispatcher._cache = _RecoveringCache(function)
    return dispatcher


parallel_kernel = partial(kernel, parallel=True)


def version_of(*formulas: Formula) -> int:
    """A number, never 0, for a kernel to close over, so that editing a formula recompiles it.

    Numba's disk cache watches only a kernel's own file, but its key includes what it closes over.
    """
    parts = [inspect.getsource(each) for each in (layout, scalars, vectors, sys.modules[__name__])]
    parts += [
        repr((each.__code__.co_code, each.__code__.co_consts, each.__code__.co_names))
        + repr([cell.cell_contents for cell in each.__closure__ or ()])
        for each in formulas
    ]
    return int(hashlib.sha256("".join(parts).encode()).hexdigest()[:8], 16) + 1


def named_for(version: int) -> Callable[[Formula], Formula]:
    """For a function that is made anew for each loss. Numba links cached code by name, and would
    otherwise run one loss's code for another that a different process compiled."""

    def rename(function: Formula) -> Formula:
        function.__qualname__ += f"_{version}"
        return function

    return rename


def row_loop(loss: Loss) -> tuple[Formula, int] | None:
    """The loss as a compiled loop, and its version; None if it has no compiled form.

    The loop takes z (k, rows), y (t, rows), weights (rows,) and `spare` (2, rows). It overwrites z
    with weight * derivative, and returns the weighted sum of the values.
    """
    if formulas := formulas_of(loss):
        return _scalar_loop(*formulas[:2])
    return _coupled_loop(loss.value, loss.derivative) if loss.is_coupled else None


@cache
def _scalar_loop(value: Formula, derivative: Formula) -> tuple[Formula, int]:
    version = version_of(compilable(value), compilable(derivative))

    @inner_loop
    @named_for(version)
    def loop(z: np.ndarray, y: np.ndarray, weights: np.ndarray, spare: np.ndarray) -> float:
        total = 0.0
        for output in range(z.shape[0]):
            for row in range(z.shape[1]):
                # A held-out row's score may be wild, and 0 times infinity is not 0.
                score, target = z[output, row] if weights[row] != 0 else 0.0, y[output, row]
                total += weights[row] * value(score, target)
                z[output, row] = weights[row] * derivative(score, target)
        return total

    return loop, version


@cache
def _coupled_loop(value: Formula, derivative: Formula) -> tuple[Formula, int] | None:
    """Softmax has no scalar formula, so its loop is written out, and used only while it agrees."""
    z, y = np.sin(np.arange(12.0)).reshape(3, 4), np.arange(4.0)[None] % 3
    given = torch.tensor(z.T, device="cpu"), torch.tensor(y.T, device="cpu")
    found = _softmax_loop(z, y, np.ones(4), np.empty((2, 4))), *z.T.ravel()
    expected = value(*given).sum().item(), *derivative(*given).flatten().tolist()
    return (_softmax_loop, version_of()) if np.allclose(found, expected, 1e-12, 0) else None


@inner_loop
def _softmax_loop(z: np.ndarray, y: np.ndarray, weights: np.ndarray, spare: np.ndarray) -> float:
    classes, rows = z.shape
    largest, others, total = spare[0], spare[1], 0.0
    for row in range(rows):
        largest[row], others[row] = z[0, row], 0.0
    for label in range(1, classes):
        for row in range(rows):
            largest[row] = z[label, row] if z[label, row] > largest[row] else largest[row]
    for row in range(rows):
        total += weights[row] * (largest[row] - z[int(y[0, row]), row])
    for label in range(classes):
        for row in range(rows):
            z[label, row] = scalars.exp_negative(z[label, row] - largest[row])
            others[row] += 0.0 if y[0, row] == label else z[label, row]
    exp_sum = largest  # which has served its purpose
    for row in range(rows):
        exp_sum[row] = others[row] + z[int(y[0, row]), row]
    for label in range(classes):
        for row in range(rows):
            share = -others[row] if y[0, row] == label else z[label, row]
            z[label, row] = weights[row] * share / exp_sum[row]
    for row in range(rows):
        total += weights[row] * math.log(exp_sum[row])
    return total
