"""Proving that an unpenalised fit has no optimum: a direction along which no row gets worse."""

import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.solvers.objective import Objective
from gdlib.errors import NoOptimumError

# A step also holds what is left to correct in the finite coefficients. Parts of it this small,
# by their largest effect on a score, are cleared away; each choice is one candidate.
_LEFTOVERS = (1e-3, 1e-6, 1e-9)
# A row's margin, relative to the terms that sum to it: one that is rounding, and one that is real.
_ROUNDING, _REAL = 1e-9, 1e-6


def refuse_if_separated(objective: Objective, coefficients: Tensor, step: Tensor) -> None:
    """An outlier also makes long steps that gain little, so only a proof will do."""
    effects = step.abs() * objective.rows.reach
    largest = effects.amax((1, 2), keepdim=True)
    cleared = [step * (effects > share * largest) for share in _LEFTOVERS]
    candidates = torch.stack([*cleared, coefficients])
    worst, best = sums.margin_range(objective.rows, objective.loss, candidates)
    proofs = candidates[(worst >= -_ROUNDING) & (best > _REAL)]
    if len(proofs):
        raise no_optimum(objective, proofs[:1])


def no_optimum(objective: Objective, direction: Tensor) -> NoOptimumError:
    effects = (direction.abs() * objective.rows.reach).amax((0, 1))
    return NoOptimumError(
        "No finite optimum exists at lambda = 0: the columns separate the labels, in all rows "
        "or in some (such as a level with one outcome), so the weights would grow without "
        "end. Set lambda above 0 (in the estimators, alpha above 0).",
        effects[int(objective.rows.design.intercept) :].tolist(),
    )
