"""The rough Hessian that turns gradients into steps, and the choice of when to take a better one.

A fit starts on a cheap rung of the ladder, and climbs only when the passes that this would save
cost more than the climb, or when it can get no further.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.data.block import Block
from gdlib.core.data.rows import Rows
from gdlib.core.devices import svd
from gdlib.core.losses.base import Loss
from gdlib.core.solvers import arrow
from gdlib.core.solvers.ladder import Rung, ladder_for
from gdlib.core.solvers.objective import Objective, dot
from gdlib.core.solvers.rank import inverse_root, orthonormal_basis
from gdlib.errors import NOT_FINITE, FitError

Inverse = Callable[[Tensor], Tensor]  # applies an inverse Hessian to gradients (B, k, q)

# A Cholesky pivot is the share of a column that earlier columns do not explain.
SMALLEST_PIVOT = {torch.float32: 1e-4, torch.float64: 1e-9}
# A row has faded once its curvature has fallen by e to this power. A Hessian holds while such rows
# make up less than this share of it in every direction, which their summed leverage bounds.
_FADE, _FADED_LEVERAGE = 3.0, 0.9
# How far the coefficients may move, relatively, before a new Hessian would be any better.
_STALE_DIAGONAL, _STALE_ROUGH, _STALE_EXACT = 0.3, 0.05, 1e-3
_SAMPLE_TAKES = 2  # if a sample's Hessian has not helped by then, a later one will not either
# Over how many errors progress is judged, and how many it takes; a diagonal's come and go more.
_WINDOW, _FEWEST_ERRORS, _DIAGONAL_WINDOW = 3, 2, 6
_FASTEST_RATE, _SLOWEST_RATE = 1e-3, 0.97  # that a forecast of progress will assume
_LEAST_SPREAD = 1e-12  # of a centred column, relative to its size; any less is rounding
_WORTH_A_STRUGGLE = 20  # passes that a new Hessian may cost after a long line search


class Curvature:
    """Keeps the loss's Hessian between iterations and between penalties."""

    def __init__(self, objective: Objective, sample: Rows | None) -> None:
        self._rows, self._loss = objective.rows, objective.loss
        self._ladder = ladder_for(objective, sample)
        self._absent = objective.absent_classes
        self._hessian: tuple[Tensor, ...] = ()
        self._pool_is_sound = False
        self._taken_at: Tensor | None = None
        self._measured: tuple[Tensor, float]  # a point, and how far its scores are from those
        self._cached_drift: tuple[Tensor, float] | None = None
        self._takes = 0  # on this rung, in this fit
        self._null_directions = 0  # that the inverse leaves out, over all problems
        self.apply_inverse: Inverse

    @property
    def rung(self) -> Rung:
        return self._ladder[0]

    @property
    def is_top(self) -> bool:
        return len(self._ladder) == 1

    def start(self, objective: Objective, coefficients: Tensor) -> None:
        """For a new penalty. A Hessian from the last one is kept."""
        self._prepare(objective, coefficients)
        self._takes = 1

    def is_fresh(self, coefficients: Tensor) -> bool:
        return self._drift(coefficients) < _STALE_EXACT

    def holds_at(self, coefficients: Tensor) -> bool:
        """Whether the Hessian is still, within a factor, a lower bound of the true one there."""
        if self._loss.is_quadratic:
            return True
        assert self._taken_at is not None
        before, rows = self._taken_at.expand_as(coefficients), self.rung.rows
        limit = _FADE / self._loss.fade_rate
        # A sweep asks often, and its steps are short: the columns' reach mostly settles it.
        if rows.problems > 1:
            known, move = self._measured
            if move + float(((coefficients - known).abs_() @ rows.reach).max()) <= limit:
                return True
        largest, moved = sums.rows_that_move(rows, coefficients - before, limit)
        self._measured, leverage = (coefficients, largest), 0 * rows.total_weight
        for span, block in rows.design.blocks(
            row_cells=before.numel() * self._loss.outputs, only=moved
        ):
            leverage += self._faded_leverage(block, span, before, coefficients)
            if rows.ranks.count == 1 and leverage.max() >= _FADED_LEVERAGE:
                break
        return largest <= limit or bool(rows.ranks.total(leverage).max() < _FADED_LEVERAGE)

    def _faded_leverage(
        self, block: Block, span: slice | Tensor, before: Tensor, after: Tensor
    ) -> Tensor:
        """(B,): the sum of v H⁻¹ v over the faded rows v of the Hessian's square root."""
        y, weights = self.rung.rows.y[span, None], self.rung.rows.weights_of(span)
        both = (sums.training_scores(block, w, self._loss, weights) for w in (before, after))
        old, new = (self._loss.coupling_root(z, y) for z in both)
        roots = old * (new.square().sum(-1, True) < math.exp(-_FADE) * old.square().sum(-1, True))
        if weights is not None:
            roots *= weights.sqrt()[..., None, None]
        faded = roots.flatten(1).any(1)  # few of the rows that move, and each costs a solve
        if not faded.any():
            return roots.new_zeros(roots.shape[1])
        tall = torch.einsum("nbmk,nq->bnmkq", roots[faded], block.densified()[faded]).flatten(1, 3)
        return dot(tall, self.apply_inverse(tall))

    def lost_direction(self) -> Tensor | None:
        """A direction of X that only rows with no curvature left can see, if there is one."""
        if not self._null_directions or self._null_directions <= self._null_directions_of_x:
            return None
        root = self._hessian[0][0]
        norms = root.norm(dim=0).clamp(min=1e-150)
        return (svd(root / norms)[2][-1] / norms).view(1, -1, self._rows.design.width)

    def centred(self, gradient: Tensor) -> Tensor:
        """The weights' gradient (B, k, p) once the intercept has followed them."""
        if not self._rows.design.intercept:
            return gradient
        first = self._hessian[1] if self.rung.shape == "diagonal" else self._hessian[0][:, :1]
        if self.rung.shape == "arrow":
            return gradient[..., 1:]
        if self.rung.shape == "by class":
            first = first.reshape(gradient.shape)
        return gradient[..., 1:] - first[..., 1:] / first[..., :1] * gradient[..., :1]

    def renew(self, objective: Objective, coefficients: Tensor, climb: bool = False) -> None:
        """Take the Hessian again. Where that has been tried, or with `climb`, on a higher rung."""
        if climb or (not self.rung.exact and self._takes > _SAMPLE_TAKES):
            self._climb()
        self._taken_at, self._pool_is_sound = None, False
        self._prepare(objective, coefficients)

    def renew_if_it_pays(
        self,
        objective: Objective,
        coefficients: Tensor,
        errors: list[float],
        goal: float,
        struggling: bool,
    ) -> bool:
        """Take a new Hessian, perhaps a rung higher, if that costs fewer passes than it saves."""
        rung, is_diagonal = self.rung, self.rung.shape == "diagonal"
        if rung.is_cheap and not self._loss.is_quadratic:
            self._taken_at = None
        elif struggling or len(errors) >= (_DIAGONAL_WINDOW if is_diagonal else _FEWEST_ERRORS):
            recent = errors[-(_DIAGONAL_WINDOW if is_diagonal else _WINDOW) :]
            pays = _payoff(errors, recent, goal, struggling)
            limit = _STALE_DIAGONAL if is_diagonal else _STALE_EXACT if rung.exact else _STALE_ROUGH
            is_spent = rung.rows is not self._rows and self._takes > _SAMPLE_TAKES
            stale = not is_spent and self._drift(coefficients) > limit
            may_climb = not self.is_top and not self._ladder[1].by_qr
            if may_climb and pays(self._ladder[1]) and (not stale or is_diagonal):
                self._climb()
            elif stale and pays(rung):
                self._taken_at = None
        if self._taken_at is not None:
            return False
        self._prepare(objective, coefficients)
        return True

    def compute_drift(self, coefficients: Tensor) -> Tensor:
        """How far the coefficients have moved, relatively, since the Hessian was taken."""
        assert self._taken_at is not None
        return (coefficients - self._taken_at).abs().max() / (coefficients.abs().max() + 1e-300)

    def cache_drift(self, coefficients: Tensor, drift: float) -> None:
        """Store a fetched `compute_drift(coefficients)`, which saves a wait for the GPU."""
        self._cached_drift = coefficients, drift

    def _drift(self, coefficients: Tensor) -> float:
        if self._loss.is_quadratic:
            return 0.0
        if self._cached_drift is not None and self._cached_drift[0] is coefficients:
            return self._cached_drift[1]
        return float(self.compute_drift(coefficients))

    def _climb(self) -> None:
        if not self.is_top:
            self._ladder, self._takes = self._ladder[1:], 0
        self._taken_at, self._pool_is_sound = None, False

    def _prepare(self, objective: Objective, coefficients: Tensor) -> None:
        """Set `apply_inverse`, from the lowest rung that is sound here."""
        while True:
            if self.rung.pooled and not self._pool_is_sound:
                self._pool_is_sound = _folds_are_alike(self.rung.rows, self._loss, coefficients)
                if not self._pool_is_sound:
                    self._climb()
                    continue
            if self._taken_at is None:
                self._take(coefficients)
            if inverse := self._factorised(objective.strengths):
                self.apply_inverse = inverse
                return
            self._climb()

    def _take(self, coefficients: Tensor) -> None:
        rung, loss, self._takes = self.rung, self._loss, self._takes + 1
        rows, self._taken_at, self._measured = rung.rows, coefficients, (coefficients, 0.0)
        self._cached_drift = None
        if rung.pooled:
            rows, coefficients = rows.pooled(), coefficients.mean(0, keepdim=True)
        if rung.shape == "diagonal":
            self._hessian = sums.hessian_diagonal(rows, loss, coefficients)
        elif rung.by_qr:
            self._hessian = (sums.hessian_root(rows, loss, coefficients, rung.shape == "coupled"),)
        elif rung.shape == "arrow":
            self._hessian = arrow.take(rows, loss, coefficients)
        elif rung.shape == "by class":
            self._hessian = (sums.hessian(rows, loss, coefficients, by_class=True),)
        else:
            take = sums.coupled_hessian if rung.shape == "coupled" else sums.hessian
            self._hessian = (take(rows, loss, coefficients, rung.dtype),)
        if rung.dtype == torch.float64 and not self._hessian[0].sum().isfinite():
            raise FitError(NOT_FINITE)

    def _factorised(self, strengths: Tensor) -> Inverse | None:
        design = self._rows.design
        if self.rung.shape == "diagonal":
            diagonal, first_row = self._hessian
            return self._unshifting(
                diagonal_inverse(diagonal, first_row, strengths, design.intercept)
            )
        if self.rung.shape == "arrow":
            return self._unshifting(arrow.inverse(self._rows, self._hessian, strengths))
        (hessian,) = self._hessian
        if self.rung.shape == "by class":
            penalties = strengths.expand(-1, self._loss.outputs, -1).flatten(0, 1)
            if (factor := _cholesky(hessian, penalties, torch.float64)) is None:
                return None
            return self._unshifting(partial(_times, torch.cholesky_inverse(factor)))
        penalties = strengths[: len(hessian)]
        if self.rung.shape == "coupled":
            penalties = penalties.repeat(1, self._loss.outputs, 1)
            if self._absent is not None:  # their intercepts have no gradient, and stay as they are
                penalties[..., 0] += self._absent * self._rows.total_weight[:, None]
        if not self.rung.by_qr:
            factor = _cholesky(hessian, penalties.flatten(1), self.rung.dtype)
            return None if factor is None else lambda gradient: _solve(factor, gradient)
        root = inverse_root(hessian, penalties.flatten(1), design)
        self._null_directions = int((root == 0).all(1).sum())
        side = root.shape[1]
        return lambda gradient: (gradient.reshape(len(root), -1, side) @ root @ root.mT).view_as(
            gradient
        )

    def _unshifting(self, inverse: Inverse) -> Inverse:
        """Each class's own Hessian misses that moving all classes together changes nothing."""
        if not self._loss.is_coupled:
            return inverse

        def centred(values: Tensor) -> Tensor:
            values = values - values.mean(1, keepdim=True)
            if self._absent is not None:  # their intercepts stay as they are
                values[..., 0] *= ~self._absent
            return values

        return lambda gradient: centred(inverse(centred(gradient)))

    @cached_property
    def _null_directions_of_x(self) -> int:
        copies = self._loss.outputs if self.rung.shape == "coupled" else 1
        return copies * int((orthonormal_basis(self._rows) == 0).all(1).sum())


def _payoff(
    errors: list[float], recent: list[float], goal: float, struggling: bool
) -> Callable[[Rung], bool]:
    """Whether a rung would save more passes than it costs, at the recent rate of progress."""
    rate = (recent[-1] / (recent[0] or 1.0)) ** (1 / max(len(recent) - 1, 1))
    rate = min(max(rate, _FASTEST_RATE), _SLOWEST_RATE)
    distance = math.log(goal / max(errors[-1], goal))

    def pays(rung: Rung) -> bool:
        saved = distance / math.log(rate) - distance / math.log(rung.rate)
        if struggling:
            return rung.cost < max(saved, _WORTH_A_STRUGGLE)
        # One slow stretch must not buy a Hessian that costs far more than all the work so far.
        return rung.cost < min(saved, 4 * len(errors) + 2)

    return pays


def _folds_are_alike(rows: Rows, loss: Loss, coefficients: Tensor) -> bool:
    """Whether every fold has, in every direction, at least a third of the mean curvature.

    A fold with less, such as one that trains without some level, would seem to converge too soon.
    """
    hessians = sums.hessian(rows, loss, coefficients)
    mean = hessians.mean(0)
    mean.diagonal().mul_(1 - 1e-9).sub_(1e-300)  # lets directions with no curvature at all pass
    return not any(torch.linalg.cholesky_ex(3 * hessian - mean).info for hessian in hessians)


def _cholesky(hessian: Tensor, strengths: Tensor, dtype: torch.dtype) -> Tensor | None:
    """None where the matrix is too near singular for the precision that it was summed in."""
    diagonal = hessian.diagonal(dim1=1, dim2=2)
    plain = diagonal.clone()
    diagonal += strengths  # in place and undone, as a copy can cost as much as the factorisation
    factor, failed = torch.linalg.cholesky_ex(hessian)
    pivots = factor.diagonal(dim1=1, dim2=2).square() / diagonal
    diagonal.copy_(plain)
    sound = (pivots >= SMALLEST_PIVOT[dtype]) & (failed == 0)[:, None]
    return factor if sound.all() else None


def _times(matrices: Tensor, gradient: Tensor) -> Tensor:
    return (gradient.reshape(len(matrices), 1, -1) @ matrices).view_as(gradient)


def _solve(factor: Tensor, gradient: Tensor) -> Tensor:
    columns = gradient.reshape(len(factor), -1, factor.shape[1]).mT
    half = torch.linalg.solve_triangular(factor, columns, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).mT.reshape(gradient.shape)


def diagonal_inverse(
    diagonal: Tensor, first_row: Tensor, strengths: Tensor, intercept: bool, free: Tensor | int = 1
) -> Inverse:
    """The diagonal of the Hessian for centred columns: centring is algebra, so X stays sparse.

    Coefficients where `free` is 0 do not move.
    """
    if not intercept:
        return lambda gradient: free * gradient / (diagonal + strengths)
    means = first_row / first_row[..., :1]
    means[..., 0] = 0
    spread = diagonal - means * first_row
    scale = free / (torch.maximum(spread, _LEAST_SPREAD * diagonal) + strengths)

    def inverse(gradient: Tensor) -> Tensor:
        step = torch.addcmul(gradient, means, gradient[..., :1], value=-1).mul_(scale)
        step[..., 0] -= torch.linalg.vecdot(means, step)
        return step

    return inverse
