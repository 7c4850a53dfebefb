"""What a model file holds. docs/model-file.md gives the format."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from gdlib import families
from gdlib.core.losses.base import Loss
from gdlib.families.base import Family
from gdlib.tables.reading import QuantityCells, Stored
from gdlib.tables.store import Units, WeightType
from gdlib.terms.encoding import Encoding
from gdlib.terms.shapes import Curve, Pair, PerClass, Shape

Count = Annotated[int | float, Field(ge=0)]  # frequency weights need not be whole
Fraction = Annotated[float, Field(ge=0, le=1)]
TimeKind = Literal["clock", "candidate", "periodic", "sequence"]  # docs/drift.md defines them


class Uncertainty(Stored):
    """In original units: the intercept's, then each term's; None where there is none."""

    kind: Literal["standard error", "fold deviation", "posterior"]
    values: list[PerClass | None]
    degrees_of_freedom: float | None = None  # None where the normal distribution applies
    method: str | None = None  # of standard errors that are not the inverse Hessian's
    of_contrasts: bool = True  # whether a level's is that of its difference from the reference


class Distribution(Stored):
    """How many rows lie below each cut. Missing values and special codes are counted apart."""

    cuts: list[float]
    below: list[Count]
    blank: Count = 0
    codes: list[Count] = []  # for each of the number's special codes
    correlation: Fraction = 0.0  # between the rows of a unit of independence

    @model_validator(mode="after")
    def _a_count_for_each_cut(self) -> Self:
        if len(self.cuts) != len(self.below):
            raise ValueError("a distribution does not have a count for each cut")
        return self


class LevelCounts(Stored):
    rows: dict[str, Count]  # of the commonest terms
    scarce: Count  # rows whose level a fresh sample would find unlisted
    correlation: Fraction = 0.0  # between the rows of a unit of independence


class Profile(Stored):
    """A sample of the training file in summary, which `gdlib drift` compares new rows with."""

    rows: Annotated[int | float, Field(gt=0)]
    numbers: dict[str, Distribution]
    categories: dict[str, LevelCounts]
    scores: list[Distribution]  # one for each of a row's scores
    effects: dict[str, tuple[list[float], list[float]]]  # what a column adds: mean and deviation
    dropped: Fraction = 0.0  # of the file's rows, those not summarised; only format 2 has any
    optimism: float  # about how far fitting has moved these rows' scores, as a share of the rows
    time_columns: dict[str, TimeKind] | None = None  # format 2 did not record them
    # The number of rows in a random row's unit of independence: in the file, and in this sample.
    unit_size: Annotated[float, Field(ge=1)] = 1.0
    sample_unit_size: Annotated[float, Field(ge=1)] = 1.0
    max_unit_share: Fraction = 0.0  # of the rows, in the largest unit; 0 if rows are independent


class Fitted(Stored):
    model_config = ConfigDict(populate_by_name=True)

    format: Literal[3]
    family: Literal[families.NAMES]  # type: ignore[valid-type]
    power: Annotated[float, Field(ge=1, le=2)] | None = None  # of a Tweedie model
    target: str
    labels: list[str] | None
    positive: str | None
    reference_label: str | None  # of three or more, the one that odds ratios are against
    class_weight: Literal["balanced"] | None  # if set, the probabilities are not calibrated
    threshold: Annotated[float, Field(gt=0, lt=1)] | None
    effects: Literal["linear", "curves", "pairs"] = "linear"
    penalty: Annotated[float, Field(ge=0, alias="lambda")]
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = 0.0
    fit_intercept: bool
    intercept: PerClass
    coefficients: dict[str, PerClass]
    curves: list[Curve] = []
    pairs: list[Pair] = []
    aliased: list[str]  # at lambda 0, terms that earlier ones determine; they are held at 0
    # The score at the numbers' means. Predictions start here, which keeps large offsets exact.
    centred_intercept: PerClass
    uncertainty: Uncertainty | None = None
    encoding: Encoding
    # How to read a labelled file.
    target_cells: QuantityCells | None = None  # None for labels that are not numbers
    relabel: dict[str, str] = {}
    weight: QuantityCells | None = None
    is_binomial: bool = False  # whether the target is a proportion, and the weight its trials
    weight_type: WeightType | None = None
    units: Units | None = None  # None if the training rows were independent
    metrics: dict[str, bool | int | float | str] = {}  # on the test rows
    profile: Profile | None = None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        classes = len(self.labels or [])
        if (classes >= 2) != self.kind.has_classes or classes != len(set(self.labels or [])):
            raise ValueError("the labels do not suit the family")
        if self.power != self.kind.power or (
            self.encoding.exposure and not self.kind.takes_exposure
        ):
            raise ValueError("the power or the exposure does not suit the family")
        if self.positive != (self.labels[1] if self.labels and classes == 2 else None):
            raise ValueError("the positive label is not the second of two")
        if self.reference_label not in ((self.labels or []) if classes > 2 else [None]):
            raise ValueError("the reference label is not one of three or more")
        if self.labels and len(self.encoding.spelling.labels or self.labels) != classes:
            raise ValueError("the labels' spellings are not one for each label")
        if not set(self.aliased) <= set(self.coefficients):
            raise ValueError("an aliased term is not one of the terms")
        if (self.threshold is None) == (classes == 2):
            raise ValueError("a threshold goes with two labels")
        if list(self.coefficients) != self.encoding.terms:
            if sorted(self.coefficients) != sorted(self.encoding.terms):
                raise ValueError("the coefficients are not those of the encoding's terms")
            self.coefficients = {term: self.coefficients[term] for term in self.encoding.terms}
        values = [self.intercept, self.centred_intercept, *self.coefficients.values()]
        for curve in self.curves:
            values += [curve.blank, *curve.values, *curve.errors]
            if curve.extrapolation:
                values += [curve.extrapolation.lower_slope, curve.extrapolation.upper_slope]
        values += [value for pair in self.pairs for row in pair.values for value in row]
        shapes = {len(value) if isinstance(value, list) else 0 for value in values}
        if shapes != {classes if classes > 2 else 0}:
            raise ValueError("a coefficient does not have a value for each class")
        self._check_shapes()
        self._check_profile()
        if self.uncertainty and len(self.uncertainty.values) != len(self.coefficients) + 1:
            raise ValueError("the uncertainty does not have a value for each term")
        parts = self.weights * self.encoding.means[:, None]
        gap = self.intercept + parts.sum(0) - self.centred_intercept
        if (np.abs(gap) > 1e-9 * (np.abs(parts).sum(0) + np.abs(self.centred_intercept))).any():
            raise ValueError("the two intercepts and the coefficients disagree")
        return self

    def _check_shapes(self) -> None:
        numbers = {each.name: each for each in self.encoding.numbers}
        levels = {each.name: set(each.names) for each in self.encoding.categories}
        curved = {curve.column for curve in self.curves}
        if curved != (set() if self.encoding.lines else set(numbers)):
            raise ValueError("the curves are not those of the encoding's numbers")
        for axis in (axis for shape in self.shapes for axis in shape.axes):
            if axis.codes or not (
                axis.column in numbers
                if axis.knots
                else set(axis.levels or []) <= levels.get(axis.column, set())
            ):
                raise ValueError(f"the nodes of {axis.name} are not in the encoding")

    def _check_profile(self) -> None:
        if (profile := self.profile) is None:
            return
        encoding, outputs = self.encoding, self.weights.shape[1]
        sizes = {len(each) for pair in profile.effects.values() for each in pair}
        if not (
            sizes | {len(profile.scores)} == {outputs}
            and profile.effects.keys() == set(encoding.inputs)
            and profile.numbers.keys() == {each.name for each in encoding.quantities}
            and profile.categories.keys() == {each.name for each in encoding.categories}
            and (profile.time_columns or {}).keys() <= set(encoding.columns)
            and all(
                len(profile.numbers[n.name].codes) == len(n.special_codes)
                for n in encoding.quantities
            )
            and all(
                profile.categories[c.name].rows.keys() <= {*c.names} for c in encoding.categories
            )
        ):
            raise ValueError("the profile is not that of the encoding's columns")

    @property
    def shapes(self) -> list[Shape]:
        return [*self.curves, *self.pairs]

    @cached_property
    def weights(self) -> np.ndarray:
        """The coefficients as (terms, k), in original units."""
        return np.array(list(self.coefficients.values())).reshape(-1, np.size(self.intercept))

    @property
    def kind(self) -> Family:
        return families.named(self.family, self.power)

    @property
    def loss(self) -> Loss:
        return self.kind.loss(len(self.labels or []))
