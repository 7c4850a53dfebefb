"""A number, date or time as one term, and the indicator that its value was missing."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Self, cast

import numpy as np
from pydantic import Field, model_validator

from gdlib.tables.missing_codes import detect_codes, mask_codes
from gdlib.tables.reading import Quantity, Reading
from gdlib.tables.rounding import round_bounds
from gdlib.tables.store import Columns, Feature, SplitTable
from gdlib.tables.survey import Extremes
from gdlib.terms.base import DenseTerms, Share, Term
from gdlib.terms.expressions import Line
from gdlib.terms.moments import Moments
from gdlib.terms.special_codes import CodeIndicators

# In training deviations past the training range. Fresh rows of a normal column all but never are.
_FAR_OUT = 3.0
_CONSTANT = 8 * np.finfo(float).eps  # a range this small, relative to the values, is rounding


class Number(DenseTerms):
    type: Quantity
    reading: Reading
    mean: float  # also what fills a missing value
    deviation: Annotated[float, Field(gt=0)]
    indicator: bool
    # Of the training rows. Format 1 did not record these.
    missing_share: Share | None
    low: float | None
    high: float | None
    special_codes: list[float] = []  # values that are labels, not measurements
    code_shares: list[Share] = []  # of the rows with each code; 0 if too few for a term

    @model_validator(mode="after")
    def _check_code_shares(self) -> Self:
        if len(self.code_shares) != len(self.special_codes):
            raise ValueError(f"{self.name} does not have a share for each special code")
        return self

    def get_measurements(self, columns: Columns) -> np.ndarray:
        """The column's values, with NaN for special codes too."""
        return mask_codes(cast(np.ndarray, columns[self.name]), self.special_codes)

    @cached_property
    def code_indicators(self) -> CodeIndicators | None:
        shares = {c: s for c, s in zip(self.special_codes, self.code_shares, strict=True) if s}
        if not shares:
            return None
        return CodeIndicators(name=self.name, codes=list(shares), shares=list(shares.values()))

    def is_far_out(self, values: np.ndarray) -> np.ndarray:
        if self.low is None or self.high is None:
            return np.zeros(len(values), bool)
        return np.fmax(self.low - values, values - self.high) > _FAR_OUT * self.deviation

    @classmethod
    def learn(cls, table: SplitTable) -> Iterator[Self | tuple[str, str]]:
        info = table.info
        features = [feature for feature in info.features if feature.type != "category"]
        moments = Moments.from_table(table, {feature.name: [] for feature in features})
        codes = _find_special_codes(table, features, moments)
        coded_moments = Moments.from_table(table, codes) if codes else moments
        for feature in features:
            source = coded_moments if feature.name in codes else moments
            position, total = source.indices[feature.name], source.total_weight
            low, high = source.low[position], source.high[position]
            blank_weight, blank_rows = moments.blanks[:, moments.indices[feature.name]]
            code_weights, code_rows = source.code_tallies[feature.name].T
            code_shares = (code_weights / info.train_weight).clip(max=1) * (
                code_rows >= info.min_count
            )
            indicator = bool(blank_rows >= info.min_count)
            varies = high - low > _CONSTANT * max(abs(low), abs(high))
            is_informative = varies or code_shares.any() or (indicator and not np.isnan(low))
            if not feature.forced and not is_informative:
                yield feature.name, "empty" if np.isnan(low) else "constant"
                continue
            is_common = tuple(source.end_counts[:, position] >= info.min_count)
            bounds = round_bounds(float(np.nan_to_num(low)), float(np.nan_to_num(high)), is_common)
            # The deviation of the column as the model sees it, with its missing values filled.
            deviation = (source.squares[position] / total) ** 0.5 if varies else 0.0
            mean = source.mean[position] if varies else np.nan_to_num(low)
            yield cls(
                name=feature.name,
                type=cast(Quantity, feature.type),
                reading=cast(Reading, feature.reading),
                mean=mean,
                deviation=deviation or max(abs(mean), 1.0),
                indicator=indicator,
                missing_share=min(blank_weight / info.train_weight, 1.0),
                low=bounds[0],
                high=bounds[1],
                special_codes=codes.get(feature.name, []),
                code_shares=code_shares.tolist(),
            )

    def terms(self) -> list[Term]:
        return [Term(self.name, self.mean, self.deviation)]

    def fill(self, out: np.ndarray, columns: Columns, centre: bool) -> None:
        np.subtract(self.get_measurements(columns), self.mean if centre else 0, out=out[0])
        if (blank := np.isnan(out)).any():
            out[blank] = 0 if centre else self.mean

    def expression(self, weights: np.ndarray) -> Line:
        return Line(self.name, self.mean, weights[0].tolist(), [0.0] * weights.shape[1])

    def format_codes(self) -> str:
        return ", ".join(f"{code:.15g}" for code in self.special_codes)

    def decision(self) -> tuple[str, str]:
        remarks = self.reading.remarks(self.type)
        if self.special_codes:
            remarks.append(f"special codes {self.format_codes()}")
        if self.missing_share:
            remarks.append(
                f"missing values filled{', with an indicator' if self.indicator else ''}"
            )
        return self.type, "; ".join(remarks)


class Indicator(DenseTerms):
    share: Share | None

    def terms(self) -> list[Term]:
        # An unrecorded share is taken as one half, so that the effect is not understated.
        return [Term(f"{self.name} (missing)", share=self.share or 0.5)]

    def fill(self, out: np.ndarray, columns: Columns, centre: bool) -> None:
        out[0] = np.isnan(cast(np.ndarray, columns[self.name]))

    def expression(self, weights: np.ndarray) -> Line:
        return Line(self.name, 0.0, [0.0] * weights.shape[1], weights[0].tolist())


def _find_special_codes(
    table: SplitTable, features: list[Feature], moments: Moments
) -> dict[str, list[float]]:
    """Those of the settings, and those that the training rows show."""
    codes = {feature.name: sorted(set(feature.special_codes or [])) for feature in features}
    extremes = {
        feature.name: Extremes()
        for feature in features
        if feature.special_codes is None
        and feature.type == "number"
        and moments.could_end_in_code(feature.name)
    }
    for batch in table.batches("train") if extremes else ():
        counts = np.ceil(batch.frequencies) if batch.frequencies is not None else None
        for name, column_extremes in extremes.items():
            values = cast(np.ndarray, batch.columns[name])
            is_present = ~np.isnan(values)
            column_extremes.add(values[is_present], None if counts is None else counts[is_present])
    codes |= {
        name: detect_codes(found.counts, table.info.min_count) for name, found in extremes.items()
    }
    return {name: column_codes for name, column_codes in codes.items() if column_codes}
