"""Translates each loss's formulas into Triton functions."""

from functools import cache
from types import CellType, FunctionType
from typing import Any

import triton
import triton.language as tl

from gdlib.core.fast.layout import Formula

# A translated formula resolves its annotation and `losses/elementwise.py` names in this module.
Values = tl.tensor


@cache
def translate_formula(formula: Formula) -> Any:
    """Return `formula` as a Triton function. Closure variables become compile-time constants."""
    code = formula.__code__
    constants = [cell.cell_contents for cell in formula.__closure__ or ()]
    namespace = globals()
    if triton.knobs.runtime.interpret:  # the interpreter recompiles the source without its closure
        namespace = namespace | dict(zip(code.co_freevars, constants, strict=True))
    closure = tuple(CellType(tl.constexpr(constant)) for constant in constants)
    return triton.jit(FunctionType(code, namespace, closure=closure))


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    return tl.exp(x)


@triton.jit
def log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    """max(x, 0) + log1p(exp(-|x|)). The last term restores what rounding 1 + decay loses."""
    decay = tl.exp(-tl.abs(x))
    total = 1 + decay
    return tl.maximum(x, 0.0) + tl.log(total) + (decay - (total - 1)) * (1 / total)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    """Shares its exponential and its reciprocal with `softplus`."""
    decay = tl.exp(-tl.abs(x))
    return tl.where(x < 0, decay, 1.0) * (1 / (1 + decay))


@triton.jit
def ones_like(x: tl.tensor) -> tl.tensor:
    return tl.full(x.shape, 1, x.dtype)
