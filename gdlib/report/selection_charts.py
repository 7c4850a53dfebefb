"""What `max_columns` chose, and what it costs."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from gdlib.model.model import Model
from gdlib.report.drawing import BLUE, GREY, Chart, short
from gdlib.steps.record import Selection

_MOST_BARS = 30


def selection_charts(model: Model, found: Selection, folds: int) -> Iterator[Chart]:
    if not found.stages:
        return
    kept = found.order[: found.kept]
    others = sorted(set(found.folds) - set(kept), key=lambda name: (-found.folds[name], name))
    names = (kept + others)[:_MOST_BARS]

    def scores(axes: Axes) -> None:
        counts = np.arange(1, len(found.stages) + 1)
        losses, errors = np.array([(stage.loss, stage.error) for stage in found.stages]).T
        axes.fill_between(counts, losses - errors, losses + errors, color=BLUE, alpha=0.15, lw=0)
        axes.plot(counts, losses, ".-", color=BLUE)
        axes.axvline(found.kept, color=GREY, linestyle="--", linewidth=1)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="columns", ylabel=model.kind.score_name)

    def choices(axes: Axes) -> None:
        colours = [BLUE if name in kept else "#b9c2ce" for name in names]
        axes.barh(range(len(names)), [found.folds.get(n, 0) for n in names], 0.7, color=colours)
        axes.set_yticks(range(len(names)), [short(name, 32) for name in names], fontsize=8)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="folds", xlim=(0, folds), ylim=(len(names) - 0.3, -0.7))

    note = "Quick fits with no pairs, each fold choosing its own columns. Dashed: this model."
    yield Chart("Score by number of columns", note, scores)
    note = "Blue: this model's, in the order chosen. A short bar is an uncertain choice."
    yield Chart("How often the folds chose each", note, choices, 1.0 + 0.17 * max(len(names), 3))
