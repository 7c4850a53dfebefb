"""The ridge problem behind a model with curves: its columns, and the penalty on each.

Each effect's values at its nodes are a small matrix times its coefficients. Training finds the
matrices and records them, so that verify can pose the same problem to scikit-learn.
"""

__lazy_modules__ = ["scipy"]

import base64
import io
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator
from scipy import sparse

from gdlib.tables.store import Columns
from gdlib.terms.encoding import Encoding
from gdlib.terms.nodes import Nodes
from gdlib.terms.shapes import Placed

_WORTH_SPARSE = 4  # levels for each dense column; with fewer, sparse products are the slower


def _as_text(array: np.ndarray) -> str:
    stream = io.BytesIO()
    np.save(stream, array)
    return base64.b64encode(stream.getvalue()).decode()


def _as_array(given: Any) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(given))) if isinstance(given, str) else given


Array = Annotated[np.ndarray, PlainValidator(_as_array), PlainSerializer(_as_text)]


class EffectBasis(BaseModel):
    axes: list[Nodes]
    matrix: Array  # (nodes, r)


class Basis(BaseModel):
    """X has each effect's columns, and then one for each term of the `large` categories."""

    effects: list[EffectBasis]
    large: list[str]
    factors: Array  # lambda times these is each coefficient's penalty
    signs: Array  # 1 where a coefficient must be 0 or more
    intercept: Array = np.empty(0)  # the solver's, (k,)
    solution: Array = np.empty(0)  # the coefficients, (columns, k)

    @cached_property
    def axes(self) -> list[Nodes]:
        """Each once."""
        return list({axis.key: axis for each in self.effects for axis in each.axes}.values())

    @cached_property
    def grids(self) -> list[list[int]]:
        """Each effect's axes, as places in `axes`."""
        places = {axis.key: place for place, axis in enumerate(self.axes)}
        return [[places[axis.key] for axis in each.axes] for each in self.effects]

    def split(self, coefficients: np.ndarray) -> list[np.ndarray]:
        """Each effect's, and last, those of the large categories."""
        return np.split(
            coefficients, np.cumsum([each.matrix.shape[1] for each in self.effects], dtype=int)
        )

    @cached_property
    def dense_width(self) -> int:
        return sum(each.matrix.shape[1] for each in self.effects)

    @cached_property
    def scales(self) -> np.ndarray:
        """What makes every penalty the same, but for those that are 0."""
        return np.where(self.factors > 0, self.factors, 1) ** -0.5

    def matrix(self, encoding: Encoding, large: Encoding, columns: Columns, rows: int) -> Any:
        """X, times `scales`. `large` is `encoding.only(self.large)`, which is slow to build."""
        placed, scales = Placed(encoding, columns), self.split(self.scales)
        dense = np.hstack(
            [np.empty((rows, 0))]
            + [
                placed.values(e.axes, e.matrix * s)
                for e, s in zip(self.effects, scales, strict=False)
            ]
        )
        if not self.large:
            return dense
        levels: Any = large.encode(columns, rows).matrix()
        if dense.shape[1] * _WORTH_SPARSE > levels.shape[1]:
            return np.hstack([dense, levels.toarray() * scales[-1]])
        return sparse.hstack([sparse.csr_array(dense), levels * scales[-1]], "csr")
