"""One model's training: its rows, its settings, and what follows from the two."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from gdlib.core.data.rows import Ranks, Rows
from gdlib.core.devices import FIT_PASSES, SWEEP_PASSES, resolve_device
from gdlib.core.losses.base import Loss
from gdlib.core.solvers.selection import Curve
from gdlib.core.solvers.solution import Solution
from gdlib.families.base import Family
from gdlib.params import ModelParams
from gdlib.steps.record import Validation, family_of
from gdlib.steps.training_rows import training_rows
from gdlib.tables.store import Feature, SplitTable
from gdlib.terms.basis import Basis
from gdlib.terms.encoding import Encoding

SEPARATED_BY_UNPENALISED = (
    "No finite optimum exists: an `unpenalised` column separates the outcomes, in all rows or in "
    "some (such as a level with one outcome), so its weights would grow without end."
)


@dataclass
class Job:
    table: SplitTable
    encoding: Encoding
    params: ModelParams
    memory: int
    ranks: Ranks

    @cached_property
    def family(self) -> Family:
        return family_of(self.params, self.table.info)

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self.table.info.features}

    @cached_property
    def labels(self) -> list[str] | None:
        return self.table.info.labels if self.family.has_classes else None

    @cached_property
    def loss(self) -> Loss:
        return self.family.loss(len(self.labels or []))

    @cached_property
    def totals(self) -> tuple[float, float]:
        """The target's mean, and the total weight that the objective sees."""
        return self.table.totals(self.family)

    @cached_property
    def score_scale(self) -> float:
        """Turns the core's mean loss, which an exposure weights, into the family's score."""
        info = self.table.info
        return self.family.score_scale * (
            self.totals[1] / info.train_weight if info.exposure else 1
        )

    @cached_property
    def device(self) -> torch.device:
        entries = self.table.info.train_rows * self.encoding.row_entries
        is_exact = self.params.solver != "sgd"
        pass_count = FIT_PASSES if isinstance(self.params.lambda_, float) else SWEEP_PASSES
        return resolve_device(self.params.device, entries if is_exact else None, pass_count)

    def alpha(self, lambda_: float, rows: Rows) -> float:
        return float(self.family.alpha(lambda_, float(rows.total_weight)))

    def rows(self, columns: np.ndarray | Basis, only: np.ndarray | None = None) -> Rows:
        """`columns` is which of the encoding's terms to use, or the basis of curves."""
        return training_rows(
            self.table,
            self.encoding,
            columns,
            family=self.family,
            intercept=self.params.intercept,
            centre=self.params.solver != "sgd",
            device=self.device,
            ranks=self.ranks,
            memory=self.memory,
            only=only,
            compiled=self.params.effects != "linear" or self.params.l1_ratio > 0,  # Numba is loaded
        )


class Fit(NamedTuple):
    """What a fit of lines, or one of curves, hands on."""

    lambda_: float
    solution: Solution
    fields: dict[str, Any]  # its part of the model file
    cv_loss: float | None
    validation: Validation | None
    threshold_for: Callable[[str], float]  # a goal
    # The coefficients that verify expects of these rows alone, at this lambda.
    on_sample: Callable[[np.ndarray, float], np.ndarray]
    basis: Basis | None = None


def plain(values: np.ndarray) -> list[Any]:
    """Rows (k,) as JSON: a number where k is 1, and None for any that is not finite."""
    rows = (values[:, 0] if values.shape[1] == 1 else values).tolist()
    are_finite = np.isfinite(values).all(1)
    return [row if finite else None for row, finite in zip(rows, are_finite, strict=True)]


def validation_of(curve: Curve, path: dict[str, list[float | None]]) -> Validation:
    scores, errors = (plain(own[:, None]) for own in (curve.scores, curve.standard_errors))
    lambdas = curve.penalties.tolist()
    return Validation(lambdas=lambdas, scores=scores, standard_errors=errors, path=path)
