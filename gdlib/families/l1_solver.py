"""The choice of scikit-learn's proximal Newton solver for an L1 reference fit."""

from typing import Any

MAX_GRAM_COEFFICIENTS = 1000  # newton-cd-gram forms the full Hessian in every iteration
INNER_SWEEP_COUNT = 1000  # scikit-learn's limit on coordinate descent sweeps per Newton iteration
MAX_OPERATIONS = 20_000_000_000  # worst-case multiplications in coordinate descent, per fit
MIN_ITERATIONS, MAX_ITERATIONS = 10, 100


def select_l1_solver(X: Any, output_count: int) -> dict[str, Any] | None:
    """Return `solver`, `tol` and `max_iter`, or None if the fit could exceed MAX_OPERATIONS."""
    row_count, column_count = X.shape
    coefficient_count = (column_count + 1) * output_count
    if coefficient_count <= min(row_count, MAX_GRAM_COEFFICIENTS):
        solver, sweep_cost = "newton-cd-gram", coefficient_count**2
    else:
        solver, sweep_cost = "newton-cd", (X.size + row_count) * output_count
    max_iter = min(MAX_OPERATIONS // (INNER_SWEEP_COUNT * sweep_cost), MAX_ITERATIONS)
    if max_iter < MIN_ITERATIONS:
        return None
    return {"solver": solver, "tol": 1e-12, "max_iter": max_iter}
