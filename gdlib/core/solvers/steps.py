"""What `proximal.py` asks of each way to propose a step."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from gdlib.core.penalties.elastic_net import ElasticNet
from gdlib.core.solvers.objective import Objective, Point
from gdlib.errors import GdlibError


class Step(NamedTuple):
    change: Tensor  # (B, k, q)
    gain: Tensor  # (B,): about twice the fall in the objective that it promises
    orthant: Tensor | None = None  # signs; if set, a weight stops at 0 and does not pass it
    is_exact: bool = False  # whether it comes from the true Hessian at this point
    solves: bool = False  # whether it leads to the optimum, as the model is the loss itself


class Stepper(ABC):
    margin = 1.0  # by how much short steps may understate the distance left

    @abstractmethod
    def propose(self, objective: Objective, point: Point, enough: Tensor) -> Step | None:
        """It may leave `enough` (B,) to gain. None if the problem has outgrown this stepper."""

    def at(self, objective: Objective, coefficients: Tensor) -> Point:
        """The loss there, and the gradient that `propose` needs."""
        return objective.at(coefficients)

    def learn(self, objective: Objective, before: Point, after: Point) -> None:  # noqa: B027
        """From a step that was taken."""

    def renew(self) -> bool:
        """Make the next step exact, if that can be done."""
        return False


def net_of(objective: Objective) -> ElasticNet:
    if not isinstance(objective.penalty, ElasticNet):
        raise GdlibError(
            f"The exact solvers support L2 and ElasticNet, not {type(objective.penalty).__name__}. "
            "Use SGD with a number of epochs: epochs='auto' needs an exact fit."
        )
    return objective.penalty
