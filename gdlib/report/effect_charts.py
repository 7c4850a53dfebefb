"""What each step gained, the columns and pairs by importance, and a picture of each."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import cast

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from gdlib.model.contributions import contributions, effect_names
from gdlib.model.model import Model
from gdlib.report.drawing import (
    BLUE,
    GREY,
    ROUNDING_ERROR,
    Chart,
    legend_below,
    legend_height,
    short,
)
from gdlib.steps.record import Training
from gdlib.tables.binning import choose_bin_starts
from gdlib.tables.missing_codes import mask_codes
from gdlib.tables.store import Batch, SplitTable, TableInfo
from gdlib.terms.category import Category
from gdlib.terms.nodes import Nodes, date_part
from gdlib.terms.shapes import Curve, Pair, Placed

MOST_PICTURES = 30
_MOST_BARS, _MOST_LEVELS, _MOST_CLASSES, _MOST_TICKS = 20, 15, 10, 12
_SAMPLE_CELLS, _MOST_SAMPLE_ROWS = 5_000_000, 20_000
_MAX_CODES, _HISTOGRAM_BINS = 6, 40
_MARGIN_FRACTION, _CODE_SPACING = 0.08, 0.17  # of a curve's range, on the horizontal axis
_MAX_STATED_REACH = 100  # in ranges of the column; a longer extrapolation is in effect endless
_BAND = 1.96  # standard errors
_STEPS = {"guessing": "guessing", "linear": "lines", "curves": "curves", "pairs": "pairs"}
_CYCLES = {
    "weekday": dict(enumerate(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])),
    "month": dict(enumerate("JFMAMJJASOND", 1)),
}


def effect_charts(model: Model, record: Training, table: SplitTable) -> Iterator[Chart]:
    names = effect_names(model)[: len(model.encoding.columns) + len(model.pairs)]
    cells = len(names) * model.weights.shape[1]
    rows = table.sample("train", min(max(_SAMPLE_CELLS // cells, 100), _MOST_SAMPLE_ROWS))
    squares = (contributions(model, rows.columns, len(rows))[: len(names)] ** 2).mean(2)
    sizes = np.sqrt(squares @ rows.counts / rows.counts.sum())
    tolerance = ROUNDING_ERROR * sizes.max()
    sizes[sizes < tolerance] = 0
    order = np.argsort(-sizes, kind="stable").tolist()
    if record.stages:
        yield _steps(model, record)
    yield _importance([names[n] for n in order], sizes[order])
    pictures = _Pictures(model, rows, table.info, tolerance)
    for place in order[:MOST_PICTURES]:
        if place >= len(model.encoding.columns):
            yield pictures.pair(model.pairs[place - len(model.encoding.columns)])
        elif place >= len(model.encoding.numbers):
            yield pictures.levels(model.encoding.category(names[place]))
        else:
            own = [curve for curve in model.curves if curve.column == names[place]]
            yield from map(pictures.curve, own or [_build_zero_curve(model, place)])


def _steps(model: Model, record: Training) -> Chart:
    stages = record.stages

    def draw(axes: Axes) -> None:
        losses = [stage.loss for stage in stages.values()]
        colours = [BLUE if name == model.effects else "#b9c2ce" for name in stages]
        errors = [stage.error for stage in stages.values()]
        bars = axes.barh([_STEPS[name] for name in stages], losses, 0.6, xerr=errors, color=colours)
        axes.bar_label(bars, [f"{loss:.4g}" for loss in losses], padding=4, fontsize=8)
        axes.locator_params(axis="x", nbins=4)
        axes.margins(x=0.22)
        axes.invert_yaxis()
        axes.set_xlabel(model.kind.score_name)

    note = "Cross-validated on the training rows; shorter is better. Blue: this model."
    return Chart("What each step gained", note, draw, 2.2)


def _importance(names: list[str], sizes: np.ndarray) -> Chart:
    count = min(len(names), _MOST_BARS)

    def draw(axes: Axes) -> None:
        axes.barh(range(count), sizes[:count], 0.7, color=BLUE)
        axes.set_yticks(range(count), [short(name, 32) for name in names[:count]], fontsize=8)
        axes.locator_params(axis="x", nbins=4)
        axes.set(xlabel="effect on the score", ylim=(count - 0.3, -0.7))

    note = "The standard deviation of what each adds to the training rows' scores."
    title = "Columns by importance" + f": {count} of {len(names):,}" * (count < len(names))
    return Chart(title, note, draw, 1.0 + 0.17 * max(count, 3))


def _build_zero_curve(model: Model, index: int) -> Curve:
    """For a number whose whole effect is in linear terms, which `_Pictures.curve` adds."""
    number, zeros = model.encoding.numbers[index], [0.0] * model.weights.shape[1]
    knots = sorted({cast(float, number.low), cast(float, number.high)})
    values = [zeros] * len(knots)
    shape = {"values": values, "blank": zeros, "errors": values, "importance": zeros}
    return Curve.model_validate({"column": number.name, "knots": knots, **shape})


def _avoid_codes(values: np.ndarray, codes: list[float], width: float) -> np.ndarray:
    """Moves each of `values` that equals a special code by a negligible part of `width`."""
    return np.where(np.isnan(mask_codes(values, codes)), values + 1e-3 * width, values)


def _sum_bins(counts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each of `counts`, the total of its bin. The first of `starts` is 0."""
    return np.add.reduceat(counts, starts).repeat(np.diff(starts, append=len(counts)))


class _Pictures:
    def __init__(self, model: Model, rows: Batch, info: TableInfo, tolerance: float) -> None:
        """Effects smaller than `tolerance` are shown as 0."""
        self._model, self._rows, self._tolerance = model, rows, tolerance
        self._train_weight, self._min_count = info.train_weight, info.min_count
        self._placed = Placed(model.encoding, rows.columns)
        self._types = {number.name: number.type for number in model.encoding.numbers}
        self._classes = (model.labels or [])[:_MOST_CLASSES] if model.weights.shape[1] > 1 else []
        self._unit = short(model.kind.score_unit.format(model.positive or model.target), 36)
        if self._classes:
            self._unit = "each class's score"

    def _colours(self) -> list[object]:
        return [colormaps["tab10"](n) for n in range(len(self._classes))] or [BLUE]

    def _text(self, axis: Nodes, value: float) -> str:
        if axis.part in _CYCLES:
            return _CYCLES[axis.part].get(round(value), "")
        if axis.part is None and self._types[axis.column] == "date":
            return str(date(1970, 1, 1) + timedelta(int(value)))
        if self._types[axis.column] == "time":
            return f"{value // 3600:.0f}:{value % 3600 // 60:02.0f}"
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"

    def _clear_rounding_errors(self, effects: np.ndarray) -> np.ndarray:
        return np.where(np.abs(effects) <= self._tolerance, 0.0, effects)

    def _compute_effects(self, curve: Curve, values: np.ndarray) -> np.ndarray:
        """What the curve and its column's linear, blank and code terms add; (values, k)."""
        model, columns = self._model, {curve.column: values}
        effects = Placed(model.encoding, {**columns}).values(*curve.grid)
        for part, span in model.encoding.spans:
            if part.name == curve.column and curve.part is None:
                weights, marks = model.weights[span], model.encoding.spelling.missing
                effects += part.scores({**columns}, marks, weights) - part.centre @ weights
        return self._clear_rounding_errors(effects)

    def _compute_histogram(self, curve: Curve) -> tuple[np.ndarray, np.ndarray]:
        """Densities and edges. Equal bins over the knots are merged until they hold `min_count`."""
        knots, number = np.array(curve.knots), self._model.encoding.get_number(curve.column)
        values = date_part(number.get_measurements(self._rows.columns), curve.part)
        edges = np.linspace(knots[0], knots[-1], _HISTOGRAM_BINS + 1)
        if curve.part or len(knots) == 1:
            edges = np.arange(knots[0] - 0.5, knots[-1] + 1)
        observations = self._rows.observation_counts
        counts = np.histogram(values.clip(knots[0], knots[-1]), edges, weights=observations)[0]
        indices = np.arange(len(counts))
        starts = choose_bin_starts(indices, counts, self._min_count, int(counts.sum()) + 1)
        if not len(starts):
            return np.zeros(1), edges[[0, -1]]
        # A bin that is large enough alone keeps its own width, apart from empty bins before it.
        is_alone = (counts >= self._min_count) & (counts == _sum_bins(counts, starts))
        starts = np.union1d(starts, np.r_[indices[is_alone], indices[is_alone] + 1])
        starts = starts[starts < len(counts)]
        edges = np.r_[edges[starts], edges[-1]]
        return np.add.reduceat(counts, starts) / np.diff(edges), edges

    def _describe_extrapolation(self, curve: Curve, is_straight: bool) -> str:
        if is_straight:
            return "Dashed: beyond the data, the line continues."
        if (extrapolation := curve.extrapolation) is None:
            return "Dashed: beyond the data, it is flat."
        unit = {"date": " days", "time": " seconds"}.get(self._types[curve.column], " units")
        reach = extrapolation.reach
        distance = f"{reach:,.0f}" if 100 <= reach < 1e9 else f"{reach:.2g}"
        slopes = np.array([extrapolation.lower_slope, extrapolation.upper_slope]).reshape(2, -1)
        lower, upper = self._clear_rounding_errors(slopes * reach).any(1)
        if not (lower or upper):
            return "Dashed: beyond the data, it is flat."
        sides = "beyond" if lower and upper else "below" if lower else "above"
        text = f"Dashed: {sides} the data, it continues straight"
        if reach < _MAX_STATED_REACH * np.ptp(curve.knots or []):
            text += f" for {distance}{unit}, and is then flat"
        return text + ("." if lower and upper else "; at the other end it is flat.")

    def curve(self, curve: Curve) -> Chart:
        number, knots = self._model.encoding.get_number(curve.column), np.array(curve.knots)
        width = float(np.ptp(knots)) or 1.0
        values = self._clear_rounding_errors(curve.table[:-1])
        errors = self._clear_rounding_errors(_BAND * np.reshape(curve.errors, values.shape))
        codes: list[float] = []
        tails: list[np.ndarray] = []
        if curve.part is None:
            # A special code may equal an end knot, and the line must not take its effect there.
            values = self._compute_effects(curve, _avoid_codes(knots, number.special_codes, width))
            steps = np.linspace(0, _MARGIN_FRACTION * width, 5)
            tails = [knots[0] - steps, knots[-1] + steps]
            codes = number.code_indicators.codes[:_MAX_CODES] if number.code_indicators else []
        blank, *code_effects = self._compute_effects(curve, np.array([np.nan, *codes]))
        code_positions = knots[-1] + width * (0.05 + _CODE_SPACING * np.arange(1, len(codes) + 1))

        def draw(axes: Axes) -> None:
            lines, behind = [], axes.twinx()
            densities, edges = self._compute_histogram(curve)
            behind.stairs(densities, edges, fill=True, color="#dde1e7")
            behind.set(ylim=(0, 5 * densities.max() or 1), zorder=-1)
            behind.set_axis_off()
            axes.patch.set_visible(False)
            axes.axhline(0, color=GREY, linewidth=0.6)
            for index, colour in enumerate(self._colours()):
                line, error = values[:, index], errors[:, index]
                axes.fill_between(knots, line - error, line + error, color=colour, alpha=0.17, lw=0)
                lines += axes.plot(knots, line, "o-" if curve.part else "-", ms=3, color=colour)
                for x in tails:
                    y = self._compute_effects(curve, _avoid_codes(x, number.special_codes, width))
                    axes.plot(x, y[:, index], "--", lw=1, color=colour)
                axes.plot(code_positions, [e[index] for e in code_effects], "D", ms=5, color=colour)
            axes.locator_params(nbins=5)
            if curve.part in _CYCLES:
                axes.set_xticks(knots, [self._text(curve, knot) for knot in knots])
            elif codes or (self._types[curve.column] != "number" and curve.part is None):
                ticks = np.linspace(knots[0], knots[-1], 3)
                if self._types[curve.column] == "number":
                    ticks = np.array(MaxNLocator(4).tick_values(knots[0], knots[0] + width))
                    ticks = ticks[(ticks >= knots[0]) & (ticks <= knots[-1])]
                labels = [self._text(curve, tick) for tick in ticks]
                labels += [f"code\n{code:.15g}" for code in codes]
                axes.set_xticks([*ticks, *code_positions], labels, fontsize=8 if codes else None)
            if codes:
                axes.axvline(knots[-1] + 1.5 * _MARGIN_FRACTION * width, color=GREY, lw=0.6)
            axes.set(xlabel=short(curve.name), ylabel=self._unit)
            if self._classes:
                legend_below(axes, lines, self._classes)

        notes = ["Against the average row."]
        if errors.any():
            notes.append("Band: 95% interval.")
        notes.append("Grey: where the rows are.")
        if tails:
            notes.append(self._describe_extrapolation(curve, self._model.encoding.lines))
        if not self._classes:
            pairs = zip(codes, code_effects, strict=True)
            notes += [f"Code {code:.15g} adds {effect[0]:.3g}." for code, effect in pairs]
            if blank[0] and number.missing_share:
                notes.append(f"A blank adds {blank[0]:.3g}.")
        return Chart(curve.name, " ".join(notes), draw, legend_height(len(self._classes)) - 0.5)

    def levels(self, category: Category) -> Chart:
        model = self._model
        span = next(span for part, span in model.encoding.spans if part is category)
        shares, values = np.array(category.shares), model.weights[span]
        values, errors = self._clear_rounding_errors(values - shares @ values), 0 * values
        if model.uncertainty and model.uncertainty.kind == "posterior":
            errors += _BAND * np.reshape(np.array(model.uncertainty.values[1:][span]), values.shape)
        shown = np.argsort(-shares * (values**2).sum(1), kind="stable")[:_MOST_LEVELS]
        shown = shown[np.argsort(-values[shown, 0], kind="stable")]
        rows = shares * self._train_weight
        names = [f"{short(category.names[n], 20)} ({rows[n]:,.0f})" for n in shown]

        def draw(axes: Axes) -> None:
            colours, dots = self._colours(), []
            for n, colour in enumerate(colours):
                places = np.arange(len(shown)) + 0.7 * ((n + 0.5) / len(colours) - 0.5)
                own, error = values[shown, n], errors[shown, n]
                dots.append(axes.errorbar(own, places, None, error, "o", ms=4, lw=1, color=colour))
            axes.axvline(0, color=GREY, linewidth=0.6)
            axes.set_yticks(range(len(shown)), names, fontsize=8)
            axes.locator_params(axis="x", nbins=4)
            axes.set(xlabel=self._unit, ylim=(len(shown) - 0.4, -0.6))
            if self._classes:
                legend_below(axes, dots, self._classes)

        note = "Against the average row, with each level's training rows."
        note += " Whiskers: 95% interval." * bool(errors.any())
        note += f" The {len(shown)} of {len(shares):,} that matter most." * (
            len(shown) < len(shares)
        )
        height = (
            legend_height(len(self._classes)) - 2.2 + (0.3 if self._classes else 0.2) * len(shown)
        )
        return Chart(category.name, note, draw, max(height, 1.8))

    def pair(self, pair: Pair) -> Chart:
        shape = [axis.size for axis in pair.axes]
        shares = self._placed.shares(pair.axes, self._rows.counts).reshape(shape)
        label = int(np.argmax(pair.importance))
        counts = np.zeros(shares.size)  # of the rows that each node's value applies to
        for nodes, share in self._placed.corners(pair.axes):
            counts += np.bincount(nodes, self._rows.observation_counts * (share > 0), len(counts))
        is_shown = counts.reshape(shape) >= min(self._min_count, counts.max())
        table = self._clear_rounding_errors(pair.table[:, label]).reshape(shape)
        values = np.where(is_shown, table, np.nan)
        used = [np.flatnonzero(is_shown.any(1 - n)) for n in (0, 1)]
        # The odd corner with hardly a row must not wash out the rest.
        sizes, weights = np.abs(values[is_shown]), shares[is_shown]
        limit = np.quantile(sizes, 0.99, weights=weights, method="inverted_cdf") or 1.0
        across = int(bool(pair.axes[1].knots) and (not pair.axes[0].knots or shape[1] > shape[0]))

        def draw(axes: Axes) -> None:
            cells = values[np.ix_(*used)]
            colours = colormaps["RdBu"].with_extremes(bad="#c9cdd3")
            mesh = axes.imshow(
                cells if across else cells.T,
                colours,
                vmin=-limit,
                vmax=limit,
                aspect="auto",
                origin="lower",
                interpolation="none",
            )
            self._label(axes.xaxis, pair.axes[across], used[across], 60)
            self._label(axes.yaxis, pair.axes[1 - across], used[1 - across], 0)
            unit = (
                f"score of {short(self._model.labels[label], 20)}"
                if self._model.labels and self._classes
                else self._unit
            )
            axes.figure.colorbar(mesh, label=unit)

        note = "What the two add together, beyond their own effects."
        note += f" Grey: fewer than {self._min_count} rows."
        return Chart(pair.name, note, draw, 3.4)

    def _label(self, side: Axis, axis: Nodes, nodes: np.ndarray, rotation: int) -> None:
        names = [short(level, 14) for level in axis.levels or []] + ["(other)"]
        if axis.knots:
            names = [self._text(axis, knot) for knot in axis.knots] + ["(blank)"]
        step = -(-len(nodes) // (_MOST_TICKS * (1 if axis.knots else 2)))
        places = np.arange(len(nodes))[::-1][::step]
        side.set_ticks(places, [names[n] for n in nodes[places]], fontsize=7, rotation=rotation)
        side.set_label_text(short(axis.name))
