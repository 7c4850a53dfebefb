"""With one or two features, the model and its objective can be drawn whole."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from gdlib.model.model import Model
from gdlib.report.drawing import (
    BLUE,
    GREY,
    ORANGE,
    Chart,
    choose_point_count,
    legend_below,
    legend_height,
    short,
)
from gdlib.steps.record import Training
from gdlib.tables.binning import average_bins, list_bins
from gdlib.tables.store import Batch, SplitTable

_GRID = 41
_OBJECTIVE_ROWS, _BINNED_ROWS = 2000, 20_000
_MAX_BINS_PER_AXIS = 16
_BIN_NOTE = "Each dot is the mean of a bin of training rows."


class _BinMeans(NamedTuple):
    features: np.ndarray  # (columns, bins)
    targets: np.ndarray  # (1, bins); for classes, each one's share, (classes, bins)


def plane_charts(model: Model, record: Training, table: SplitTable) -> Iterator[Chart]:
    encoding = model.encoding
    if (
        encoding.dense_width < len(encoding.terms)
        or len(encoding.columns) > 2
        or len(model.labels or []) > 10
    ):
        return
    if means := _compute_bin_means(model, table):
        yield (_line if len(encoding.columns) == 1 else _boundary)(model, means)
    if record.track and not (model.aliased or record.basis) and len(encoding.terms) <= 2:
        yield _track(model, np.array(record.track), table, table.sample("train", _OBJECTIVE_ROWS))


def _compute_bin_means(model: Model, table: SplitTable) -> _BinMeans | None:
    """None if a column is constant, or the complete rows are fewer than `min_count`."""
    rows, min_count = table.sample("train", _BINNED_ROWS), table.info.min_count
    features = np.array([each.get_measurements(rows.columns) for each in model.encoding.numbers])
    y, weights = table.targets(rows, model.labels is not None), rows.counts
    if (exposures := table.exposures(rows)) is not None:
        y, weights = y / exposures, weights * exposures
    targets = y == np.arange(len(model.labels))[:, None] if model.labels else y[None]
    observations = rows.observation_counts
    max_bins = choose_point_count(observations)
    if len(features) == 2:
        max_bins = int(np.clip((observations.sum() / min_count) ** 0.5, 1, _MAX_BINS_PER_AXIS))
    bins = [np.flatnonzero(~np.isnan(features).any(0))]
    if not (len(bins[0]) and np.ptp(features[:, bins[0]], axis=1).all()):
        return None
    for values in features:
        bins = [
            outer[inner]
            for outer in bins
            for inner in list_bins(values[outer], observations[outer], min_count, max_bins)
        ]
    if not bins:
        return None
    return _BinMeans(average_bins(features, weights, bins), average_bins(targets, weights, bins))


def _build_grid(model: Model, size: int) -> list[np.ndarray]:
    """Over the model's bounds of each column, which are rounded."""
    return [np.linspace(each.low or 0, each.high or 0, size) for each in model.encoding.numbers]


def _scores(model: Model, *values: np.ndarray) -> np.ndarray:
    columns = dict(zip(model.encoding.columns, (each.ravel() for each in values), strict=True))
    return model.unit_scores({**columns}, values[0].size)


def _format_target(model: Model) -> str:
    exposure = model.encoding.exposure
    return short(model.target) + (f" / {short(exposure.name, 20)}" if exposure else "")


def _line(model: Model, means: _BinMeans) -> Chart:
    labels = model.labels or []

    def draw(axes: Axes) -> None:
        (x,) = _build_grid(model, 100)
        fitted = model.kind.predictions(_scores(model, x))
        if len(labels) > 2:
            lines = axes.plot(x, fitted)
            legend_below(axes, lines, labels)
            for line, shares in zip(lines, means.targets, strict=True):
                axes.plot(means.features[0], shares, ".", color=line.get_color(), alpha=0.6)
        else:
            axes.plot(x, fitted[:, -1], color=ORANGE)
            axes.plot(means.features[0], means.targets[-1], "o", color=BLUE, markersize=3.5)
        axes.locator_params(nbins=6)
        axes.set(
            xlabel=short(model.encoding.columns[0]),
            ylabel="probability" if labels else _format_target(model),
        )

    return Chart("The fit", _BIN_NOTE, draw, legend_height(len(labels) * (len(labels) > 2)))


def _boundary(model: Model, means: _BinMeans) -> Chart:
    labels = model.labels or []

    def draw(axes: Axes) -> None:
        grid = np.meshgrid(*_build_grid(model, _GRID))
        scores, (x, y) = _scores(model, *grid), means.features
        if labels:
            commonest = means.targets.argmax(0)
            colours = colormaps["tab10"]
            sizes = 30 * means.targets.max(0) ** 2
            axes.scatter(x, y, s=sizes, color=colours(commonest), linewidths=0)
            proxies = [axes.plot([], "o", ms=4, color=colours(n))[0] for n in range(len(labels))]
            legend_below(axes, proxies, labels)
            for margin in _margins(model, scores):
                if margin.min() < 0 < margin.max():
                    axes.contour(
                        *grid, margin.reshape(_GRID, _GRID), [0], colors="black", linewidths=1.2
                    )
        else:
            coloured = axes.scatter(x, y, s=20, c=means.targets[0], linewidths=0)
            if np.ptp(scores):
                lines = axes.contour(
                    *grid,
                    model.kind.predictions(scores).reshape(_GRID, _GRID),
                    5,
                    colors="black",
                    linewidths=0.8,
                )
                axes.clabel(lines, fontsize=8, fmt="%.4g")
            bar = axes.figure.colorbar(coloured, label=_format_target(model))
            if bar.solids:
                bar.solids.set_rasterized(True)
        axes.locator_params(nbins=6)
        axes.set(xlabel=short(model.encoding.columns[0]), ylabel=short(model.encoding.columns[1]))

    if labels:
        note = f"{_BIN_NOTE} Its colour and size show the commonest class and its share."
        return Chart("Decision boundary", note, draw, legend_height(len(labels)))
    return Chart("The fit", f"Lines of equal prediction. {_BIN_NOTE}", draw)


def _margins(model: Model, scores: np.ndarray) -> list[np.ndarray]:
    """Functions that are zero where the decision changes."""
    if model.threshold:
        return [scores[:, 0] - np.log(model.threshold / (1 - model.threshold))]
    return [own - np.delete(scores, n, 1).max(1) for n, own in enumerate(scores.T)]


def _track(model: Model, track: np.ndarray, table: SplitTable, rows: Batch) -> Chart:
    encoding = model.encoding
    centred = encoding.is_centred(model.fit_intercept)
    X, y = (
        encoding.encode(rows.columns, len(rows), model.fit_intercept).dense,
        table.targets(rows, model.labels is not None),
    )
    intercept = model.centred_intercept if centred else model.intercept
    answer = model.weights[:, 0] * encoding.scales

    def objective(weights: np.ndarray) -> np.ndarray:
        """At each column of `weights`, with the intercept held at the model's."""
        losses, weight = (
            model.loss.value(X @ weights + intercept, y[:, None]),
            table.info.train_weight,
        )
        total = np.average(losses, 0, rows.fit_weights) * weight * model.kind.scale(weight)
        return total + model.penalty / 2 * (weights**2).sum(0)

    def draw(axes: Axes) -> None:
        reach = 1.25 * np.abs(track - answer).max() or 1.0
        steps = [np.linspace(centre - reach, centre + reach, _GRID) for centre in answer]
        names = [f"weight of {short(term, 20)}" for term in encoding.terms]
        if len(answer) == 1:
            axes.plot(steps[0], objective(steps[0][None]), color=GREY, linewidth=1)
            path, end = (track[:, 0], objective(track.T)), (answer, objective(answer[:, None]))
        else:
            grid = np.array(np.meshgrid(*steps))
            heights = objective(grid.reshape(2, -1))
            levels = np.unique(np.quantile(heights, np.linspace(0.1, 0.95, 8) ** 2))
            axes.contour(*grid, heights.reshape(_GRID, _GRID), levels, colors=GREY, linewidths=0.6)
            path, end = tuple(track.T), tuple(answer)
        axes.plot(*path, ".-" if len(track) < 200 else "-", color=BLUE, linewidth=1)
        axes.plot(*end, "*", color=ORANGE, markersize=11)
        axes.locator_params(nbins=6)
        axes.set(xlabel=names[0], ylabel=[*names, "objective"][1])

    return Chart(
        "SGD's track",
        "From the start, an epoch at a time, over the objective. Star: the model.",
        draw,
    )
