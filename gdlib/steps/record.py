"""What training found out on the way to a model. Verify, the plots and the report read it."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from gdlib import families
from gdlib.console import quoted
from gdlib.errors import GdlibError
from gdlib.families.base import Family
from gdlib.model.model import Model
from gdlib.params import ModelParams
from gdlib.tables.store import SplitTable, TableInfo, chosen_rows
from gdlib.terms.basis import Basis
from gdlib.terms.encoding import Encoding

FEWEST_SAMPLE_ROWS = 5000
# Past this many cells, scikit-learn's Newton steps outlast reading and training, as measured.
_SLOW_CELLS, _SAMPLE_CELLS = 40_000_000, 5_000_000
_SAMPLE_PRODUCTS = 4_000_000_000  # in the Hessian of curves, which have many columns
_ROW_OVERHEAD = 10  # what a row costs it besides its cells, in cells
_MOST_TERMS_TO_SAMPLE = 2000  # with more, the referee's own step has only the Hessian's diagonal
_ROWS_OF_EACH_CLASS = 10


class Validation(BaseModel):
    """From the strongest lambda to the weakest."""

    lambdas: list[float]
    scores: list[float | None]  # log loss or MSE; None where there is no finite optimum
    standard_errors: list[float | None]
    path: dict[str, list[float | None]]  # the effects of the terms that move the scores most


class Stage(BaseModel):
    """The cross-validated loss of guessing, lines, curves or pairs."""

    loss: float
    error: float

    @classmethod
    def of(cls, folds: np.ndarray) -> Self:
        return cls(loss=folds.mean(), error=folds.std(ddof=1) / len(folds) ** 0.5)


class Selection(BaseModel):
    """What `max_columns` found."""

    order: list[str]  # in which all training rows chose columns
    kept: int  # how many of those the model has
    stages: list[Stage]  # with one column, two, and so on; each fold chooses its own
    folds: dict[str, int]  # how many of them would keep each column
    optimism: float  # by how much a fold's score is flattered if all rows choose its columns


class Training(BaseModel):
    solver: Literal["auto", "sgd"]
    status: str
    passes: int
    gradient: float | None
    objective: float  # this and `history` are in the units of the family's objective
    history: list[float]
    track: list[list[float]] | None = None
    validation: Validation | None = None
    cv_loss: float | None = None
    stages: dict[str, Stage] = {}
    selection: Selection | None = None
    notices: list[str] = []
    before_refit: Model | None = None  # the fit that the test rows scored, if it is not the model
    basis: Basis | None = None  # of a model with curves
    # An exact fit to `sample_rows` of the training rows, where scikit-learn cannot hold them all.
    sample_rows: int | None = None
    sample_lambda: float | None = None
    sample_coefficients: list[list[float]] | None = None  # (1 + terms, k), standardized

    def tested(self, model: Model) -> Model:
        """The fit that never saw the test rows."""
        return self.before_refit or model

    def fitted_rows(self, table: SplitTable) -> SplitTable:
        return table.whole() if self.before_refit else table


def family_of(params: ModelParams, info: TableInfo) -> Family:
    """The model's family, if it suits the target."""
    default = families.DEFAULTS["regression" if info.labels is None else "classification"]
    family: Family = families.named(
        default if params.family == "auto" else params.family, params.power
    )
    if family.has_classes and info.labels is None:
        raise GdlibError(
            f"family is {family.name}, but {info.target!r} is read as a quantity. If its values "
            "are classes, set the data set's `task` to classification."
        )
    if not family.has_classes and info.labels is not None and info.label_values is None:
        raise GdlibError(f"family is {family.name}, but {info.target!r} holds labels, not numbers.")
    if info.exposure and not family.takes_exposure:
        able = ", ".join(name for name in families.NAMES if families.named(name).takes_exposure)
        raise GdlibError(f"`exposure` needs a family with a log link ({able}), not {family.name}.")
    if lowest := info.lowest_target:
        is_out, allowed = family.out_of_range(np.array([lowest.value]))
        if is_out.any():
            raise GdlibError(
                f"{lowest.place}, column {quoted(info.target)}: the target is {lowest.value:g}, "
                f"but family {family.name} needs values {allowed}."
            )
    return family


def sample_of_rows(table: SplitTable, count: int) -> np.ndarray:
    """That many training rows at random, and the first few of any class that they all but miss."""
    chosen, classes = chosen_rows(table.info.train_rows, count), len(table.info.labels or [])
    if not classes:
        return chosen
    labels = np.concatenate([batch.y for batch in table.taken("train", chosen)]).astype(np.int64)
    lacking = _ROWS_OF_EACH_CLASS - np.bincount(labels, minlength=classes)
    parts, start = [chosen], 0
    for batch in table.batches("train"):
        for label in np.flatnonzero(lacking > 0):
            parts.append(start + np.flatnonzero(batch.y == label)[: lacking[label]])
            lacking[label] -= len(parts[-1])
        start += len(batch)
    return np.unique(np.concatenate(parts))


def rows_that_scikit_learn_can_hold(
    info: TableInfo, encoding: Encoding, memory: int, basis: Basis | None
) -> int:
    """Within `memory`, and without taking longer than the rest of the run.

    It makes a few copies of X, and the libraries themselves take about 400 MB.
    """
    entries, dense = encoding.row_entries, encoding.dense_width
    if basis is not None:
        dense = basis.dense_width
        entries = dense + len(basis.large)
    row_bytes = 5 * (12 * entries - 4 * dense)  # sparse ones are indexed
    row_bytes += 80 * max(len(info.labels or []), 2)
    rows = (memory - 400_000_000) // row_bytes
    if basis is not None:
        rows = min(
            rows, _SAMPLE_PRODUCTS // (entries * max(len(info.labels or []) - 1, 1) + 1) ** 2
        )
    elif info.labels and len(encoding.terms) <= _MOST_TERMS_TO_SAMPLE:  # ridge is quick at any size
        row_work = (len(encoding.columns) + _ROW_OVERHEAD) * (len(info.labels) - 1)
        if info.train_rows * row_work > _SLOW_CELLS:
            rows = min(rows, _SAMPLE_CELLS // row_work)
    return min(info.train_rows, max(rows, FEWEST_SAMPLE_ROWS))
