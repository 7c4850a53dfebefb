"""Reads a new file, and counts its rows in the cells of a model's profile."""

from typing import Any, cast

import numpy as np

from gdlib.console import listed, log, quoted
from gdlib.errors import GdlibError
from gdlib.model.contributions import rows_at_a_time
from gdlib.model.new_rows import NewBatch, NewRows
from gdlib.model.schema import Profile
from gdlib.model.scoring import Scoring
from gdlib.model.shares import assign_cells, compute_effects_and_scores, thin_counts
from gdlib.model.time_columns import compute_latest_plausible, is_period_label
from gdlib.model.unit_codes import UnitReader
from gdlib.params import PredictParams
from gdlib.tables.cells import CellError
from gdlib.tables.levels import Coded
from gdlib.tables.store import Columns
from gdlib.tables.ties import factorize
from gdlib.terms.category import Category
from gdlib.terms.number import Number

_MAX_UNSAMPLED_ROWS = 30_000  # past these, the sampling rate falls as 1 / rows read
# Units that tie in features may be this many times training's size. A column that has become
# constant would otherwise merge all rows into one unit, and so hide its own drift.
_MAX_UNIT_GROWTH = 5


class NewCounts:
    """Estimated totals over a file. Keys of `cells` are column names, or the index of a score."""

    def __init__(self, model: Scoring, profile: Profile) -> None:
        self._model, self._profile = model, profile
        self.row_count, self.total = 0, 0.0  # a frequency weight counts towards `total`
        self.cuts = {each.name: self._list_cuts(each) for each in model.encoding.quantities}
        self.cells: dict[str | int, Any] = dict.fromkeys(model.encoding.inputs, 0)
        self.cells |= dict.fromkeys(range(len(profile.scores)), 0)
        self.ranges: dict[str, tuple[float, float]] = {}  # of the time columns' measurements
        self.moments = np.zeros((2, len(model.encoding.inputs), len(profile.scores)))
        self.max_unit_share = 0.0  # 0 unless a column other than a feature identifies the units
        self._independent_squares = self._unit_squares = 0.0

    def read_table(self, table: Any, params: PredictParams) -> None:
        model, random = self._model, np.random.default_rng(0)
        rows = NewRows(model.encoding, table, params, (), False)
        weight_name, unit_reader = self._request_frequencies(rows), self._request_units(rows)
        unit_hashes, unit_weights, unidentified = [], [], np.zeros(2)
        for batch in rows.batches(max(rows_at_a_time(model), _MAX_UNSAMPLED_ROWS)):
            self.row_count += batch.rows
            fraction = min(_MAX_UNSAMPLED_ROWS / self.row_count, 1.0)
            with rows.source.naming_the_cell(weight_name or "", batch.first_row):
                counts = thin_counts(_read_frequencies(batch, weight_name), fraction, random)
            (indices,) = counts.nonzero()
            weights = counts[indices] / fraction
            self._independent_squares += weights.sum() / fraction
            for start in range(0, len(indices), step := rows_at_a_time(model)):
                chunk = indices[start : start + step]
                columns = {name: batch.columns[name][chunk] for name in model.encoding.inputs}
                self._add_rows(columns, weights[start : start + step])
            is_known = np.zeros(len(indices), bool)
            if unit_reader and (hashes := unit_reader.hash_rows(batch)) is not None:
                is_known = hashes[indices] != batch.first_row + indices  # a blank key's hash
                unit_hashes.append(hashes[indices][is_known])
                unit_weights.append(weights[is_known])
            unidentified += weights[~is_known].sum(), (weights[~is_known] ** 2).sum()
        if not self.row_count:
            raise GdlibError(f"{rows.source.label} has a header but no rows.")
        if not self.total:
            raise GdlibError(f"Every row of {rows.source.label} has a weight of 0.")
        # Rows of unknown units are assumed to come in units of training's size.
        assumed = self._profile.unit_size * unidentified[0]
        self._unit_squares = min(max(assumed, unidentified[1]), unidentified[0] ** 2)
        if unit_hashes:
            self._add_units(np.hstack(unit_hashes), np.hstack(unit_weights))

    def compute_effective_size(self, correlation: float) -> float:
        """The number of independent rows whose shares would vary as much as this file's."""
        excess = max(self._unit_squares - self._independent_squares, 0)
        return self.total**2 / (self._independent_squares + correlation * excess)

    def _request_frequencies(self, rows: NewRows) -> str | None:
        weight = self._model.weight
        if weight is None or self._model.weight_type != "frequency":
            return None
        if rows.source.find(weight.name) is None:
            label, name = rows.source.label, quoted(weight.name)
            log.warning("%s has no weight column %s, so each row counts once.", label, name)
            return None
        rows.also_read(weight.name, "the weight", weight)
        return weight.name

    def _request_units(self, rows: NewRows) -> UnitReader | None:
        names = self._model.units.columns if self._model.units else []
        if absent := [name for name in names if rows.source.find(name) is None]:
            log.warning(
                "%s lacks %s, so each subject is assumed to have %.3g rows, as in training.",
                rows.source.label,
                listed(absent),
                self._profile.unit_size,
            )
            return None
        return UnitReader(self._model, rows)

    def _add_units(self, hashes: np.ndarray, weights: np.ndarray) -> None:
        sizes, units = np.bincount(factorize(hashes), weights), self._model.units
        squares = float(sizes @ sizes)
        if units and units.columns and set(units.columns).isdisjoint(self._model.encoding.inputs):
            self.max_unit_share = sizes.max(initial=0) / self.total
        else:
            max_size = _MAX_UNIT_GROWTH * self._profile.unit_size
            squares = min(squares, weights @ weights + max_size * weights.sum())
        self._unit_squares += squares

    def _list_cuts(self, number: Number) -> list[float]:
        """The profile's, and for a time column one more, beyond which time cannot have taken it."""
        cuts = self._profile.numbers[number.name].cuts
        if cuts and number.name in (self._profile.time_columns or {}):
            return [*cuts, compute_latest_plausible(number, cuts[-1])]
        return cuts

    def _add_rows(self, columns: Columns, weights: np.ndarray) -> None:
        encoding, time_columns = self._model.encoding, self._profile.time_columns or {}

        def add_values(key: str | int, values: Any, cuts: list[float], codes: list[float]) -> None:
            cells = assign_cells(values, cuts, codes)
            self.cells[key] += np.bincount(cells, weights, len(cuts) + 2 + len(codes))

        for number in encoding.quantities:
            name = number.name
            add_values(name, columns[name], self.cuts[name], number.special_codes)
            if name in time_columns:
                values = np.r_[number.get_measurements(columns), self.ranges.get(name, [])]
                self.ranges[name] = np.fmin.reduce(values), np.fmax.reduce(values)
        for category in encoding.categories:
            cells = self._assign_levels(category, cast(Coded, columns[category.name]))
            self.cells[category.name] += np.bincount(cells, weights, len(category.names) + 2)
        effects, scores = compute_effects_and_scores(
            self._model, columns, len(weights), time_columns
        )
        for output, distribution in enumerate(self._profile.scores):
            add_values(output, scores[:, output], distribution.cuts, [])
        self.moments += [np.einsum("jnk,n->jk", effects**power, weights) for power in (1, 2)]
        self.total += weights.sum()

    def _assign_levels(self, category: Category, column: Coded) -> np.ndarray:
        """Each row's term; after the terms come a period's label, and no term."""
        marks, size = self._model.encoding.spelling.missing, len(category.names)
        cells = category.lookup(column.levels, marks) % (size + 2)
        if (self._profile.time_columns or {}).get(category.name) == "sequence":
            cells[np.flatnonzero(list(map(is_period_label, column.levels)))] = size
        return cells[column.codes]


def _read_frequencies(batch: NewBatch, name: str | None) -> np.ndarray:
    """A row with a blank weight counts once, as in the profile."""
    if name is None:
        return np.ones(batch.rows)
    weights = cast(np.ndarray, batch.columns[name])
    if (is_negative := weights < 0).any():
        row = int(is_negative.argmax())
        raise CellError(row, f"{weights[row]:g}", "is not a weight of 0 or more")
    return np.nan_to_num(weights, nan=1.0)
