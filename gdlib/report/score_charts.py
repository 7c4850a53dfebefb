"""Charts of how a model does on the test rows."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from gdlib.model.measures import Scored, lifts, rankings
from gdlib.model.model import Model
from gdlib.report.drawing import (
    BLUE,
    GREY,
    Chart,
    choose_point_count,
    legend_below,
    legend_height,
    short,
)
from gdlib.steps.plots import compute_binned_curves, count_confusion
from gdlib.tables.binning import average_bins, list_bins
from gdlib.tables.store import SplitTable, chosen_rows

_MOST_CLASSES = 10
_CALIBRATION_SCORES = 1_000_000  # a sample of this size draws the same line
_UNIT = (-0.02, 1.02)
_DECILES = 10


def score_charts(model: Model, rows: Scored, table: SplitTable) -> Iterator[Chart]:
    """`rows` are the test rows of `table`. Each point stands for at least `min_count` of them."""
    indices = chosen_rows(len(rows.y), _CALIBRATION_SCORES // rows.scores.shape[1])
    sample, min_count = rows.where(indices), table.info.min_count
    observations = np.concatenate([b.observation_counts for b in table.taken("test", indices)])
    if observations.sum() < min_count:
        return

    def bin_rows(values: np.ndarray, max_bins: int) -> list[np.ndarray]:
        return list_bins(values, observations, min_count, max_bins)

    predictions = model.kind.predictions(sample.scores)
    if model.labels is None:
        if model.kind.takes_exposure:
            exposures = np.ones(len(sample.y)) if sample.offsets is None else np.exp(sample.offsets)
            bins = bin_rows(predictions[:, 0] / exposures, _DECILES)
            yield _deciles(model, sample, exposures, bins)
        bins = bin_rows(predictions[:, 0], choose_point_count(observations))
        yield from _regression_charts(model, sample, bins)
        return
    counts = np.bincount(rows.y, minlength=len(model.labels))
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
    curves: dict[str, list[np.ndarray]] = {}
    for label, ranking in rankings(rows):
        if label in commonest and 0 < counts[label] < len(rows.y):
            points = np.array([predictions[:, label], sample.y == label])
            curves[model.labels[label]] = [
                *compute_binned_curves(rows, label, ranking, min_count),
                average_bins(points, sample.weights, bin_rows(points[0], _DECILES)),
            ]
    kinds = [
        ("ROC", "Dashed: guessing.", "false positive rate", "true positive rate"),
        ("Precision and recall", "As the threshold falls.", "recall", "precision"),
        (
            "Calibration",
            "Up to ten equal bins of the rows. Dashed: perfect.",
            "predicted probability",
            "observed share",
        ),
    ]
    for position, kind in enumerate(kinds if curves else []):
        yield _unit_square(
            *kind, {label: each[position] for label, each in curves.items()}, len(model.labels) > 2
        )
    if curves and model.positive is not None and observations.sum() >= _DECILES * min_count:
        yield _lift(lifts(rows))
    yield _confusion(model, count_confusion(model, rows, min_count), commonest)


def _lift(values: np.ndarray) -> Chart:
    def draw(axes: Axes) -> None:
        axes.bar_label(axes.bar(range(1, 11), values, 0.7, color=BLUE), fmt="%.2f", fontsize=7)
        axes.axhline(1, color=GREY, linestyle="--", linewidth=1, zorder=0)
        axes.set(
            xticks=range(1, 11), xlabel="tenth of the test rows, likeliest first", ylabel="lift"
        )

    return Chart("Lift by decile", "Each tenth's share of positives, over that of all rows.", draw)


def _unit_square(
    title: str, note: str, x: str, y: str, curves: dict[str, np.ndarray], several: bool
) -> Chart:
    def draw(axes: Axes) -> None:
        if "Dashed" in note:
            axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
        lines = [
            axes.plot(
                *points,
                "o-" if title == "Calibration" else "-",
                markersize=3,
                color=colormaps["tab10"](n) if several else BLUE,
            )[0]
            for n, points in enumerate(curves.values())
        ]
        axes.set(xlabel=x, ylabel=y, xlim=_UNIT, ylim=_UNIT)
        if several:
            legend_below(axes, lines, list(curves))

    return Chart(
        title,
        note + " Each class against the rest." * several,
        draw,
        legend_height(len(curves) * several),
    )


def _confusion(model: Model, totals: np.ndarray, shown: np.ndarray) -> Chart:
    counts, labels = totals[np.ix_(shown, shown)], model.labels or []
    names = [short(labels[label], 14) for label in shown]

    def draw(axes: Axes) -> None:
        axes.pcolormesh(counts, cmap="Blues", vmin=0, vmax=1.8 * counts.max() or 1)
        for (actual, predicted), count in np.ndenumerate(counts):
            text = f"{count / 1000:.0f}k" if count >= 10_000 and len(names) > 5 else f"{count:,.0f}"
            axes.text(
                predicted + 0.5,
                actual + 0.5,
                text,
                ha="center",
                va="center",
                fontsize=9 if len(names) < 6 else 6,
            )
        middles = np.arange(len(names)) + 0.5
        axes.set_xticks(middles, names, rotation=90 * (len(names) * max(map(len, names)) > 32))
        axes.set_yticks(middles, names)
        axes.set(xlabel="predicted", ylabel="actual", ylim=(len(names), 0))

    note = (
        f"At a threshold of {model.threshold:g}." if model.threshold else "By the likeliest class."
    )
    note += f" The {len(shown)} commonest classes." * (len(shown) < len(labels))
    return Chart("Confusion matrix", note, draw, 3.2 + 0.12 * max(len(names) - 3, 0))


def _deciles(model: Model, rows: Scored, exposures: np.ndarray, bins: list[np.ndarray]) -> Chart:
    exposure, expected = model.encoding.exposure, model.kind.predictions(rows.scores)[:, 0]
    *means, mean_exposures = average_bins(
        np.array([rows.y, expected, exposures]), rows.weights, bins
    )
    actual, predicted = means / mean_exposures

    def draw(axes: Axes) -> None:
        positions = range(1, len(bins) + 1)
        axes.bar(positions, actual, 0.7, color="#b9c2ce")
        axes.plot(positions, predicted, "o-", markersize=4, color=BLUE)
        unit = short(model.target, 20) + (f" / {short(exposure.name, 20)}" if exposure else "")
        name = "tenth" if len(bins) == _DECILES else "bin"
        axes.set(xticks=positions, xlabel=f"{name} of the test rows, by prediction", ylabel=unit)

    return Chart("Actual against expected", "Bars: actual. Line: expected.", draw)


def _regression_charts(model: Model, rows: Scored, bins: list[np.ndarray]) -> Iterator[Chart]:
    predictions = model.kind.predictions(rows.scores)[:, 0]
    errors = rows.y - predictions
    predicted, residuals, squares = average_bins(
        np.array([predictions, errors, errors**2]), rows.weights, bins
    )
    deviations = np.sqrt((squares - residuals**2).clip(0))

    def draw_actual(axes: Axes) -> None:
        axes.plot(predicted + residuals, predicted, "o", color=BLUE, markersize=4)
        axes.axline((predicted.mean(),) * 2, slope=1, color=GREY, linestyle="--", linewidth=1)
        axes.locator_params(nbins=6)
        axes.set(xlabel=f"actual {short(model.target)}", ylabel="predicted")

    def draw_residuals(axes: Axes) -> None:
        axes.errorbar(predicted, residuals, deviations, fmt="o", color=BLUE, ms=4, elinewidth=0.7)
        axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
        axes.locator_params(nbins=6)
        axes.set(xlabel="predicted", ylabel="actual - predicted")

    note = "Means of the test rows, binned by prediction."
    yield Chart("Predicted against actual", f"{note} Dashed: perfect.", draw_actual)
    note += " Whiskers: one standard deviation. A pattern is something that the model misses."
    yield Chart("Residuals", note, draw_residuals)
