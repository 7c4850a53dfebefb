"""`epochs: auto`: ever longer runs of SGD, until one ends near the optimum."""

import math

from gdlib.core.settings import NEAR_IN_OBJECTIVE, NEAR_IN_WEIGHTS, SgdSettings
from gdlib.core.solvers.objective import Objective
from gdlib.core.solvers.sgd import fit_sgd, is_plain
from gdlib.core.solvers.solution import Solution
from gdlib.errors import FitError

_FIRST_EPOCHS, _GROWTH = 20, 4
_MARGIN = 0.9  # so that verify, which rounds differently, passes too
_MOST_EPOCHS = 25_000
# So that giving up does not take long. The device does not count, or it would change the result.
_MOST_PLAIN_STEPS, _MOST_OTHER_STEPS = 3_000_000, 200_000


def fit_sgd_until_near(objective: Objective, settings: SgdSettings, best: Solution) -> Solution:
    """The exact fit, `best`, costs less than the shortest run. It judges, and never steers."""
    rows, epochs = objective.rows, _FIRST_EPOCHS
    batches = math.ceil(rows.size[0] / settings.batch_size)
    most_steps = _MOST_PLAIN_STEPS if is_plain(rows, settings) else _MOST_OTHER_STEPS
    most = min(_MOST_EPOCHS, most_steps // batches)
    while True:
        found = fit_sgd(objective, settings, epochs)
        size = max(best.objective, 1e-12 * found.history[0], 1e-300)  # a perfect fit has none
        gap = (found.objective - best.objective) / size
        distance = float((found.weights - best.weights).norm() / (best.weights.norm() + 1e-300))
        if gap <= _MARGIN * NEAR_IN_OBJECTIVE and distance <= _MARGIN * NEAR_IN_WEIGHTS:
            return found
        if _GROWTH * epochs > most:
            raise FitError(
                f"After {epochs:,} epochs, SGD is still {gap:.2%} above the optimum, with "
                f"weights {distance:.0%} off. A weak penalty, and correlated or unscaled columns, "
                "slow it down. Strengthen the penalty, or use the exact solver, auto."
            )
        epochs *= _GROWTH
