"""From typed columns to a model's scores, and from scores to classes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from gdlib.model.schema import Fitted
from gdlib.tables.store import Columns
from gdlib.terms.shapes import Placed

_MOST_SCORES = 1 << 20  # in a batch; a row has one for each class
Shapes = list[np.ndarray]


class Scoring(Fitted):
    def scores(self, columns: Columns, rows: int, shapes: Shapes | None = None) -> np.ndarray:
        """The sum of the intercept, every effect, and the log of any exposure; (rows, k)."""
        scores, offsets = self.unit_scores(columns, rows, shapes), self.encoding.offsets(columns)
        return scores if offsets is None else scores + offsets[:, None]

    def unit_scores(self, columns: Columns, rows: int, shapes: Shapes | None = None) -> np.ndarray:
        """`scores` at an exposure of 1. `shapes` is `shape_values`, if the caller has them."""
        scores = self.encoding.scores(columns, rows, self.weights, self.centred_intercept)
        for values in shapes or self.shape_values(columns):
            scores += values
        return scores

    def shape_values(self, columns: Columns) -> Iterator[np.ndarray]:
        placed = Placed(self.encoding, columns)
        return (placed.values(*shape.grid) for shape in self.shapes)

    @cached_property
    def pruned(self) -> Self:
        """The same predictions, without the columns whose weights L1 has set to 0."""
        encoding = self.encoding
        if not self.l1_ratio:
            return self
        used = {part.name for part, span in encoding.spans if self.weights[span].any()}
        used = used or {encoding.columns[0]}  # rows have to be counted in some column
        weights = [self.weights[span] for part, span in encoding.spans if part.name in used]
        values = np.vstack(weights).reshape(-1, *np.shape(self.intercept)).tolist()
        encoding = encoding.only(used, "its weights are 0")
        fields = {name: getattr(self, name) for name in Fitted.model_fields}
        fields |= {"encoding": encoding, "uncertainty": None, "aliased": []}
        fields["coefficients"] = dict(zip(encoding.terms, values, strict=True))
        return self.model_construct(**fields)

    def decisions(self, scores: np.ndarray) -> np.ndarray:
        """The position in `labels` of each row's predicted class."""
        return scores.argmax(1) if self.cut is None else (scores[:, 0] > self.cut).astype(np.int64)

    @property
    def cut(self) -> float | None:
        """The threshold, as a score."""
        return self.threshold and float(np.log(self.threshold / (1 - self.threshold)))

    @property
    def batch_rows(self) -> int:
        return _MOST_SCORES // self.weights.shape[1]

    @property
    def outputs(self) -> list[str]:
        """The columns that `predict` and the exports write."""
        labels = self.labels or []
        probabilities = (
            ["probability"] if len(labels) == 2 else map("probability_{}".format, labels)
        )
        return ["prediction", *probabilities]
