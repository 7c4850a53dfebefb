"""From columns to curves, then to pairs; and each stage's loss on rows that shaped none of it."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from gdlib.core.additive.axes import Axis, curve_features, pair_features
from gdlib.core.additive.backfitting import Backfitting
from gdlib.core.additive.effects import Effect, Evidence, as_ridge
from gdlib.core.additive.evidence import Dependence
from gdlib.core.additive.extrapolation import Extrapolator
from gdlib.core.additive.grid import Grid
from gdlib.core.additive.screening import Screen
from gdlib.core.additive.smoothers import Lines, ManyLevels, Shape, Surface
from gdlib.core.losses.base import Loss

MOST_LEVELS = 48  # of a category that is fitted with matrices
# Gains are in the log of the evidence. Bends or a pair must gain this much to stay.
_LEAST_GAIN = 1.0
_PAIR_ROUNDS, _PAIRS_A_ROUND, _SWEEPS_A_ROUND = 2, 16, 3
# A pair has about the square of a side in nodes. More gain, past each cut, earns the next side.
_SIDES, _GAIN_CUTS = (7, 12, 17), (6, 50)
_MOST_PAIR_NODES = 600  # times the classes
_MOST_PAIRED_AXES = 48  # in each problem, those that move its scores most
_FEWEST_SWEEPS, _MOST_SWEEPS = 6, 14
_REVISION_SWEEPS = (
    2,
    4,
    8,
)  # before these, extrapolation and the design effect are estimated again
_SETTLED = 2e-3  # a sweep that changes the training loss by less than this share is the last
_REACH = 3.0  # of a pair's prior, in deviations of the target; a log or logit's is taken as 1.5
_MAX_LINK_OFFSET = 40.0  # of an extrapolated log or logit, which must not overflow
_SWEEPS_A_STRENGTH = 3
_FIRST_VARIANCE = 0.3  # of all effects together, as a share of the variance of guessing's errors


class Sample(NamedTuple):
    axes: list[Axis]
    y: np.ndarray
    train: np.ndarray  # (rows, L): each row's weight in each fold, and last, in the whole sample
    test: np.ndarray  # (rows, L - 1)
    share: float  # of all training rows' weight
    dependence: Dependence


class Trial(NamedTuple):
    """The folds' fits at one strength of the penalties."""

    losses: np.ndarray  # each fold's mean on its test rows
    held_out: np.ndarray  # each row's scores (rows, k) in the fold that tests on it


class Search:
    def __init__(self, sample: Sample, loss: Loss) -> None:
        self._sample, self._axes, whole = sample, sample.axes, sample.train[:, -1]
        self._weight_unit = sample.dependence.compute_weight_unit(whole)
        relative_weights = whole / sample.dependence.frequencies / self._weight_unit
        fit = self._fit = Backfitting(
            sample.y, sample.train / self._weight_unit, loss, relative_weights
        )
        self._design_effect = 1.0
        self._update_design_effect()
        self.guessing = self._trial()
        self._grids = [Grid(axis) for axis in self._axes]
        self._columns: dict[Shape, tuple[int, ...]] = {}
        self._coarser = cache(lambda column, most: self._axes[column].coarser(most))

        curvatures = fit.working(0).weights.sum(0) / (fit.weights.sum(0) + 1e-300)
        noise = fit.dispersions / np.maximum(
            curvatures[fit.problems], 1e-3 if loss.classes else 1e-50
        )
        self._reach = _REACH * (noise[-1] ** 0.5 if loss.has_units else 1.5)
        start = _FIRST_VARIANCE * noise / len(self._axes)
        straight, self._spans = [np.ones((len(whole), 1))], []
        for column, (axis, grid) in enumerate(zip(self._axes, self._grids, strict=True)):
            first = len(straight)
            if axis.knots is None and axis.size > MOST_LEVELS:
                self._add(ManyLevels(grid, fit.problems, loss.outputs, start), column)
            else:
                nodes = np.arange(axis.size)
                straight += [np.interp(axis.positions, nodes, f)[:, None] for f in axis.straight.T]
                if (features := curve_features(axis, grid.plain_gram)).group.size:
                    self._add(Shape(grid, features, fit.problems, loss.outputs, start), column)
            self._spans.append(slice(first, len(straight)))
        self._lines = Lines(
            np.hstack(straight), fit.problems, loss.outputs, start / _FIRST_VARIANCE
        )
        self._lines.weights[..., 0] = fit.guesses
        fit.smoothers.insert(0, self._lines)
        for column, (axis, span) in enumerate(zip(self._axes, self._spans, strict=True)):
            self._lines.unshrunk[span.start - 1 : span.stop - 1] = axis.is_free
            if axis.is_free and (own := self._own(column)):  # all levels, or a monotone line
                own.unshrunk[: None if axis.knots is None else abs(axis.sign)] = True
        max_offset = np.inf if loss.is_quadratic else _MAX_LINK_OFFSET
        self._extrapolators = {
            column: Extrapolator(
                axis.knots,
                axis.overhang,
                grid.sums(fit.weights)[fit.problems, :-1],
                sample.train,
                max_offset,
            )
            for column, (axis, grid) in enumerate(zip(self._axes, self._grids, strict=True))
            if axis.knots is not None and axis.overhang
        }

    def _update_design_effect(self) -> None:
        """From the out-of-fold residuals: what the effects explain is no dependence."""
        fit, sample = self._fit, self._sample
        if sample.dependence.units is None:
            return
        weights = sample.test if sample.test.size else sample.train
        slopes = fit.compute_slopes()[..., : weights.shape[1]]
        residuals = (np.where(weights > 0, slopes, 0) * weights).sum(2).T
        design_effect = sample.dependence.compute_design_effect(residuals)
        fit.scale_weights(self._design_effect / design_effect)
        self._design_effect = design_effect

    def _extrapolate(self, selects_rates: bool) -> None:
        for column, extrapolator in self._extrapolators.items():
            values = self._values(column)[..., :-1]
            if selects_rates:
                extrapolator.select_rates(values, self._fit.compute_changed_losses)
            extrapolator.update_scores(values, self._fit.scores)

    def _add(self, smoother: Shape, *columns: int) -> None:
        self._fit.smoothers.append(smoother)
        self._columns[smoother] = columns

    def find_curves(self) -> None:
        fit, before = self._fit, np.inf
        for sweep in range(1, _MOST_SWEEPS + 1):
            if sweep in _REVISION_SWEEPS:
                self._extrapolate(selects_rates=True)
                self._update_design_effect()
            fit.learn(new_grams=sweep.bit_count() == 1)
            loss = self._sample.train[:, -1] @ fit.losses()[:, -1]
            if sweep >= _FEWEST_SWEEPS and abs(before - loss) <= _SETTLED * loss:
                break
            before = loss
        numbers = [
            n for n, axis in enumerate(self._axes) if axis.knots is not None and not axis.sign
        ]
        self._prune({(column,) for column in numbers})
        self._extrapolate(selects_rates=True)

    def find_pairs(self, named: Collection[tuple[int, int]], others: bool) -> bool:
        """Adds the `named` pairs, and any `others` that the evidence supports. Whether any."""
        fit = self._fit
        if sum(axis.can_pair for axis in self._axes) < 2:
            return False
        pairs, allowed = self._candidates(named, others)
        is_named = np.array([tuple(pair) in named for pair in pairs.tolist()])[:, None]
        used, places = np.unique(pairs, return_inverse=True)
        screen = Screen([self._axes[column] for column in used])
        for _ in range(_PAIR_ROUNDS):
            gains, variances = screen.gains(fit, places.reshape(pairs.shape))
            gains[~allowed] = -np.inf
            cut = np.sort(gains, 0)[-min(_PAIRS_A_ROUND, len(pairs))]
            chosen = allowed & (is_named | ((gains >= cut) & (gains > _LEAST_GAIN)))
            if not chosen.any():
                break
            allowed &= ~chosen
            for row in sorted(np.flatnonzero(chosen.any(1)), key=lambda row: -gains[row].max()):
                a, b = pairs[row].tolist()
                self._add_pair(a, b, chosen[row], gains[row], variances[row])
            for sweep in range(_SWEEPS_A_ROUND):
                fit.learn(new_grams=sweep == 1)
            self._prune(set(map(tuple, pairs[chosen.any(1)].tolist())) - set(named))
        return any(len(columns) == 2 for columns in self._columns.values())

    def _candidates(
        self, named: Collection[tuple[int, int]], others: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of axes (pairs, 2), and which problems may take each (pairs, L)."""
        sizes = np.array(
            [(self._values(n) ** 2).sum(0) @ axis.shares for n, axis in enumerate(self._axes)]
        )
        can_pair = np.array([axis.can_pair for axis in self._axes])[:, None]
        sizes = np.where(can_pair, sizes, -1)
        is_large = others & can_pair & ((-sizes).argsort(0).argsort(0) < _MOST_PAIRED_AXES)
        found = set(itertools.combinations(np.flatnonzero(is_large.any(1)).tolist(), 2))
        pairs = np.array(sorted(found | set(named)))
        allowed = is_large[pairs].all(1)
        allowed[[tuple(pair) in named for pair in pairs.tolist()]] = True
        return pairs, allowed

    def _add_pair(
        self, a: int, b: int, chosen: np.ndarray, gains: np.ndarray, variances: np.ndarray
    ) -> None:
        classes = self._fit.loss.outputs
        finest = max(sum(classes * side**2 <= _MOST_PAIR_NODES for side in _SIDES) - 1, 0)
        if self._axes[a].sign or self._axes[b].sign:  # such a pair has twice the features
            finest = 0
        sides = np.array(_SIDES)[np.searchsorted(_GAIN_CUTS, gains).clip(max=finest)]
        by_size: dict[tuple[int, ...], list[int]] = {}
        own = [self._axes[column].size - 1 for column in (a, b)]
        for problem in np.flatnonzero(chosen).tolist():
            side = int(sides[problem])  # what one axis does not need, the other gets
            sizes = tuple(min(own[n], max(side, side**2 // (own[1 - n] + 1))) for n in (0, 1))
            by_size.setdefault(sizes, []).append(problem)
        for sizes, problems in by_size.items():
            first, second = map(self._coarser, (a, b), sizes)
            grid = Grid(first, second)
            if (features := pair_features(first, second, grid.plain_gram)).group.size:
                shape = Surface(grid, features, np.array(problems), classes, variances[problems])
                shape.reach = self._reach
                self._add(shape, a, b)

    def _prune(self, among: Collection[tuple[int, ...]]) -> None:
        fit = self._fit
        for shape, columns in list(self._columns.items()):
            if columns in among:
                kept = shape.is_supported(fit.dispersions, _LEAST_GAIN)
                if not kept.all():
                    shape.keep(kept, fit.scores)
                if not kept.any():
                    fit.smoothers.remove(shape)
                    del self._columns[shape]

    def refit(self, strength: float) -> Trial:
        """Refits with every penalty multiplied by `strength`."""
        self._fit.penalise(strength)
        for _ in range(_SWEEPS_A_STRENGTH):
            self._fit.sweep()
        self._extrapolate(selects_rates=False)
        return self._trial()

    @contextmanager
    def restore_on_exit(self) -> Iterator[None]:
        """So that the strengths that are tried do not affect the effects that are found next."""
        offsets = [(each, each.offsets) for each in self._extrapolators.values()]
        with self._fit.restore_on_exit():
            yield
        for extrapolator, saved_offsets in offsets:
            extrapolator.offsets = saved_offsets

    def _trial(self) -> Trial:
        test, scores = self._sample.test, self._fit.scores
        losses = np.where(test > 0, self._fit.losses()[:, :-1], 0)
        held_out = scores[:, np.arange(len(test)), np.c_[test, np.zeros(len(test))].argmax(1)].T
        return Trial((test * losses).sum(0) / test.sum(0), held_out)

    def _own(self, column: int) -> Shape | None:
        return next((each for each, own in self._columns.items() if own == (column,)), None)

    def _values(self, column: int) -> np.ndarray:
        """A column's effect in each problem, (k, L, nodes)."""
        axis, span, own = self._axes[column], self._spans[column], self._own(column)
        values = np.zeros((*self._lines.weights.shape[:2], axis.size))
        if span.stop > span.start:
            values += self._lines.weights[..., span] @ axis.straight.T
        if own is not None:
            values[:, own.problems] += own.values(own.weights)
        return values

    def effects(self) -> Iterator[Effect]:
        """Those of the whole sample: one for each axis, and then the pairs."""
        fit, sample, whole = self._fit, self._sample, self._fit.problems[-1]
        curvatures = [fit.working(label).weights[:, whole] for label in range(fit.loss.outputs)]
        evidence = Evidence(
            sample.train[:, -1] / sample.train[:, -1].sum(),
            np.mean(curvatures, 0) / fit.dispersions[-1] / sample.share,
            fit.dispersions[-1] * self._weight_unit * self._design_effect,
        )
        of_lines = np.r_[0, self._lines.variances.values[-1]]
        for column, (axis, grid) in enumerate(zip(self._axes, self._grids, strict=True)):
            own, scatter = self._own(column), self._scatter(self._values(column))
            if isinstance(own, ManyLevels):
                variances = np.where(own.unshrunk, np.inf, own.variances.values[-1])
                known = np.bincount(
                    axis.positions.astype(np.int64), evidence.information, axis.size
                )
                errors = np.maximum(scatter, (known + 1 / variances + 1e-100)[:, None] ** -0.5)
                yield Effect(
                    (column,), (None,), None, evidence.dispersion / variances, errors, np.empty(0)
                )
                continue
            root = axis.straight * np.sqrt(of_lines[self._spans[column]])
            is_straight = own is None or whole not in own.problems
            is_free, bounded = np.full(root.shape[1], axis.is_free), 0
            if own is not None and not is_straight:
                root = np.hstack([root, own.features * np.sqrt(own.variances.values[-1])])
                is_free, bounded = np.r_[is_free, own.unshrunk], own.is_bounded * len(own.unshrunk)
            if axis.is_free:  # with no prior, its variance says nothing of a feature's size
                root[:, is_free] /= np.abs(root[:, is_free]).max(0)
            effect = as_ridge((column,), grid, root, evidence, bounded, is_free)
            effect = effect._replace(errors=np.maximum(scatter, effect.errors))
            if (extrapolator := self._extrapolators.get(column)) and effect.basis is not None:
                basis, covariance, slopes = extrapolator.extend_basis(
                    effect.basis, effect.covariance
                )
                effect = effect._replace(basis=basis, covariance=covariance, end_slopes=slopes)
            if is_straight and axis.knots is not None and axis.size > 3:
                assert effect.basis is not None
                ends = np.array([0, axis.size - 2])
                basis, errors = (each[[*ends, -1]] for each in (effect.basis, effect.errors))
                effect = effect._replace(kept=(ends,), basis=basis, errors=errors)
            yield effect
        for pair, columns in self._columns.items():
            if len(columns) == 2 and whole in pair.problems:
                root = pair.features * np.sqrt(pair.variances.values[-1])
                yield as_ridge(columns, pair.grid, root, evidence, pair.is_bounded * root.shape[1])

    def _scatter(self, values: np.ndarray) -> np.ndarray:
        """The jackknife's standard error over the folds, (nodes, k). Unlike one effect's own
        posterior, it shows what is uncertain because columns are correlated."""
        folds = values[:, :-1] - values[:, :-1].mean(0) * (len(values) > 1)
        if not folds.shape[1]:
            return np.zeros(values[:, 0].T.shape)
        return (folds.var(1) * (folds.shape[1] - 1) * self._sample.share).T ** 0.5
