"""The penalised objective: summed loss + alpha * penalty, with the intercept left free."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.data.rows import Rows
from gdlib.core.losses.base import Loss
from gdlib.core.penalties.base import Penalty


@dataclass(frozen=True)
class Point:
    """Coefficients with their loss. No penalty is included, so one pass serves every alpha."""

    coefficients: Tensor  # (B, k, q)
    loss: Tensor  # (B,)
    loss_gradient: Tensor  # (B, k, q)


@dataclass(frozen=True)
class Objective:
    rows: Rows
    loss: Loss
    penalty: Penalty
    alpha: Tensor  # (B,)

    @cached_property
    def strengths(self) -> Tensor:
        """Each coefficient's own alpha, (B, 1, q)."""
        design, factors = self.rows.design, self.penalty.factors
        strengths = self.alpha[:, None, None].repeat(1, 1, design.width)
        strengths[..., : int(design.intercept)] = 0
        if factors is not None:
            strengths[..., int(design.intercept) :] *= strengths.new_tensor(factors)
        return strengths

    @cached_property
    def weakest(self) -> Tensor:
        """The least strength on any weight, (B,)."""
        return (
            self.alpha if self.penalty.factors is None else self.alpha * self.penalty.factors.min()
        )

    @cached_property
    def penalised(self) -> bool:
        return bool(self.weakest.min() > 0)

    @cached_property
    def negligible(self) -> Tensor:
        """What errors are measured against where the fit is perfect and the objective near 0."""
        rows = self.rows
        if not self.loss.has_units:
            return 1e-9 * rows.total_weight
        return 1e-6 * rows.typical_target_square * rows.total_weight + 1e-300

    @cached_property
    def absent_classes(self) -> Tensor | None:
        """(B, k), if some problem trains without a class. That class's optimum is at infinity."""
        if not (self.loss.is_coupled and self.rows.design.intercept):
            return None
        absent = self._target_mean == 0
        return absent if absent.any() else None

    @cached_property
    def _target_mean(self) -> Tensor:
        return sums.target_mean(self.rows, self.loss)

    def at(self, coefficients: Tensor) -> Point:
        """One pass over the rows."""
        return Point(coefficients, *sums.loss_and_gradient(self.rows, self.loss, coefficients))

    def value_and_gradient(self, point: Point) -> tuple[Tensor, Tensor]:
        w, penalty, strengths = point.coefficients, self.penalty, self.strengths
        value = point.loss + penalty.value(w, strengths).sum((1, 2))
        return value, point.loss_gradient + penalty.gradient(w, strengths)

    def without_common_shift(self, coefficients: Tensor) -> Tensor:
        """Adding one number to every class's coefficient changes no probability, so steps can
        leave it adrift. Under a quadratic penalty it is 0 at the optimum."""
        if not (self.loss.is_coupled and self.penalty.is_quadratic):
            return coefficients
        shift = coefficients.mean(-2, keepdim=True)
        if self.absent_classes is not None:
            shift[..., 0] = 0
        return coefficients - shift

    def featureless(self) -> Tensor:
        """The best coefficients that use no column."""
        rows = self.rows
        coefficients = rows.y.new_zeros(rows.problems, self.loss.outputs, rows.design.width)
        if rows.design.intercept:
            coefficients[..., 0] = self.loss.link(self._target_mean)
        return coefficients


def dot(left: Tensor, right: Tensor) -> Tensor:
    """Each problem's inner product, (B,)."""
    return (left * right).sum((1, 2))
