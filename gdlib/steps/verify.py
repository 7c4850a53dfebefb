"""Check a saved model against scikit-learn, fitted from scratch to the same rows and objective."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gdlib.core.settings import NEAR_IN_OBJECTIVE, NEAR_IN_WEIGHTS
from gdlib.families import referee
from gdlib.families.referee import Examples, Problem
from gdlib.model.model import Model
from gdlib.params import ModelParams
from gdlib.steps import constraints
from gdlib.steps.record import Training, family_of, sample_of_rows
from gdlib.tables.store import Batch, SplitTable
from gdlib.terms.basis import Basis

DIGITS = 6
LARGEST_CONDITION = 1e8  # past it, the data do not pin the coefficients down to DIGITS
_MOST_CELLS = 1 << 23  # of curves' X, spelt out at a time
_SAME_OBJECTIVE = 1e-9  # relative
_ROUNDING = 4 * np.finfo(float).eps


@dataclass(frozen=True)
class Verdict:
    metrics: dict[str, Any]
    complaint: str | None


@dataclass(frozen=True)
class _Agreement:
    digits: float  # of the predictions
    coefficient_digits: float
    distance: float  # between the weights, relative to the reference's
    gap: float  # between the objectives, relative; positive where gdlib's is higher
    condition: float
    by_gradient: bool = False  # whether the reference is a Newton step, and not scikit-learn's fit

    def faults(self, exact: bool) -> list[str]:
        digits, coefficients = self.digits, self.coefficient_digits
        if exact:
            checks = [
                (digits >= DIGITS, f"predictions agree to {digits:.1f} digits, not {DIGITS}"),
                (
                    coefficients >= DIGITS or not self.condition <= LARGEST_CONDITION,
                    f"coefficients agree to {coefficients:.1f} digits, not {DIGITS}",
                ),
            ]
        else:
            checks = [
                (
                    abs(self.gap) <= NEAR_IN_OBJECTIVE,
                    f"objectives differ by {self.gap:.2%}, over {NEAR_IN_OBJECTIVE:.1%}",
                ),
                (
                    self.distance <= NEAR_IN_WEIGHTS,
                    f"weights differ by {self.distance:.1%}, over {NEAR_IN_WEIGHTS:.0%}",
                ),
            ]
        return [fault for passed, fault in checks if not passed]


class _Check:
    def __init__(
        self,
        model: Model,
        basis: Basis | None,
        table: SplitTable,
        lambda_: float,
        params: ModelParams,
        is_of_model: bool = True,
    ) -> None:
        """If it `is_of_model`, predictions come through the model file's own code."""
        self._model, self._basis, self._table, self._encoding = model, basis, table, model.encoding
        self._free = self._encoding.free_terms(lambda_ > 0, params.intercept, model.aliased)
        self._centred, self._is_of_model = self._encoding.is_centred(params.intercept), is_of_model
        factors, signs = (own[self._free] for own in constraints.of_terms(model.encoding, params))
        if basis is not None:
            self._large = model.encoding.only(basis.large)
            factors, signs = basis.factors, basis.signs
        l1_ratio = params.l1_ratio if lambda_ else 0.0
        self.problem = Problem(model.kind, lambda_, params.intercept, l1_ratio, factors > 0, signs)

    def saved_coefficients(self) -> np.ndarray:
        model = self._model
        intercept = model.centred_intercept if self._centred else model.intercept
        weights = (model.weights * self._encoding.scales[:, None])[self._free]
        if self._basis is not None:
            weights = self._basis.solution / self._basis.scales[:, None]
            return np.vstack([self._basis.intercept, weights])
        return np.vstack([np.atleast_1d(intercept), weights])

    def _batches(self, only: np.ndarray | None) -> Iterator[Batch]:
        table, width = self._table, 1 if self._basis is None else 1 + self._basis.dense_width
        batches = table.batches("train") if only is None else table.taken("train", only)
        size = max(_MOST_CELLS // width, 1)
        return (
            each[start : start + size] for each in batches for start in range(0, len(each), size)
        )

    def _examples(self, batch: Batch) -> Examples:
        encoding, columns, rows = self._encoding, batch.columns, len(batch)
        if self._basis is None:
            X = encoding.encode(columns, rows, self.problem.intercept, self._free).matrix()
        else:
            X = self._basis.matrix(encoding, self._large, columns, rows)
        return Examples(X, *self._table.outcomes(batch, self._model.kind))

    def _whole(self, only: np.ndarray | None) -> Examples:
        parts = list(map(self._examples, self._batches(only)))
        blocks = [part.X for part in parts]
        X = sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
        y = np.concatenate([part.y for part in parts])
        return Examples(X, y, np.concatenate([part.weights for part in parts]))

    def _scores(self, examples: Examples, ours: np.ndarray, only: np.ndarray | None) -> np.ndarray:
        if not self._is_of_model:
            return referee.scores_of(examples, ours)
        batches = self._batches(only)
        return np.concatenate(
            [self._model.unit_scores(each.columns, len(each)) for each in batches]
        )

    def against_scikit_learn(
        self, ours: np.ndarray, exact: bool, only: np.ndarray | None = None
    ) -> _Agreement:
        problem, examples = self.problem, self._whole(only)
        scores = self._scores(examples, ours, only)
        _, _, hessian = problem.derivatives(map(self._examples, self._batches(only)), ours)
        condition = referee.condition_number(hessian)
        for theirs in problem.scikit_learn_fits(examples, ours.shape[1], condition):
            objectives = problem.objective(examples, ours), problem.objective(examples, theirs)
            found = self._agreement(examples, scores, ours, theirs, objectives, condition)
            if not found.faults(exact) or found.gap > _SAME_OBJECTIVE:
                return found
        # scikit-learn has no solver for it, or none that found as good a fit as ours.
        del examples
        return self.against_gradient(ours, only, only)

    def against_gradient(
        self, ours: np.ndarray, sample: np.ndarray | None, only: np.ndarray | None = None
    ) -> _Agreement:
        """The reference is one Newton step on from `ours`, by the gradient of all rows or `only`
        these. Predictions are compared on the `sample`."""
        value, gradient, hessian = self.problem.derivatives(
            map(self._examples, self._batches(only)), ours
        )
        (step, change), theirs = self.problem.step_to_optimum(ours, gradient, hessian), ours.copy()
        theirs[-len(step) :] += step
        objectives = value, value + change
        examples, condition = self._whole(sample), referee.condition_number(hessian)
        scores = self._scores(examples, ours, sample)
        found = self._agreement(examples, scores, ours, theirs, objectives, condition)
        return replace(found, by_gradient=True)

    def _agreement(
        self,
        examples: Examples,
        scores: np.ndarray,
        ours: np.ndarray,
        theirs: np.ndarray,
        objectives: tuple[float, float],
        condition: float,
    ) -> _Agreement:
        problem, y = self.problem, examples.y
        predicted, reference = (
            problem.family.restated(each, y).predictions
            for each in (scores, referee.scores_of(examples, theirs))
        )
        # Against the target's spread, so that a large offset earns no digits.
        size = 1.0 if self._model.labels else max(np.ptp(y), 1e-8 * np.abs(y).max())
        has_units = self._model.loss.has_units
        nothing = 1e-9 * (size if has_units else 1) / (1 + problem.lambda_) + 1e-300  # counts as 0
        difference, weights = np.abs(ours - theirs)[1:], theirs[1:]
        if has_units:  # a change that moves no score past y's last digit is no change
            spreads = (self._encoding.spreads / self._encoding.scales)[self._free, None]
            if self._basis is not None:
                spreads = self._basis.scales[:, None]
            difference *= difference * spreads > _ROUNDING * np.abs(y).max()
        return _Agreement(
            digits=_digits(np.abs(predicted - reference).max() / (size or 1.0)),
            coefficient_digits=_digits(
                difference.max(initial=0) / np.abs(weights).max(initial=nothing)
            ),
            distance=float(
                np.linalg.norm(difference) / max(float(np.linalg.norm(weights)), nothing)
            ),
            gap=(objectives[0] - objectives[1])
            / max(objectives[1], 1e-12 * size**2 if has_units else 1e-12, 1e-300),
            condition=condition,
        )


def _digits(error: float) -> float:
    return float(np.clip(-np.log10(max(error, 1e-16)), 0, 16)) if np.isfinite(error) else 0.0


def verify(model: Model, record: Training, table: SplitTable, params: ModelParams) -> Verdict:
    """The objective is that of `params`, so a model trained on another does not pass."""
    table = record.fitted_rows(table)
    family = family_of(params, table.info)
    if (model.family, model.power) != (family.name, family.power):
        return Verdict(
            {"passed": False}, f"The saved model is {model.family}, unlike its settings."
        )
    lambda_ = params.lambda_ if isinstance(params.lambda_, float) else model.penalty
    check, exact = (
        _Check(model, record.basis, table, lambda_, params),
        params.solver == "auto",
    )
    ours, faults, sampled = check.saved_coefficients(), [], {}
    if record.sample_rows is None:
        found = check.against_scikit_learn(ours, exact)
    else:
        sample = sample_of_rows(table, record.sample_rows)
        on_sample = _Check(model, record.basis, table, record.sample_lambda or 0.0, params, False)
        twin = on_sample.against_scikit_learn(np.array(record.sample_coefficients), True, sample)
        found = check.against_gradient(ours, sample)
        faults = [f"on a sample, {fault}" for fault in twin.faults(exact=True)]
        if check.problem.has_twin and not (twin.by_gradient and params.l1_ratio):
            sampled = {"sample_rows": len(sample), "sample_digits": round(twin.digits, 1)}
        found = replace(found, gap=twin.gap) if faults else found
    faults += found.faults(exact)

    total_weight = table.totals(model.kind)[1]
    reference_alpha = model.kind.compute_reference_alpha(lambda_, total_weight, params.l1_ratio)
    equivalent = model.kind.get_penalty_metrics(reference_alpha)
    metrics: dict[str, Any] = {
        "passed": not faults,
        **{key: value if np.isfinite(value) else "inf" for key, value in equivalent.items()},
        "digits": round(found.digits, 1),
        "coef_digits": round(found.coefficient_digits, 1),
        "gap": float(f"{found.gap:.3g}") if np.isfinite(found.gap) else "inf",
        **sampled,
    }
    if found.by_gradient and not sampled:
        is_plain = check.problem.has_twin and not params.l1_ratio
        metrics["referee"] = "gradient" if is_plain else "optimality"
    if not faults:
        return Verdict(metrics, None)
    if metrics.get("referee") == "optimality":
        return Verdict(metrics, f"The model is not at its optimum: {'; '.join(faults)}.")
    metrics["worse"] = "gdlib" if not found.gap < 0 else "scikit-learn"
    complaint = (
        f"The model does not match scikit-learn's: {'; '.join(faults)}. The fit of "
        f"{metrics['worse']} is the worse, by {abs(found.gap):.2g} of the objective."
    )
    advice = "" if exact else " Try epochs: auto with learning_rate: auto, or solver: auto."
    return Verdict(metrics, complaint + advice)
