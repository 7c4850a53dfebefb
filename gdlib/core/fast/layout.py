"""How rows and losses reach the compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gdlib.core.losses import elementwise
from gdlib.core.losses.base import Loss

Formula = Callable[..., Any]
LANES = 4  # floats in a vector
SCALAR_FUNCTIONS = ("exp", "log", "softplus", "sigmoid", "ones_like")


class Table(NamedTuple):
    """The parts of `Rows`, as arrays. An empty one stands for an absent one."""

    dense: Any  # (n, d)
    shift: Any  # (1, d)
    intercept: int
    starts: Any  # this and the next two are the sparse columns
    columns: Any
    values: Any
    y: Any
    weights: Any
    cell: Any  # this and the next are the folds
    train: Any


def formulas_of(loss: Loss) -> tuple[Formula, Formula, Formula] | None:
    """Its value, derivative and curvature, if they are arithmetic on SCALAR_FUNCTIONS alone."""
    formulas: tuple[Any, Any, Any] = loss.value, loss.derivative, loss.curvature
    is_scalar = all(
        name in SCALAR_FUNCTIONS and each.__globals__.get(name) is getattr(elementwise, name)
        for each in formulas
        for name in each.__code__.co_names
    )
    return (
        formulas if is_scalar and not any(hasattr(each, "__self__") for each in formulas) else None
    )
