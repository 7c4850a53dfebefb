"""Charts of what a model learnt, and of how training got there."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from gdlib.model.model import Model
from gdlib.model.summary import INTERCEPT
from gdlib.report.drawing import BLUE, GREY, ORANGE, Chart, legend_below, legend_height, short
from gdlib.steps.record import Training, Validation

_MOST_BARS = 20


def fit_charts(
    model: Model, record: Training, table: pd.DataFrame, optimum: float | None
) -> Iterator[Chart]:
    if model.effects == "linear":
        yield _coefficients(table.drop(index=INTERCEPT, errors="ignore"))
    if record.validation and any(record.validation.lambdas):
        if model.effects == "linear" or len(record.validation.lambdas) > 2:
            yield _validation_curve(model, record.validation)
        if record.validation.path:
            yield _path(model, record.validation)
    if record.solver == "sgd":
        yield _loss_by_epoch(record.history, optimum)


def _coefficients(table: pd.DataFrame) -> Chart:
    moving = table[table["importance"] > 0]  # not the references, nor aliased terms
    shown = moving.nlargest(_MOST_BARS, "importance")[::-1]
    names = (
        [f"{short(term, 20)} [{short(label, 10)}]" for term, label in shown["class"].items()]
        if "class" in shown
        else [short(term, 32) for term in shown.index]
    )
    note = "How far each term moves the training rows' scores, as a standard deviation."
    scale, whiskers = shown["importance"] / shown["coefficient"].abs(), None
    if "ci_high" in shown:
        note += " Whiskers: 95% interval."
        whiskers = (shown["ci_high"] - shown["coefficient"]) * scale
    elif "fold_deviation" in shown:
        note += " Whiskers: deviation over the folds."
        whiskers = shown["fold_deviation"] * scale

    def draw(axes: Axes) -> None:
        values = shown["coefficient"] * scale
        colours = [BLUE if value > 0 else ORANGE for value in values]
        errors = None if whiskers is None else whiskers.fillna(0)
        axes.barh(
            range(len(shown)), values, 0.7, color=colours, xerr=errors, error_kw={"linewidth": 1}
        )
        axes.set_yticks(range(len(shown)), names, fontsize=8)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.locator_params(axis="x", nbins=4)
        axes.set(xlabel="effect on the score", ylim=(-0.7, max(len(shown), 1) - 0.3))

    title = (
        "Coefficients"
        if len(shown) == len(moving)
        else f"The largest {len(shown)} of {len(table):,} coefficients"
    )
    return Chart(title, note, draw, 1.0 + 0.17 * max(len(shown), 3))


def _log_axis(axes: Axes, found: Validation, chosen: float) -> np.ndarray:
    """Lambdas to plot at; 0 has no place on this axis."""
    lambdas = np.array([penalty or np.nan for penalty in found.lambdas])
    axes.set(xscale="log", xlabel="λ", xlim=(np.nanmin(lambdas) / 1.5, np.nanmax(lambdas) * 1.5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.locator_params(axis="x", numticks=6)
    if chosen:
        axes.axvline(chosen, color=GREY, linestyle="--", linewidth=1)
    return lambdas


def _validation_curve(model: Model, found: Validation) -> Chart:
    def draw(axes: Axes) -> None:
        x = _log_axis(axes, found, model.penalty)
        scores, errors = np.array([found.scores, found.standard_errors], float)
        axes.fill_between(x, scores - errors, scores + errors, color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(x, scores, ".-", color=BLUE)
        axes.set_ylabel(model.kind.score_name)

    note = f"On the training rows, ± one standard error. Chosen: λ = {model.penalty:g}."
    return Chart("Validation curve", note, draw)


def _path(model: Model, found: Validation) -> Chart:
    terms = list(found.path)[:10]

    def draw(axes: Axes) -> None:
        x, colours = _log_axis(axes, found, model.penalty), colormaps["tab10"]
        lines = [
            axes.plot(x, np.array(found.path[term], float), color=colours(n))[0]
            for n, term in enumerate(terms)
        ]
        axes.set_ylabel("effect on the score")
        legend_below(axes, lines, terms)

    note = "The largest effects as the penalty changes. Dashed: the chosen λ."
    return Chart("Coefficient path", note, draw, legend_height(len(terms)))


def _loss_by_epoch(history: list[float], optimum: float | None) -> Chart:
    def draw(axes: Axes) -> None:
        axes.plot(
            range(1, len(history) + 1), history, ".-" if len(history) < 100 else "-", color=BLUE
        )
        if optimum is not None:
            axes.axhline(optimum, color=GREY, linestyle="--", linewidth=1)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="epoch", ylabel="objective")

    note = "The objective, summed over each epoch's batches."
    return Chart("SGD by epoch", note + " Dashed: the exact optimum." * (optimum is not None), draw)
