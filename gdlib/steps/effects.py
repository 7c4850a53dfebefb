"""`effects`: searching for curves and pairs, and choosing among lines, curves and pairs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdlib.console import log, quoted
from gdlib.core.additive.axes import Axis
from gdlib.core.additive.effects import Effect
from gdlib.core.additive.evidence import Dependence
from gdlib.core.additive.search import Sample, Search, Trial
from gdlib.core.solvers.selection import Curve
from gdlib.errors import GdlibError
from gdlib.steps import constraints
from gdlib.steps.extrapolation import find_overhang
from gdlib.steps.job import Job
from gdlib.steps.record import sample_of_rows
from gdlib.tables.ties import factorize
from gdlib.terms.nodes import Nodes, every_axis

# The search's sample: at most so many rows, values of columns, and scores in all its problems.
_MOST_ROWS, _MOST_VALUES, _MOST_SCORES, _FEWEST_ROWS = 200_000, 4_000_000, 4_000_000, 5000
# Past these, `auto` fits lines, and other `effects` are refused.
MOST_COLUMNS, MOST_CLASSES = 1000, 30
_STRONGER, _WEAKER = (2.0, 5.0, 10.0, 20.0, 50.0, 100.0), (0.5, 0.2, 0.1)
# A loss is measurably worse by a standard error of the folds' differences, but within these shares.
_LEAST_DIFFERENCE, _MOST_DIFFERENCE = 0.001, 0.05


class Found(NamedTuple):
    """One stage of the search, at its lambda."""

    lambda_: float
    curve: Curve | None  # None with no folds
    trial: Trial
    effects: list[Effect]


class Searched(NamedTuple):
    rows: np.ndarray  # which training rows
    axes: list[Nodes]
    y: np.ndarray
    tested: np.ndarray  # each of the sample's rows' weight in the folds' scores
    guessing: np.ndarray  # each fold's score
    stages: dict[str, Found]


def why_only_lines(job: Job) -> str | None:
    params, columns = job.params, len(job.encoding.columns)
    reasons = {
        "curves need a penalty, and lambda is 0": params.lambda_ in (0, [0]),
        "`l1_ratio` selects among straight terms; `max_columns` selects curves": params.l1_ratio
        > 0,
        "curves need an intercept": not params.intercept,
        "cv: loo would flatter choices that all rows shaped": params.cv == "loo",
        f"{columns:,} columns are past the limit of {MOST_COLUMNS:,}": columns > MOST_COLUMNS,
        f"the classes are past the limit of {MOST_CLASSES}": job.loss.classes > MOST_CLASSES,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def may_be_linear(job: Job) -> bool:
    needs_curves = job.params.pairs or constraints.list_constant_columns(
        job.encoding, job.table.info
    )
    return job.params.effects == "auto" and not needs_curves


def is_to_search(job: Job) -> bool:
    params, problem = job.params, job.table.info.fold_problem
    if params.effects == "linear":
        if params.pairs:
            raise GdlibError("`pairs` needs `effects` to be auto, curves or pairs, not linear.")
        return False
    is_optional = may_be_linear(job)
    reason = why_only_lines(job)
    if problem and (is_optional or not isinstance(params.lambda_, float)):
        reason = reason or f"cannot cross-validate: {problem}"
    if reason and not is_optional:
        setting = "`pairs`" if params.pairs else "`extrapolate: constant`"
        setting = setting if params.effects == "auto" else f"effects: {params.effects}"
        raise GdlibError(f"Cannot fit {setting}: {reason}.")
    if reason and not job.ranks.index:
        log.info("Fitting only lines: %s.", reason)
    return not reason


def search(job: Job) -> Searched:
    params = job.params
    most = min(_MOST_ROWS, _MOST_VALUES // len(job.encoding.columns))
    rows, axes, sample = sample_on_axes(job, most)
    named = _named_pairs(job, axes)
    found = Search(sample, job.loss)
    found.find_curves()
    stages = {"curves": _tuned(job, found)}
    if (params.effects != "curves" or named) and found.find_pairs(
        named, params.effects != "curves"
    ):
        stages["pairs"] = _tuned(job, found)
    guessing = job.score_scale * found.guessing.losses
    return Searched(rows, axes, sample.y, sample.test.sum(1), guessing, stages)


def sample_on_axes(job: Job, most: int) -> tuple[np.ndarray, list[Nodes], Sample]:
    """Which training rows, every axis, and the rows on those."""
    table, encoding, info = job.table, job.encoding, job.table.info
    most = min(most, _MOST_SCORES // (job.loss.outputs * (info.folds + 1)))
    rows = sample_of_rows(table, max(most, _FEWEST_ROWS))
    batch = table.gathered("train", rows)
    axes = [
        axis
        for axis in every_axis(encoding, batch, info.train_rows / len(rows), info.min_count)
        if not (
            axis.part and constraints.sign_of(axis.column, job.params)
        )  # a cycle rises and falls
    ]
    positions = np.array([axis.positions(encoding, batch.columns) for axis in axes])
    no_indicator = {
        number.name
        for number in encoding.numbers
        if not (number.indicator or number.code_indicators)
    }
    for axis, own in zip(axes, positions, strict=True):
        if axis.column in no_indicator:  # too few blanks for a value of their own
            own[own == axis.size - 1] = (axis.size - 2) / 2

    y, weights = table.outcomes(batch, job.family)
    y = y.astype(float)
    folds = slice(0 if info.fold_problem else None)
    train, test = (each[batch.fold, folds] * weights[:, None] for each in info.fold_tables)
    train = np.c_[train, weights]
    origins = np.arange(len(y))  # each sample row's index in the batch
    if info.has_time_folds and test.size:
        positions, origins, train, test = _copy_test_rows(axes, positions, train, test)
    dependence = Dependence(
        np.ones(len(origins)) if batch.frequencies is None else batch.frequencies[origins],
        None if batch.units is None else factorize(batch.units)[origins],
    )
    placed = [
        replace(
            _axis(job, nodes, own),
            frequencies=dependence.frequencies,
            overhang=find_overhang(job, nodes, batch, origins, own),
        )
        for nodes, own in zip(axes, positions, strict=True)
    ]
    fraction = len(rows) / info.train_rows
    return rows, axes, Sample(placed, y[origins], train, test, fraction, dependence)


def _axis(job: Job, nodes: Nodes, positions: np.ndarray) -> Axis:
    knots = None if nodes.knots is None else np.array(nodes.knots)
    sign, is_free = (
        own(nodes.column, job.params) for own in (constraints.sign_of, constraints.is_free)
    )
    if nodes.codes:
        return Axis(positions, nodes.size, is_free=bool(is_free), can_pair=False)
    return Axis(positions, nodes.size, knots, None, sign, bool(is_free and not nodes.part))


def _copy_test_rows(
    axes: list[Nodes], positions: np.ndarray, train: np.ndarray, test: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Appends copies of each fold's test rows, clipped to the range that the fold trains on.

    The fold then extrapolates to them as the saved model will to future rows. Returns the
    positions, each row's original index, and the training and test weights.
    """
    tested = np.flatnonzero(test.any(1))
    copies = positions[:, tested]
    for fold in range(test.shape[1]):
        trains, tests = train[:, fold] > 0, test[tested, fold] > 0
        for axis, own, copy in zip(axes, positions, copies, strict=True):
            seen, moved = own[trains & (own < axis.size - 1)], tests & (copy < axis.size - 1)
            if axis.knots and len(seen):
                copy[moved] = copy[moved].clip(seen.min(), seen.max())
    return (
        np.hstack([positions, copies]),
        np.r_[np.arange(len(train)), tested],
        np.r_[train, 0 * train[tested]],
        np.r_[0 * test, test[tested]],
    )


def _named_pairs(job: Job, axes: list[Nodes]) -> set[tuple[int, int]]:
    places = {
        axis.column: place for place, axis in enumerate(axes) if not (axis.part or axis.codes)
    }
    pairs = set()
    for names in job.params.pairs:
        first, second = sorted(places[job.encoding.used(name, "pairs")] for name in names)
        if first == second:
            raise GdlibError(f"A pair needs two columns, not {quoted(names[0])} twice.")
        pairs.add((first, second))
    return pairs


def is_measurably_worse(losses: np.ndarray, than: np.ndarray) -> bool:
    """Each is the folds' scores."""
    if not np.isfinite(losses).all():
        return True
    differences = losses - than
    error = differences.std(ddof=1) / len(differences) ** 0.5
    limits = np.array([_LEAST_DIFFERENCE, _MOST_DIFFERENCE]) * than.mean()
    return bool(differences.mean() > error.clip(*limits))


def _tuned(job: Job, found: Search) -> Found:
    """The evidence's own strengths are lambda 1. `auto` goes on from there while the folds gain."""
    given, first_trial = job.params.lambda_, found.refit(1.0)
    effects, trials = list(found.effects()), dict[float, Trial]()

    def losses(lambda_: float) -> np.ndarray:
        if lambda_ not in trials:
            trial = first_trial if lambda_ == 1 else found.refit(lambda_)
            trials[lambda_] = trial._replace(losses=job.score_scale * trial.losses)
        return trials[lambda_].losses

    with found.restore_on_exit():
        if given == "auto":
            for further in (_STRONGER, _WEAKER):
                last = losses(1.0)
                for lambda_ in further:
                    if not is_measurably_worse(last, last := losses(lambda_)):
                        break
                if not is_measurably_worse(losses(_STRONGER[0]), losses(1.0)):
                    break
        else:
            for lambda_ in sorted({given} if isinstance(given, float) else set(given) - {0}):
                losses(lambda_)
    lambdas = sorted(trials, reverse=True)
    scores, curve, winner = np.array([trials[each].losses for each in lambdas]), None, lambdas[0]
    if scores.size:
        curve = Curve.of_folds(lambdas, scores)
        winner = lambdas[curve.winner(job.params.select)]
    return Found(winner, curve, trials[winner], effects)
