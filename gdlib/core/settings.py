"""How a problem is to be solved. Apart from the solvers, so that reading it needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# How close to the optimum, relatively, an SGD fit has to end.
NEAR_IN_OBJECTIVE, NEAR_IN_WEIGHTS = 0.005, 0.10


@dataclass(frozen=True)
class SgdSettings:
    epochs: int | Literal["auto"] = "auto"
    learning_rate: float | Literal["auto"] = "auto"
    batch_size: int = 100
    gradient: Literal["manual", "autograd", "module"] = "manual"
    optimizer: Literal["sgd", "adam"] = "sgd"
    shuffle: bool = True
    start: Literal["zeros", "normal"] = "zeros"  # normal: weights from N(0, 0.1²), intercept 0
    average: bool = True  # over the last quarter of the steps
    seed: int = 0
    # The rate applies to a batch's summed loss, times this function of the batch's size.
    scale: Callable[[float], float] = lambda _: 1.0


@dataclass(frozen=True)
class Method:
    sgd: SgdSettings | None = None  # for the final fit. Folds are always fitted exactly
    tolerance: float | None = None  # the relative error that an exact fit may leave
    max_iterations: int | None = None
    seed: int = 0  # of the sample that starts a large fit
