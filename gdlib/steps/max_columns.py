"""`max_columns`: which columns a model keeps, and what more or fewer of them would score."""

from collections import Counter

import numpy as np

from gdlib.console import listed
from gdlib.core.additive.axes import Axis
from gdlib.core.additive.forward import Forward
from gdlib.core.additive.search import MOST_LEVELS, Sample
from gdlib.errors import GdlibError
from gdlib.steps.effects import sample_on_axes
from gdlib.steps.job import Job
from gdlib.steps.record import Selection, Stage

_MOST_ROWS, _MOST_VALUES = 30_000, 2_000_000
_BENDS = 4
_MOST_EXTRA = 10  # columns past the limit, which are tried only to show what they would gain
_PRIOR_ROWS = 5.0  # a level's mean is shrunk as if it had this many more rows, all average
_INNER_FOLDS = 5


def choose(job: Job, with_curves: bool) -> Selection:
    names, most = job.encoding.columns, job.params.max_columns or 0
    wanted = [*job.params.unpenalised, *(name for pair in job.params.pairs for name in pair)]
    first = list(dict.fromkeys(names.index(job.encoding.used(name, "pairs")) for name in wanted))
    if len(first) > most:
        raise GdlibError(
            f"`max_columns` is {most}, but `unpenalised` and `pairs` name {len(first)} columns: "
            f"{listed([names[n] for n in first])}."
        )
    _, nodes, sample = sample_on_axes(job, min(_MOST_ROWS, _MOST_VALUES // len(names)))
    features = _Features(job, sample, [each.column for each in nodes], with_curves)
    count = min(len(names), most + min(max(most, 3), _MOST_EXTRA))

    def forward(problem: int) -> Forward:
        weights = sample.train[:, problem]
        targets = np.asarray(job.loss.expected(sample.y[:, None]), float)
        residuals = weights[:, None] * (targets - np.average(targets, 0, weights))
        dependence = sample.dependence
        unit = dependence.compute_weight_unit(weights) * dependence.compute_design_effect(residuals)
        X = features.matrix(weights / unit)
        return Forward(X, features.spans, sample.y, weights / unit, job.loss)

    whole = forward(-1).order(first, count, 0 * sample.y)
    kept = next((n for n in range(1, most) if whole.gains[n] <= 0), most)
    tests = list(enumerate(sample.test.T))
    folds = [forward(fold).order(first, count, test) for fold, test in tests]
    alike = [forward(fold).order(whole.columns, kept, test).losses[-1] for fold, test in tests]
    losses = job.score_scale * np.array([each.losses for each in folds]).reshape(-1, count)
    chosen = Counter(names[column] for each in folds for column in each.columns[:kept])
    return Selection(
        order=[names[column] for column in whole.columns],
        kept=kept,
        stages=list(map(Stage.of, losses.T)) if folds else [],
        folds=dict(chosen),
        optimism=(losses[:, kept - 1].mean() - job.score_scale * np.mean(alike)) if folds else 0,
    )


class _Features:
    """A few for each column. One of many levels has only each level's mean target."""

    def __init__(self, job: Job, sample: Sample, owners: list[str], with_curves: bool) -> None:
        self._targets = np.asarray(job.loss.expected(sample.y[:, None]), float)
        blocks: dict[str, list[np.ndarray]] = {name: [] for name in job.encoding.columns}
        units = sample.dependence.units
        self._inner_folds = (np.arange(len(sample.y)) if units is None else units) % _INNER_FOLDS
        large = {}
        for name, axis in zip(owners, sample.axes, strict=True):
            if axis.knots is None and axis.size > MOST_LEVELS:
                large[name] = axis
                blocks[name].append(self._targets)
            elif (
                with_curves or not blocks[name] or not axis.can_pair
            ):  # a date's cycles come after its trend
                shapes = axis.levels if axis.knots is None else np.hstack([axis.line, axis.blank])
                if with_curves and axis.knots is not None and axis.size > 3:
                    shapes = np.hstack([shapes, axis.bends[:, :_BENDS]])
                lower = axis.positions.astype(np.int64)
                share = (axis.positions - lower)[:, None]
                blocks[name].append(
                    (1 - share) * shapes[lower] + share * shapes[lower + (share[:, 0] > 0)]
                )
        parts = [np.ones((len(sample.y), 1)), *map(np.hstack, blocks.values())]
        ends = np.cumsum([part.shape[1] for part in parts]).tolist()
        self._X, self.spans = np.hstack(parts), list(map(slice, ends, ends[1:]))
        self._large = [
            (span, large[n]) for n, span in zip(blocks, self.spans, strict=True) if n in large
        ]

    def matrix(self, weights: np.ndarray) -> np.ndarray:
        """For training on rows of these weights. It is good until the next call."""
        for span, axis in self._large:
            self._X[:, span] = _level_means(axis, self._targets, weights, self._inner_folds)
        return self._X


def _level_means(
    axis: Axis, targets: np.ndarray, weights: np.ndarray, part: np.ndarray
) -> np.ndarray:
    """Each row's comes from other rows, so that no row explains itself."""
    levels, out = axis.positions.astype(np.int64), np.zeros_like(targets)
    centred = targets - weights @ targets / weights.sum()
    for own in range(_INNER_FOLDS):
        others = weights * (part != own)
        sums = np.array([np.bincount(levels, others * each, axis.size) for each in centred.T]).T
        means = sums / (np.bincount(levels, others, axis.size)[:, None] + _PRIOR_ROWS)
        out[part == own] = means[levels[part == own]]
    return out / (out.std(0) + 1e-300)
