"""A model of curves and pairs: the ridge problem that the search found, solved on all rows."""

from functools import partial
from typing import Any

import numpy as np

from gdlib.core.additive.effects import Effect
from gdlib.core.fit import Fitter
from gdlib.core.penalties.elastic_net import simplest
from gdlib.core.settings import Method
from gdlib.core.solvers.solution import Solution
from gdlib.errors import NoOptimumError
from gdlib.model.schema import Uncertainty
from gdlib.steps import constraints
from gdlib.steps.effects import Found, Searched
from gdlib.steps.extrapolation import build_extrapolation, extend_to_bounds
from gdlib.steps.job import SEPARATED_BY_UNPENALISED, Fit, Job, plain, validation_of
from gdlib.steps.tuning import best_threshold, score_counts
from gdlib.terms.basis import Basis, EffectBasis
from gdlib.terms.nodes import Nodes
from gdlib.terms.shapes import Curve, Pair, Placed

_SAMPLE_ROWS = 50_000


def fit(job: Job, searched: Searched, stage: str) -> Fit:
    found = searched.stages[stage]
    effects = sorted(found.effects, key=lambda effect: effect.basis is None)  # as X's columns
    basis = _basis(job, searched, effects)
    solution = _solve(job, basis, found.lambda_, job.params.method(job.family.scale))
    basis.solution = solution.weights.cpu().numpy().T.copy()
    basis.intercept = solution.intercept.cpu().numpy().copy()
    is_tuned = found.curve is not None and not isinstance(job.params.lambda_, float)
    return Fit(
        found.lambda_,
        solution,
        _fields(job, searched, basis, effects, solution),
        None if found.curve is None else float(found.trial.losses.mean()),
        validation_of(found.curve, {}) if found.curve and is_tuned else None,
        partial(_threshold, job, searched, found),
        partial(_on_sample, job, basis),
        basis,
    )


def _basis(job: Job, searched: Searched, effects: list[Effect]) -> Basis:
    bases, large, penalties = [], [], []
    for effect in effects:
        axes = [
            searched.axes[n].taking(kept)
            for n, kept in zip(effect.columns, effect.kept, strict=True)
        ]
        if effect.basis is None:
            large.append(axes[0].column)
            penalties.append(effect.penalties[:-1])
            continue
        matrix = np.ascontiguousarray(effect.basis)
        if len(axes) == 1 and axes[0].levels:  # a value with no term counts as the average level
            matrix[-1] = np.array(job.encoding.category(axes[0].column).shares) @ matrix[:-1]
        if effect.end_slopes is not None:
            axes[0], matrix = extend_to_bounds(job, axes[0], matrix, effect.end_slopes)
        bases.append(EffectBasis(axes=axes, matrix=matrix))
        penalties.append(effect.penalties)
    factors = np.concatenate(penalties) * job.family.scale(job.table.info.train_weight)
    signs = [
        np.arange(len(own))[::-1] < e.bounded for own, e in zip(penalties, effects, strict=True)
    ]
    return Basis(effects=bases, large=large, factors=factors, signs=1.0 * np.concatenate(signs))


def _solve(
    job: Job, basis: Basis, lambda_: float, method: Method, only: np.ndarray | None = None
) -> Solution:
    rows = job.rows(basis, only).without_folds()
    fitter = Fitter(rows, job.loss, method, simplest(basis.factors, signs=basis.signs))
    try:
        return fitter.fit(job.alpha(lambda_, rows))
    except NoOptimumError:
        raise NoOptimumError(SEPARATED_BY_UNPENALISED) from None


def _on_sample(job: Job, basis: Basis, only: np.ndarray, lambda_: float) -> np.ndarray:
    solution = _solve(job, basis, lambda_, Method(), only)
    weights = solution.weights.cpu().numpy() / basis.scales
    return np.c_[solution.intercept.cpu().numpy(), weights].T


def _threshold(job: Job, searched: Searched, found: Found, goal: str) -> float:
    if found.curve is None:
        raise job.table.info.fold_error()
    counts = score_counts(found.trial.held_out, searched.y, searched.tested)
    return best_threshold(counts, job.table.info, goal)


def _fields(
    job: Job, searched: Searched, basis: Basis, effects: list[Effect], solution: Solution
) -> dict[str, Any]:
    encoding = job.encoding.without_lines()
    *coefficients, of_large = basis.split(solution.weights.cpu().numpy().T)
    levels: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # values and errors, by category
    codes: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # likewise, by number
    curves, pairs, at_means = [], [], solution.intercept.cpu().numpy()
    for each, effect, own in zip(basis.effects, effects, coefficients, strict=False):
        values, (axis, *others) = each.matrix @ own, each.axes
        importance = plain(np.sqrt((own * (effect.covariance @ own)).sum(0).clip(0))[None])[0]
        if others:
            rows = np.split(values, axis.size)
            pairs.append(Pair(axes=each.axes, values=list(map(plain, rows)), importance=importance))
        elif axis.codes:  # the last node is that of the rows with no code
            codes[axis.column] = values[:-1] - values[-1], effect.errors[:-1]
            at_means = at_means + values[-1]
        elif axis.levels:
            levels[axis.column] = values[:-1], effect.errors[:-1]
        else:
            *at_knots, blank = plain(values)
            searched_knots = searched.axes[effect.columns[0]].taking(effect.kept[0]).knots or []
            knot_errors = [
                np.interp(axis.knots or [], searched_knots, e) for e in effect.errors[:-1].T
            ]
            shape: dict[str, Any] = {
                "values": at_knots,
                "blank": blank,
                "errors": plain(np.array(knot_errors).T),
            }
            if effect.end_slopes is not None:
                shape["extrapolation"] = build_extrapolation(job, axis, effect.end_slopes @ own)
            curves.append(Curve(**axis.model_dump(), **shape, importance=importance))
    for name, effect in zip(basis.large, effects[len(basis.effects) :], strict=True):
        own, of_large = np.split(of_large, [len(effect.errors) - 1])
        levels[name] = own, effect.errors[:-1]

    if job.params.monotone and pairs:
        curves, pairs = _with_main_effects_in_curves(job, curves, pairs)
    (intercept,) = plain(at_means[None])
    in_order = [(codes if part.name in codes else levels)[part.name] for part in encoding.parts]
    values, errors = ([row for own in in_order for row in plain(own[n])] for n in (0, 1))
    return {
        "effects": "pairs" if pairs else "curves",
        "intercept": intercept,
        "coefficients": dict(zip(encoding.terms, values, strict=True)),
        "curves": curves,
        "pairs": sorted(pairs, key=lambda pair: -np.linalg.norm(pair.importance)),
        "aliased": [],
        "centred_intercept": intercept,
        "uncertainty": Uncertainty(kind="posterior", values=[None, *errors], of_contrasts=False),
        "encoding": encoding,
    }


def _with_main_effects_in_curves(
    job: Job, curves: list[Curve], pairs: list[Pair]
) -> tuple[list[Curve], list[Pair]]:
    """A pair that is monotone by itself holds some of its columns' trends. No score changes."""
    rows = job.table.sample("train", _SAMPLE_ROWS)
    placed, weights = Placed(job.encoding, rows.columns), rows.objective_weights
    own = {curve.name: curve.table[:, 0].copy() for curve in curves}
    by_name, new_pairs = {curve.name: curve for curve in curves}, []

    def deviation(axes: list[Nodes], values: np.ndarray) -> float:
        squares = placed.values(axes, values.reshape(-1, 1))[:, 0] ** 2
        return float(weights @ squares / weights.sum()) ** 0.5

    for pair in pairs:
        values = np.array(pair.values)
        for side, axis in enumerate(pair.axes):
            if constraints.sign_of(axis.column, job.params):
                trend = np.average(values, 1 - side, placed.shares([pair.axes[1 - side]], weights))
                trend -= placed.shares([axis], weights) @ trend
                values -= np.expand_dims(trend, 1 - side)
                at_knots = np.interp(by_name[axis.name].knots or [], axis.knots or [], trend[:-1])
                own[axis.name] += np.r_[at_knots, trend[-1]]
        importance = deviation(pair.axes, values)
        new_pairs.append(Pair(axes=pair.axes, values=values.tolist(), importance=importance))
    new_curves = []
    for curve, values in zip(curves, own.values(), strict=True):
        shape = {"values": values[:-1].tolist(), "blank": values[-1]}
        shape["importance"] = deviation([curve], values)
        new_curves.append(Curve.model_validate(curve.model_dump() | shape))
    return new_curves, new_pairs
